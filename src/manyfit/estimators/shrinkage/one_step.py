"""One-step shrinkage of a generalised linear model's maximum-likelihood estimate."""

from dataclasses import KW_ONLY
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from manyfit.core.checks import check_number
from manyfit.core.data import Fit
from manyfit.core.status import Status, first, when
from manyfit.core.types import Scalar
from manyfit.estimators.contract import Depends, Kind
from manyfit.estimators.equations import Equations
from manyfit.estimators.fitted import Fitted
from manyfit.estimators.glm.iwls import FamilyEstimator
from manyfit.estimators.glm.maximum import Maximum, maximum_likelihood
from manyfit.estimators.shrinkage.standardised import SHRUNKEN
from manyfit.families.likelihood import pearson_squares
from manyfit.families.model import Model
from manyfit.numerics import tolerances
from manyfit.numerics.sums import dot, total
from manyfit.solve.spectrum import inverse_spectrum
from manyfit.solve.workspace import Workspace


class Canonical(NamedTuple):
    """The maximum-likelihood fit in the eigenvectors of X'WX = QΛQ'. Columns are not scaled."""

    eigenvalues: Array  # (p,): λ, smallest first
    eigenvectors: Array  # (p, p): Q
    alpha: Array  # (p,): Q' coef, whose variances are dispersion/λ
    dispersion: Array  # φ: Pearson's, or 1 where the family fixes it
    n: Array  # the number of rows that count


class Shrinkage(FamilyEstimator, abstract=True):
    """Q(f∘α), with covariance φ Q diag(f²/λ) Q'. A subclass supplies the factors f.

    Every coefficient is shrunk, the intercept too. Rules with the same family and link share one
    fit and one eigendecomposition when they run together, as in a study. Fields of a subclass
    are its settings.
    """

    kind = Kind.SHRUNKEN
    caveat = SHRUNKEN
    depends_on = Depends.UNITS

    def factors(self, fit: Canonical) -> Array:
        """f: one factor for each eigenvalue, or one for all."""
        raise NotImplementedError

    def tuning(self, fit: Canonical) -> dict[str, Array]:
        """Values to report with the estimate, such as the k that a rule chose."""
        return {}

    def check(self, n: int, p: int) -> None:
        if type(self).factors is Shrinkage.factors:
            raise ValueError(
                f"{type(self).__name__} has no rule. Subclass Shrinkage and define "
                "factors(self, fit), or use GLMRidge, Liu or KibriaLukman."
            )
        super().check(n, p)

    def equations(self, fitted: Fitted) -> Equations:
        """The maximum's, with the factors held fixed."""
        best, canonical, status = self._canonical(fitted.work)
        vectors, factors = canonical.eigenvectors, jnp.atleast_1d(self.factors(canonical))
        mapping = fitted.checked(dot(vectors * factors[None, :], vectors.T), status)
        return Equations(best.terms.score, best.terms.expected, mapping=mapping)

    def _canonical(self, work: Workspace) -> tuple[Maximum, Canonical, Array]:
        best = work.share(maximum_likelihood, self.model)
        values, vectors, status = work.share(_spectrum, self.model)
        dispersion = self.dispersion(work, pearson_squares(best.terms))
        alpha = dot(best.coef, vectors)
        return best, Canonical(values, vectors, alpha, dispersion, work.rows.count), status

    def solve(self, work: Workspace) -> Fit:
        best, canonical, status = self._canonical(work)
        values, vectors, _, dispersion, _ = canonical
        factors, tuning = jnp.asarray(self.factors(canonical)), self.tuning(canonical)
        if factors.shape not in ((), values.shape):
            raise ValueError(
                f"{type(self).__name__}.factors must return shape {values.shape} or one number, "
                f"not shape {factors.shape}."
            )
        factors = factors.astype(values.dtype)
        coef = dot(vectors, factors * canonical.alpha)
        defined = jnp.stack([jnp.isfinite(part).all() for part in (factors, *tuning.values())])
        return Fit(
            coef,
            dispersion=dispersion,
            deviance=2 * total(best.likelihood.terms(work.design.predict(coef)).loss),
            iterations=best.iterations,
            status=first(status, when(~defined.all(), Status.DEGENERATE)),
            cov=dispersion * dot(vectors * (factors**2 / values)[None, :], vectors.T),
            weights=best.terms.expected,
            extra=best.extra | tuning,
        )


