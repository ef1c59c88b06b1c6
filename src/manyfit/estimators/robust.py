"""M-estimation of a linear model, with the scale re-estimated by the median."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.core.data import Fit
from manyfit.core.estimator import Estimator
from manyfit.core.linalg import Factor
from manyfit.core.loop import Local, Problem, Solution, minimise
from manyfit.core.numerics import anywhere, rounding, total
from manyfit.core.order import median
from manyfit.core.status import DEFERRED, Status, first, when
from manyfit.core.workspace import Workspace
from manyfit.estimators.linear import Response, residual_rounding, response
from manyfit.estimators.ols import least_squares
from manyfit.models.losses import Bisquare, Hampel, Huber, Loss, check_loss, named_loss

_MAD_OF_NORMAL = 0.6745  # rounded as in MASS, whose results the exact quantile would miss

# Plain reweighting is followed until its steps are this many standard errors long. Sooner, and
# Newton steps could leap to another root; the careful pass also has any cycle of them to escape.
_NEAR: dict[type[Loss], float] = {Huber: 1.0, Bisquare: 0.1, Hampel: 0.01}
_NEAR_IF_CAREFUL = 1e-5


class MEstimator(Estimator):
    """The settings of an M-estimate.

    ``psi`` is "huber", "bisquare" or "hampel". ``tuning`` replaces its constants, which default to
    1.345, 4.685 and (2, 4, 8).
    """

    psi: str = "huber"
    _: KW_ONLY
    tuning: Any = None

    def check(self, n: int, p: int) -> None:
        check_loss(self.psi, self.tuning)
        super().check(n, p)

    def estimate(self, work: Workspace) -> "MEstimate":
        return work.share(m_estimate, named_loss(self.psi, self.tuning))


class Robust(MEstimator):
    """Solve Σ ψ(r/σ) x = 0 with σ = median|r|/0.6745, from least squares, as ``MASS::rlm`` does.

    The covariance is Huber's, with his small-sample correction. ``scale`` is σ.
    """

    def solve(self, work: Workspace) -> Fit:
        return self.estimate(work).fit


class MEstimate(NamedTuple):
    fit: Fit
    variance: Array  # the covariance is this times (X'WX)⁻¹


class _Point(NamedTuple):
    residuals: Array
    scale: Array
    scale_gradient: Array  # in the residuals
    u: Array  # |residual|/scale


class _Equations(Problem):
    loss: Loss
    response: Response
    factor: Factor  # X'WX under the known weights
    floor: Array  # keeps u finite when the scale vanishes
    near: Array
    guarded: bool = True

    @property
    def newton(self) -> bool:
        # The median and ψ have corners, across which a last long step would not be exact.
        return False

    def at(self, eta: Array) -> _Point:
        residuals = self.response.residuals(eta)
        middle, share = median(jnp.abs(residuals), self.response.counted)
        scale, gradient = middle / _MAD_OF_NORMAL, jnp.sign(residuals) * share / _MAD_OF_NORMAL
        u = jnp.abs(residuals) / jnp.where(scale > self.floor, scale, self.floor)
        return _Point(residuals, scale, gradient, u)

    def local(self, eta: Array, coef: Array, nuisance: Array | None) -> Local:
        at, data = self.at(eta), self.response
        weight = self.loss.weight(at.u)
        score = data.standardise(weight * at.residuals)
        # There can be several roots, and the estimate is the one that reweighting reaches. So
        # the curvature starts as the weights, and turns into Newton's only close to that root.
        moment = self.factor.moment(score)
        distance = jnp.sqrt(jnp.sum(moment * self.factor.divide(moment))) / at.scale
        # The loop stops at a step within rounding, and that last step had better be Newton's.
        blur = residual_rounding(self.factor, coef, data.count) * data.count**0.5 / at.scale
        near = jnp.maximum(self.near, jnp.minimum(1000 * blur, 1))
        trust = jnp.where(distance < near, 1 - distance / near, 0)
        excess = trust * (weight - self.loss.slope(at.u))
        by_scale = excess * jnp.sign(at.residuals) * at.u
        return Local(
            None if self.guarded else jnp.zeros_like(at.scale),  # level: no step is rejected
            score,
            data.weigh(weight - excess),
            data.weigh(weight),
            unit=at.scale**2,
            size=0.0,
            hopeless=at.scale <= self.floor,
            feedback=(data.standardise(by_scale), data.standardise(at.scale_gradient)),
        )


def _find_root(work: Workspace, problem: _Equations, start: Fit) -> Solution:
    def search(problem: _Equations, coef: Array, skip: Array) -> Solution:
        return minimise(problem, work.design, work.solver, coef, skip=skip)

    failed = start.status != Status.OK
    if isinstance(problem.loss, Huber):
        return search(problem, start.coef, failed)
    # A shortened step can lead a redescending ψ to another root. So steps are guarded only where
    # whole ones never settle, as when the scale swings between two values.
    plain = search(problem.replace(guarded=False), start.coef, failed)
    done = failed | (plain.status == Status.OK) | (plain.status == DEFERRED)
    second = search(problem, plain.coef, done)
    return second._replace(
        iterations=plain.iterations + second.iterations,
        status=jnp.where(done, plain.status, second.status),
    )


def m_estimate(work: Workspace, loss: Loss) -> MEstimate:
    data, start, p = work.share(response), work.share(least_squares), work.x.shape[1]
    # If most responses are zero, the fitted values shrink with the scale and give it no yardstick.
    sizes = jnp.abs(data.standardise(data.target))
    smallest = jnp.min(jnp.where(sizes > 0, sizes, jnp.inf))
    floor = rounding(sizes) * jnp.where(jnp.isinf(smallest), 1, smallest)
    near = _NEAR_IF_CAREFUL if work.solver.careful else _NEAR[type(loss)]
    # Roots lie closer together when there are few rows to a column.
    few_rows = jnp.minimum(work.df_resid / (20 * p), 1) ** 2
    problem = _Equations(loss, data, work.factor, floor, near * few_rows)
    solution = _find_root(work, problem, start)

    at = problem.at(work.design.predict(solution.coef))
    weight, slope = loss.weight(at.u), loss.slope(at.u)
    mean_slope = data.mean(slope)
    spread = data.mean((slope - mean_slope) ** 2) / (data.count - 1)
    correction = 1 + p * spread / mean_slope**2
    variance = total((weight * at.residuals) ** 2) / work.df_resid * (correction / mean_slope) ** 2

    # A scale of zero is an answer if every row is on the fit. If only most are, it says nothing.
    blur = 10 * residual_rounding(work.factor, solution.coef, data.count) + floor
    inexact = anywhere(jnp.abs(at.residuals) > 100 * blur)
    # On the way back from a huge outlier the scale only looks small, so the loop must be done.
    unfinished = (solution.status < 0) & (at.scale > floor)
    collapsed = when(inexact, jnp.where(unfinished, solution.status, Status.DEGENERATE))
    settled = first(solution.status, when(mean_slope <= 0, Status.DEGENERATE))
    if work.solver.careful:
        # A redescending ψ can reject every row that bears on some coefficient.
        undetermined = work.design.factor(data.weigh(weight)).status != Status.OK
        settled = jnp.where(undetermined & (settled != Status.OK), Status.DEGENERATE, settled)
    fit = Fit(
        solution.coef,
        dispersion=at.scale**2,
        deviance=2 * at.scale**2 * total(loss.value(at.u)),
        iterations=solution.iterations,
        status=first(start.status, jnp.where(at.scale <= blur, collapsed, settled)),
        cov=variance * work.factor.inverse,
        weights=data.weigh(weight),
        extra={"scale": at.scale},
    )
    return MEstimate(fit, variance)
