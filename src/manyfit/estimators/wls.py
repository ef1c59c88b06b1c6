"""One weighted solve from a pilot fit."""

from typing import NamedTuple

from jax import Array

from manyfit.core.data import Fit
from manyfit.core.linalg import Factor
from manyfit.core.numerics import total
from manyfit.core.status import Status, first, when
from manyfit.core.workspace import Workspace
from manyfit.estimators.iwls import FamilyEstimator, information, maximum_likelihood
from manyfit.estimators.starts import pilot
from manyfit.models.families import Terms
from manyfit.models.glm import Likelihood, Model, pearson_squares


class Linearised(NamedTuple):
    """The working regression at the pilot."""

    likelihood: Likelihood
    coef: Array
    terms: Terms
    information: Factor
    status: Array
    extra: dict[str, Array]

    def step(
        self, work: Workspace, factor: Factor, weights: Array, score: Array
    ) -> tuple[Array, Terms]:
        """The weighted solve, and the terms with that regression's residuals as their score."""
        step = factor.solve(score)
        if work.solver.careful:
            step += factor.solve(score - weights * work.design.predict(step))
        left = self.terms.score - self.terms.expected * work.design.predict(step)
        return self.coef + step, self.terms._replace(score=left)

    def deviance(self, work: Workspace, coef: Array) -> Array:
        return 2 * total(self.likelihood.terms(work.design.predict(coef)).loss)


def linearise(work: Workspace, model: Model) -> Linearised:
    likelihood, coef, status = work.share(pilot, model)
    extra: dict[str, Array] = {}
    if model.estimates_theta:
        best = work.share(maximum_likelihood, model)
        likelihood, status, extra = best.likelihood, best.status, best.extra
    eta = work.design.predict(coef)
    terms = likelihood.terms(eta)
    factor = information(work, model, terms)
    invalid = when(likelihood.outside(eta), Status.INVALID_START)
    return Linearised(likelihood, coef, terms, factor, first(status, invalid, factor.status), extra)


class WLS(FamilyEstimator):
    """Least squares of g(y) on X, then one solve with the classical weights at that pilot.

    The dispersion and standard errors are those of that weighted regression.
    """

    def solve(self, work: Workspace) -> Fit:
        at = work.share(linearise, self.model)
        coef, after = at.step(work, at.information, at.terms.expected, at.terms.score)
        pearson = pearson_squares(after)
        dispersion = self.dispersion(work, pearson)
        return Fit(
            coef,
            dispersion=dispersion,
            deviance=at.deviance(work, coef),
            iterations=1,
            status=at.status,
            cov=dispersion * at.information.inverse,
            weights=at.terms.expected,
            extra=at.extra | {"residual_mean_square": total(pearson) / work.df_resid},
        )
