"""One-step shrinkage of a generalised linear model's maximum-likelihood estimate."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from manyfit.core.checks import check_number
from manyfit.core.data import Fit
from manyfit.core.numerics import dot, epsilon, total
from manyfit.core.spectrum import inverse_spectrum
from manyfit.core.status import DOUBTFUL, Status, first, when
from manyfit.core.workspace import Workspace
from manyfit.estimators.iwls import FamilyEstimator, maximum_likelihood
from manyfit.estimators.standardised import SHRUNKEN
from manyfit.models.glm import Model, pearson_squares


class Canonical(NamedTuple):
    """The maximum-likelihood fit in the eigenvectors of X'WX = QΛQ'. Columns are not scaled."""

    eigenvalues: Array  # (p,): λ, smallest first
    eigenvectors: Array  # (p, p): Q
    alpha: Array  # (p,): Q' coef, whose variances are dispersion/λ
    dispersion: Array  # φ: Pearson's, or 1 where the family fixes it
    n: Array  # the number of rows that count


class Shrinkage(FamilyEstimator):
    """Q(f∘α), with covariance φ Q diag(f²/λ) Q'. A subclass supplies the factors f.

    Every coefficient is shrunk, the intercept too. Rules with the same family and link share one
    fit and one eigendecomposition when they run together, as in a study. Fields of a subclass
    are its settings.
    """

    def factors(self, fit: Canonical) -> Array:
        """f: one factor for each eigenvalue, or one for all."""
        raise NotImplementedError

    def tuning(self, fit: Canonical) -> dict[str, Array]:
        """Values to report with the estimate, such as the k that a rule chose."""
        return {}

    @property
    def caveat(self) -> str:
        return SHRUNKEN

    def check(self, n: int, p: int) -> None:
        if type(self).factors is Shrinkage.factors:
            raise ValueError(
                f"{type(self).__name__} has no rule. Subclass Shrinkage and define "
                "factors(self, fit), or use GLMRidge, Liu or KibriaLukman."
            )
        super().check(n, p)

    def solve(self, work: Workspace) -> Fit:
        best = work.share(maximum_likelihood, self.model)
        values, vectors, status = work.share(_spectrum, self.model)
        dispersion = self.dispersion(work, pearson_squares(best.terms))
        canonical = Canonical(values, vectors, dot(best.coef, vectors), dispersion, work.rows.count)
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
    status = best.status
    if not work.solver.careful:
        resolved = variances[-1] > epsilon(variances) ** 0.44 * variances[0]
        status = first(status, when(~resolved, DOUBTFUL))
    return 1 / variances, vectors, status


class GLMRidge(Shrinkage):
    """f = λ/(λ + k). This is one step from the maximum; ``PenalisedGLM`` penalises the likelihood.

    ``k`` is a number or a rule: "hkb" is pφ/Σα² (Hoerl, Kennard and Baldwin 1975), "hk" is
    φ/max α² (Hoerl and Kennard 1970), and "kibria" is φ over the geometric mean of α² (2003).
    """

    _: KW_ONLY
    k: Any = "hkb"

    def check(self, n: int, p: int) -> None:
        check_number("k", self.k, words=["hkb", "hk", "kibria"], zero=True)
        super().check(n, p)

    def tuning(self, fit: Canonical) -> dict[str, Array]:
        if not isinstance(self.k, str):
            return {"k": self.k}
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
    d: Any = "estimate"

    def check(self, n: int, p: int) -> None:
        check_number("d", self.d, words=["estimate"], zero=True)
        if not isinstance(self.d, str | jax.core.Tracer) and self.d > 1:
            raise ValueError(f"d must be from 0 to 1, where 1 is no shrinkage, not {self.d!r}.")
        super().check(n, p)

    def tuning(self, fit: Canonical) -> dict[str, Array]:
        if not isinstance(self.d, str):
            return {"d": self.d}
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
    k: Any = "estimate"

    def check(self, n: int, p: int) -> None:
        check_number("k", self.k, words=["estimate"], zero=True)
        super().check(n, p)

    def tuning(self, fit: Canonical) -> dict[str, Array]:
        if not isinstance(self.k, str):
            return {"k": self.k}
        return {"k": fit.dispersion / jnp.max(2 * fit.alpha**2 + fit.dispersion / fit.eigenvalues)}

    def factors(self, fit: Canonical) -> Array:
        k = self.tuning(fit)["k"]
        return (fit.eigenvalues - k) / (fit.eigenvalues + k)