def _spectrum(work: Workspace, model: Model) -> tuple[Array, Array, Array]:
    best = work.share(maximum_likelihood, model)
    variances, vectors = inverse_spectrum(best.information, jnp.ones_like(best.coef))
    resolved = variances[-1] > tolerances.WELL_CONDITIONED(variances) * variances[0]
    return 1 / variances, vectors, first(best.status, work.solver.needs_care(~resolved))


class GLMRidge(Shrinkage):
    """f = λ/(λ + k). This is one step from the maximum; ``PenalisedGLM`` penalises the likelihood.

    ``k`` is a number or a rule: "hkb" is pφ/Σα² (Hoerl, Kennard and Baldwin 1975), "hk" is
    φ/max α² (Hoerl and Kennard 1970), and "kibria" is φ over the geometric mean of α² (2003).
    """

    _: KW_ONLY
    k: Scalar | Literal["hkb", "hk", "kibria"] = "hkb"

    def check(self, n: int, p: int) -> None:
        check_number("k", self.k, words=["hkb", "hk", "kibria"], zero=True)
        super().check(n, p)

    def tuning(self, fit: Canonical) -> dict[str, Array]:
        if not isinstance(self.k, str):
            return {"k": jnp.asarray(self.k)}
        squares = fit.alpha**2
        if self.k == "kibria":
            return {"k": fit.dispersion * jnp.exp(-jnp.mean(jnp.log(squares)))}
        return {"k": fit.dispersion / (squares.max() if self.k == "hk" else squares.mean())}

    def factors(self, fit: Canonical) -> Array:
        return fit.eigenvalues / (fit.eigenvalues + self.tuning(fit)["k"])


class Liu(Shrinkage):
    """f = (λ + d)/(λ + 1) (Liu 1993).

    ``d`` is a number from 0 to 1, or "estimate" for the one that minimises the estimated MSE.
    """

    _: KW_ONLY
    d: Scalar | Literal["estimate"] = "estimate"

    def check(self, n: int, p: int) -> None:
        check_number("d", self.d, words=["estimate"], zero=True)
        if not isinstance(self.d, str | jax.core.Tracer) and self.d > 1:
            raise ValueError(f"d must be from 0 to 1, where 1 is no shrinkage, not {self.d!r}.")
        super().check(n, p)

    def tuning(self, fit: Canonical) -> dict[str, Array]:
        if not isinstance(self.d, str):
            return {"d": jnp.asarray(self.d)}
        squares, weights = fit.alpha**2, (fit.eigenvalues + 1) ** -2
        signal = jnp.sum(weights * (squares - fit.dispersion))
        whole = jnp.sum(weights * (squares + fit.dispersion / fit.eigenvalues))
        return {"d": jnp.clip(signal / whole, 0, 1)}

    def factors(self, fit: Canonical) -> Array:
        return (fit.eigenvalues + self.tuning(fit)["d"]) / (fit.eigenvalues + 1)


class KibriaLukman(Shrinkage):
    """f = (λ - k)/(λ + k) (Kibria and Lukman 2020).

    ``k`` is a number, or "estimate" for the least of φ/(2α² + φ/λ).
    """

    _: KW_ONLY
    k: Scalar | Literal["estimate"] = "estimate"

    def check(self, n: int, p: int) -> None:
        check_number("k", self.k, words=["estimate"], zero=True)
        super().check(n, p)

    def tuning(self, fit: Canonical) -> dict[str, Array]:
        if not isinstance(self.k, str):
            return {"k": jnp.asarray(self.k)}
        return {"k": fit.dispersion / jnp.max(2 * fit.alpha**2 + fit.dispersion / fit.eigenvalues)}

    def factors(self, fit: Canonical) -> Array:
        k = self.tuning(fit)["k"]
        return (fit.eigenvalues - k) / (fit.eigenvalues + k)
