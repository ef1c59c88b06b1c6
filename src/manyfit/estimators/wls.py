"""One weighted solve from a pilot fit."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.core.data import Fit
from manyfit.core.linalg import Factor
from manyfit.core.numerics import divide, total
from manyfit.core.status import Status, first, when
from manyfit.core.workspace import Workspace
from manyfit.estimators.iwls import FamilyEstimator, information, maximum_likelihood
from manyfit.estimators.starts import linked_response, pilot
from manyfit.models.families import Terms
from manyfit.models.glm import Likelihood, Model, pearson_squares
from manyfit.models.links import Curve


class Step(NamedTuple):
    coef: Array
    eta: Array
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
        eta = self.eta + moved
        return Step(self.coef + step, eta, self.likelihood.terms(eta), left)

    def covariance(self, work: Workspace, step: Step, reweight: Callable[[Array], Array]) -> Array:
        """Of a solve whose weights were multiplied by ``reweight`` of each row's half deviance.

        One solve removes only part of the pilot's error, and the estimate carries the rest. The
        weighted regression's own formula ignores that: for the gamma's log link at shape 2, its
        standard errors are 30% too large.
        """

        def equation(eta: Array) -> Array:
            terms = self.likelihood.terms(eta)
            return reweight(terms.loss) * (terms.score + terms.expected * (eta - step.eta))

        rows, u = work.rows, reweight(self.terms.loss)
        weight = total(rows.mask(u)) / rows.count
        response = divide(Curve.of(equation, self.eta).slope, self.terms.expected)
        kept = total(response) / (rows.count * weight)
        error = linked_response(self.likelihood) - self.eta
        own = total(u**2 * pearson_squares(step.left)) / weight**2
        own += 2 * kept * total(u * step.left.score * error) / weight
        known, classical = rows.weigh(jnp.ones_like(error)), self.terms.expected
        from_pilot = work.factor.sandwich(known * divide(known, classical))
        from_pilot *= kept**2 * total(classical * error**2)
        return (own * self.information.inverse + from_pilot) / work.df_resid


def linearise(work: Workspace, model: Model) -> Linearised:
    likelihood, coef, status = work.share(pilot, model)
    extra: dict[str, Array] = {}
    if model.estimates_theta:
        best = work.share(maximum_likelihood, model)
        likelihood, status, extra = best.likelihood, best.status, best.extra
    eta = work.design.predict(coef)
    terms = likelihood.terms(eta)
    factor = information(work, model, terms)
    status = first(status, when(likelihood.outside(eta), Status.INVALID_START), factor.status)
    return Linearised(likelihood, coef, eta, terms, factor, status, extra)


def classical_covariance(
    estimator: FamilyEstimator, work: Workspace, at: Linearised, step: Step
) -> Array:
    """Of a solve with the classical weights.

    Under the identity link the pilot is unbiased, and the weighted regression's own formula holds.
    """
    if estimator.model.link.name == "identity" or estimator.model.family.discrete:
        return estimator.dispersion(work, pearson_squares(step.left)) * at.information.inverse
    return at.covariance(work, step, jnp.ones_like)


class WLS(FamilyEstimator):
    """Least squares of g(y) on X, then one solve with the classical weights at that pilot."""

    def solve(self, work: Workspace) -> Fit:
        at = work.share(linearise, self.model)
        step = at.step(work, at.information, at.terms.expected, at.terms.score)
        mean_square = total(pearson_squares(step.left)) / work.df_resid
        return Fit(
            step.coef,
            dispersion=self.dispersion(work, pearson_squares(step.terms)),
            deviance=2 * total(step.terms.loss),
            iterations=1,
            status=at.status,
            cov=classical_covariance(self, work, at, step),
            weights=at.terms.expected,
            extra=at.extra | {"residual_mean_square": mean_square},
        )
