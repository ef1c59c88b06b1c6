"""One Bayes-weighted solve from a pilot fit."""

from dataclasses import KW_ONLY
from typing import Any

import jax.numpy as jnp
from jax import Array

from manyfit.core.data import Fit
from manyfit.core.numerics import divide, total
from manyfit.core.status import first
from manyfit.core.workspace import Workspace
from manyfit.estimators.bayes import DEFAULT_DF, BayesEstimator, bayes_extra, sandwich
from manyfit.estimators.starts import linked_response
from manyfit.estimators.wls import Linearised, linearise
from manyfit.models.bayes import Prior
from manyfit.models.centring import CountEquations
from manyfit.models.families import Terms
from manyfit.models.glm import pearson_squares
from manyfit.models.links import Curve


class BWLS(BayesEstimator):
    """WLS with each classical weight multiplied by its Bayes weight at the pilot."""

    _: KW_ONLY
    prior_df: Any = DEFAULT_DF

    def solve(self, work: Workspace) -> Fit:
        at = work.share(linearise, self.model)
        prior = self.prior(work, at.likelihood, at.coef, at.information)
        deviances, scale = prior.groups.totals(2 * at.terms.loss), self.known_scale(at.coef)
        if self.automatic:
            rate, scale = prior.best(deviances, scale)
            prior = prior.replace(rate=rate)
        elif scale is None:
            scale = prior.scale(deviances)
        u = prior.weights(deviances / scale)
        weights, score = u * at.terms.expected, u * at.terms.score
        if self.model.family.discrete:
            equations = CountEquations.of(at.likelihood, prior.rate, scale)
            local = equations.local(work.design.predict(at.coef), at.coef, None)
            score = local.score

        factor = work.design.factor(weights)
        coef, after = at.step(work, factor, weights, score)
        if self.model.family.discrete:
            left = score + u * (after.score - at.terms.score)
            cov = sandwich(work, weights, local.curvature, left**2)
        elif prior.groups.singletons:
            cov = self._one_step_covariance(work, at, prior, scale, u, coef, after)
            classical = self.dispersion(work, pearson_squares(after)) * at.information.inverse
            cov = jnp.where(prior.rate > 0, cov, classical)
        else:
            cov = self.covariance(work, prior, scale, u, after, at.information)
        return Fit(
            coef,
            dispersion=self.dispersion(work, pearson_squares(after)),
            deviance=at.deviance(work, coef),
            iterations=1,
            status=first(self.data_status(work), at.status, factor.status),
            cov=cov,
            weights=weights,
            extra=at.extra | bayes_extra(work, prior, scale, u, after),
        )

    @staticmethod
    def _one_step_covariance(
        work: Workspace,
        at: Linearised,
        prior: Prior,
        scale: Array,
        u: Array,
        coef: Array,
        after: Terms,
    ) -> Array:
        """One solve removes only part of the pilot's error, so the estimate carries the rest.

        BIWLS's formula assumes that none is left, and its intervals would be too wide here.
        """
        rows, eta, fitted = work.rows, work.design.predict(at.coef), work.design.predict(coef)

        def equation(eta: Array) -> Array:
            terms = at.likelihood.terms(eta)
            return prior.weights(terms.loss * (2 / scale)) * (
                terms.score + terms.expected * (eta - fitted)
            )

        weight = total(rows.mask(u)) / rows.count
        kept = total(divide(Curve.of(equation, eta).slope, at.terms.expected)) / (
            rows.count * weight
        )
        error = linked_response(at.likelihood) - eta
        own = total(u**2 * pearson_squares(after)) / weight**2
        own += 2 * kept * total(u * after.score * error) / weight
        from_pilot = kept**2 * rows.count * work.factor.sandwich(rows.weigh(error) ** 2)
        return (own * at.information.inverse + from_pilot) / work.df_resid
