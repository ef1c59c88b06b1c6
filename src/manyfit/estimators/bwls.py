"""One Bayes-weighted solve from a pilot fit."""

from dataclasses import KW_ONLY
from typing import Any

import jax.numpy as jnp

from manyfit.core.data import Fit
from manyfit.core.numerics import total
from manyfit.core.status import first
from manyfit.core.workspace import Workspace
from manyfit.estimators.bayes import BayesEstimator, bayes_extra, sandwich
from manyfit.estimators.wls import classical_covariance, linearise
from manyfit.models.centring import DEFAULT_DF
from manyfit.models.glm import pearson_squares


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
            local = self.count_equations(at.likelihood, prior).local(at.eta, at.coef, None)
            score = local.score

        factor = work.design.factor(weights)
        step = at.step(work, factor, weights, score)
        if self.model.family.discrete:
            left = score + u * (step.left.score - at.terms.score)
            cov = sandwich(work, weights, local.curvature, left**2)
        elif prior.groups.singletons:
            cov = at.covariance(work, step, lambda loss: prior.weights(loss * (2 / scale)))
            if self.model.link.name == "identity":  # for other links the two agree at ν = ∞
                cov = jnp.where(prior.rate > 0, cov, classical_covariance(self, work, at, step))
        elif prior.groups.pooled:
            cov = classical_covariance(self, work, at, step)
        else:
            cov = self.covariance(work, prior, scale, u, step.left, at.information)
        return Fit(
            step.coef,
            dispersion=self.dispersion(work, pearson_squares(step.terms)),
            deviance=2 * total(step.terms.loss),
            iterations=1,
            status=first(self.data_status(work), at.status, factor.status),
            cov=cov,
            weights=weights,
            extra=at.extra | bayes_extra(work, prior, scale, u, step.left),
        )
