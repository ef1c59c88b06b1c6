"""The corrected score, which assumes nothing about the law of the true covariates."""

import jax.numpy as jnp

from manyfit.core.loop import minimise
from manyfit.core.numerics import dot
from manyfit.core.status import Status, first, when
from manyfit.estimators.calibration import calibrate, scatter
from manyfit.estimators.noisy import Estimate, Noisy, NoisyEstimator, corrected_dispersion
from manyfit.models.families import Binomial, Gamma, Poisson
from manyfit.models.noise import CorrectedLikelihood


class CorrectedScore(NoisyEstimator):
    """Solve equations whose expectation over the errors is the score at the true covariates.

    They exist for the Gaussian family with the identity link, and for the Poisson, gamma and
    exponential with the log link (Nakamura 1990). The root sought is the one near regression
    calibration. In a small sample there may be none.
    """

    def check(self, n: int, p: int) -> None:
        super().check(n, p)
        model = self.model
        family, link = model.family, model.link.name
        if isinstance(family, Binomial):
            raise ValueError(
                "No corrected score exists for the binomial family: no function of the noisy "
                "covariates has its score as expectation. Use QuasiLikelihood or SIMEX."
            )
        if not (model.linear or (link == "log" and isinstance(family, Poisson | Gamma))):
            raise ValueError(
                f"CorrectedScore is not available for the {family.name} family with link {link!r}: "
                "it has a correction only for gaussian with 'identity', and for poisson, gamma and "
                "exponential with 'log'. Use Calibration or SIMEX."
            )

    def estimate(self, observed: Noisy) -> Estimate:
        work, start = observed.work, calibrate(observed, self.model).best
        design, likelihood = work.design, start.likelihood
        problem = CorrectedLikelihood(likelihood, design, observed.error_cov)
        root = minimise(problem, design, work.solver, start.coef, skip=start.status != Status.OK)

        eta = design.predict(root.coef)
        at, local = problem.corrected(eta, root.coef), problem.local(eta, root.coef, None)
        curvature = design.factor(local.curvature, local.penalty_curvature)
        scores = design.columns * at.terms.score[None] + jnp.outer(at.shift, at.across)
        mean, spread = scatter(likelihood, at.eta, at.spread)
        # The fitted mean is itself noisy, which inflates the residuals under the log link.
        inflation = 1 if self.model.linear else jnp.exp(at.spread)
        variance = self.model.family.variance(mean) * inflation
        singular = when(~curvature.positive, work.solver.unless_sure(Status.DEGENERATE))
        return Estimate(
            root.coef,
            dot(curvature.inverse, scores),
            corrected_dispersion(likelihood, mean, spread, variance),
            start.iterations + root.iterations,
            first(start.status, root.status, singular),
            {},
        )
