"""One weighted solve from a pilot fit."""

from typing import NamedTuple

from jax import Array

from manyfit.core.data import Fit
from manyfit.core.linalg import Factor
from manyfit.core.numerics import epsilon, total
from manyfit.core.status import Status, first, when
from manyfit.core.workspace import Workspace
from manyfit.estimators.iwls import FamilyEstimator, information, maximum_likelihood
from manyfit.estimators.starts import pilot
from manyfit.models.families import Terms
from manyfit.models.glm import Likelihood, Model, pearson_squares


class Step(NamedTuple):
    coef: Array
    terms: Terms  # at the new estimate
    left: Terms  # the pilot's, with the working regression's residuals as their score


class Linearised(NamedTuple):
    """The working regression at the pilot."""

    likelihood: Likelihood
    coef: Array
    eta: Array
    terms: Terms
    information: Factor
    status: Array
    extra: dict[str, Array]

    def step(self, work: Workspace, factor: Factor, weights: Array, score: Array) -> Step:
        step = factor.solve(score)
        if work.solver.careful:
            step += factor.solve(score - weights * work.design.predict(step))
        moved = work.design.predict(step)
        left = self.terms._replace(score=self.terms.score - self.terms.expected * moved)
        return Step(self.coef + step, self.likelihood.terms(self.eta + moved), left)

    def moved_to(self, work: Workspace, coef: Array) -> "Linearised":
        """At another valid pilot."""
        eta = work.design.predict(coef)
        terms = self.likelihood.terms(eta)
        factor = information(work, self.likelihood.model, terms)
        return self._replace(coef=coef, eta=eta, terms=terms, information=factor)


def linearise(work: Workspace, model: Model) -> Linearised:
    """At a consistent pilot: least squares under the identity link, else maximum likelihood.

    Least squares of g(y) on X is biased under any other link, and one solve keeps part of that.
    """
    if model.link.name != "identity":
        best = work.share(maximum_likelihood, model)
        eta = work.design.predict(best.coef)
        return Linearised(
            best.likelihood, best.coef, eta, best.terms, best.information, best.status, best.extra
        )
    likelihood, coef, status = work.share(pilot, model)
    extra: dict[str, Array] = {}
    if model.estimates_theta:
        best = work.share(maximum_likelihood, model)
        likelihood, status, extra = best.likelihood, best.status, best.extra
    eta = work.design.predict(coef)
    terms = likelihood.terms(eta)
    factor = information(work, model, terms)
    # Rounding can leave the mean of a group of zero counts just inside the range.
    outside = likelihood.outside(eta, margin=epsilon(eta) ** 0.5)
    status = first(status, when(outside, Status.INVALID_START), factor.status)
    return Linearised(likelihood, coef, eta, terms, factor, status, extra)


class WLS(FamilyEstimator):
    """One solve with the classical weights at a pilot.

    Under the identity link the pilot is least squares. Under any other it is the IWLS fit, which
    the solve leaves where it is.
    """

    def solve(self, work: Workspace) -> Fit:
        at = work.share(linearise, self.model)
        step = at.step(work, at.information, at.terms.expected, at.terms.score)
        squares = pearson_squares(step.left)
        return Fit(
            step.coef,
            dispersion=self.dispersion(work, pearson_squares(step.terms)),
            deviance=2 * total(step.terms.loss),
            iterations=1,
            status=at.status,
            cov=self.dispersion(work, squares) * at.information.inverse,
            weights=at.terms.expected,
            extra=at.extra | {"residual_mean_square": total(squares) / work.df_resid},
        )
