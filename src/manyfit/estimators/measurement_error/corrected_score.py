"""The corrected score, which assumes nothing about the law of the true covariates."""

import jax.numpy as jnp

from manyfit.core.status import Status, first
from manyfit.estimators.measurement_error.base import (
    Correction,
    Noisy,
    NoisyEstimator,
    corrected_dispersion,
)
from manyfit.estimators.measurement_error.calibration import calibrate, scatter
from manyfit.estimators.measurement_error.problems import CorrectedLikelihood
from manyfit.numerics.sums import dot
from manyfit.solve.loop import minimise
from manyfit.solve.problem import Point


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
        if family.proportion:
            raise ValueError(
                "No corrected score exists for the binomial family: no function of the noisy "
                "covariates has its score as expectation. Use QuasiLikelihood or SIMEX."
            )
        if not (model.linear or (link == "log" and family.variance_power in (1, 2))):
            raise ValueError(
                f"CorrectedScore is not available for the {family.name} family with link {link!r}: "
                "it has a correction only for gaussian with 'identity', and for poisson, gamma and "
                "exponential with 'log'. Use Calibration or SIMEX."
            )

    def estimate(self, observed: Noisy) -> Correction:
        work, start = observed.work, calibrate(observed, self.model).best
        design, likelihood = work.design, start.likelihood
        problem = CorrectedLikelihood(likelihood, design, observed.error_cov)
        root = minimise(problem, design, work.solver, start.coef, skip=start.status != Status.OK)

        eta = design.predict(root.coef)
        at, local = problem.corrected(eta, root.coef), problem.local(eta, Point(root.coef))
        curvature = design.factor(local.curvature, local.penalty_curvature)
        scores = design.columns * at.terms.score[None] + jnp.outer(at.shift, at.across)
        mean, spread = scatter(likelihood, at.eta, at.spread)
        # The fitted mean is itself noisy, which inflates the residuals under the log link.
        inflation = 1 if self.model.linear else jnp.exp(at.spread)
        variance = self.model.family.variance(mean) * inflation
        singular = work.solver.failure(~curvature.positive, Status.DEGENERATE)
        return Correction(
            root.coef,
            dot(curvature.inverse, scores),
            corrected_dispersion(likelihood, mean, spread, variance),
            start.iterations + root.iterations,
            first(start.status, root.status, singular),
            {},
        )
