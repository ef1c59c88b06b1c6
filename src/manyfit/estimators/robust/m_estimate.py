"""M-estimation of a linear model, with the scale re-estimated by the median."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.core.data import Fit
from manyfit.core.status import Status, first, when
from manyfit.core.types import Scalar, Vector
from manyfit.estimators.contract import Kind, Reduces
from manyfit.estimators.equations import Equations
from manyfit.estimators.fitted import Fitted
from manyfit.estimators.glm.ols import LinearEstimator, least_squares
from manyfit.estimators.robust.losses import Bisquare, Hampel, Huber, Loss, check_loss, named_loss
from manyfit.estimators.robust.response import Response, residual_rounding, response
from manyfit.numerics import tolerances
from manyfit.numerics.order import median
from manyfit.numerics.sums import anywhere, total
from manyfit.numerics.tolerances import rounding
from manyfit.solve.design import Factor
from manyfit.solve.loop import Solution
from manyfit.solve.newton import Newton
from manyfit.solve.passes import deferred
from manyfit.solve.problem import Local, Point, Problem
from manyfit.solve.simplex import sole_minimum
from manyfit.solve.workspace import Workspace

_MAD_OF_NORMAL = 0.6745  # rounded as in MASS, whose results the exact quantile would miss

# Plain reweighting is followed until its steps are this many standard errors long. Sooner, and
# Newton steps could leap to another root; the careful pass also has any cycle of them to escape.
_NEAR: dict[type[Loss], float] = {Huber: 1.0, Bisquare: 0.1, Hampel: 0.01}
_NEAR_IF_CAREFUL = 1e-5


class MEstimator(LinearEstimator, abstract=True):
    """The settings of an M-estimate.

    ``psi`` is "huber", "bisquare" or "hampel". ``tuning`` replaces its constants, which default to
    1.345, 4.685 and (2, 4, 8).
    """

    psi: str = "huber"
    _: KW_ONLY
    tuning: Scalar | Vector | None = None

    def check(self, n: int, p: int) -> None:
        check_loss(self.psi, self.tuning)
        super().check(n, p)

    def estimate(self, work: Workspace) -> "MEstimate":
        return work.share(m_estimate, named_loss(self.psi, self.tuning))

    def equations_at(self, work: Workspace, fit: Fit) -> Equations:
        """Of the M-estimate ``fit``, with its scale held fixed. At a scale of zero they are NaN."""
        data, scale = work.share(response), fit.extra["scale"]
        residuals, loss = (
            data.residuals(work.design.predict(fit.coef)),
            named_loss(self.psi, self.tuning),
        )
        u = jnp.abs(residuals) / scale
        score = jnp.where(scale > 0, data.standardise(loss.weight(u) * residuals), jnp.nan)
        return Equations(score, fit.weights, data.weigh(loss.slope(u)))


class Robust(MEstimator):
    """Solve Σ ψ(r/σ) x = 0 with σ = median|r|/0.6745, from least squares, as ``MASS::rlm`` does.

    The covariance is Huber's, with his small-sample correction. ``scale`` is σ. If it is zero
    because most rows lie on the fit, but not all, the standard errors are NaN.
    """

    kind = Kind.ROBUST
    reduces = Reduces.COLUMNS
    takes_sparse = True

    def solve(self, work: Workspace) -> Fit:
        return self.estimate(work).fit

    def equations(self, fitted: Fitted) -> Equations:
        return self.equations_at(fitted.work, fitted.fit.replace(weights=fitted.detail("weights")))

    def row_factors(self, fitted: Fitted) -> dict[str, Array]:
        return {"robust_weights": fitted.detail("weights") / fitted.known_weights}


class MEstimate(NamedTuple):
    fit: Fit
    variance: Array  # A²
    tied: Array  # the scale is zero although some rows are off the fit

    def covariance(self, unscaled: Array) -> Array:
        """Ties leave the spread of the errors unknown, and zero would claim certainty."""
        return jnp.where(self.tied, jnp.nan, self.variance * unscaled)


class _Residuals(NamedTuple):
    residuals: Array
    scale: Array
    scale_gradient: Array  # in the residuals
    u: Array  # |residual|/scale


class _Reweighting(Problem):
    loss: Loss
    response: Response
    factor: Factor  # X'WX under the known weights
    floor: Array  # keeps u finite when the scale vanishes
    near: Array
    guarded: bool = True

    def noise(self, coef: Array) -> Array:
        """The largest scale that is zero but for rounding."""
        return 10 * residual_rounding(self.factor, coef, self.response.count) + self.floor

    def at(self, eta: Array) -> _Residuals:
        residuals = self.response.residuals(eta)
        middle, share = median(jnp.abs(residuals), self.response.counted)
        scale, gradient = middle / _MAD_OF_NORMAL, jnp.sign(residuals) * share / _MAD_OF_NORMAL
        u = jnp.abs(residuals) / jnp.where(scale > self.floor, scale, self.floor)
        return _Residuals(residuals, scale, gradient, u)

    def local(self, eta: Array, point: Point) -> Local:
        at, data = self.at(eta), self.response
        weight = self.loss.weight(at.u)
        score = data.standardise(weight * at.residuals)
        # There can be several roots, and the estimate is the one that reweighting reaches. So
        # the curvature starts as the weights, and turns into Newton's only close to that root.
        moment = self.factor.moment(score)
        distance = jnp.sqrt(jnp.sum(moment * self.factor.divide(moment))) / at.scale
        # The loop stops at a step within rounding, and that last step had better be Newton's.
        noise = residual_rounding(self.factor, point.coef, data.count) * data.count**0.5 / at.scale
        near = jnp.maximum(self.near, jnp.minimum(1000 * noise, 1))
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


def _find_root(work: Workspace, problem: _Reweighting, start: Fit) -> Solution:
    def search(problem: _Reweighting, coef: Array, skip: Array) -> Solution:
        # The median and ψ have corners, across which a last long step would not be exact.
        return work.minimise(problem, coef, step=Newton(exact=False), skip=skip)

    failed = start.status != Status.OK
    if not problem.loss.redescends:
        return search(problem, start.coef, failed)
    # A shortened step can lead a redescending ψ to another root. So steps are guarded only where
    # whole ones never settle, as when the scale swings between two values.
    plain = search(problem.replace(guarded=False), start.coef, failed)
    done = failed | (plain.status == Status.OK) | (deferred(plain.status) != Status.OK)
    second = search(problem, plain.coef, done)
    return second._replace(
        iterations=plain.iterations + second.iterations,
        status=jnp.where(done, plain.status, second.status),
    )


def m_estimate(work: Workspace, loss: Loss) -> MEstimate:
    data, start, p = work.share(response), work.share(least_squares), work.rank
    # If most responses are zero, the fitted values shrink with the scale and give it no yardstick.
    sizes = jnp.abs(data.standardise(data.target))
    smallest = jnp.min(jnp.where(sizes > 0, sizes, jnp.inf))
    floor = rounding(sizes) * jnp.where(jnp.isinf(smallest), 1, smallest)
    near = _NEAR_IF_CAREFUL if work.solver.careful else _NEAR[type(loss)]
    # Roots lie closer together when there are few rows to a column.
    few_rows = jnp.minimum(work.df_resid / (20 * p), 1) ** 2
    problem = _Reweighting(loss, data, work.factor, floor, near * few_rows)
    solution = _find_root(work, problem, start)
    coef, at = solution.coef, problem.at(work.design.predict(solution.coef))

    # Reweighting closes in on a scale of zero only geometrically, so it stops some way short.
    noise, farthest = problem.noise(coef), jnp.max(jnp.abs(at.residuals))
    vanishing = (at.scale <= 1000 * noise) & (farthest > 100 * jnp.maximum(at.scale, noise))
    settled = first(solution.status, work.solver.needs_care(vanishing))
    variance, weight = _huber_variance(work, problem, at), loss.weight(at.u)
    status = first(_isolation(work, problem, at, settled), settled)
    status = jnp.where((at.scale <= noise) & ~vanishing, Status.OK, status)  # every row is on it
    scale, tied = at.scale, jnp.asarray(False)
    if work.solver.careful:
        exact = _through_majority(work, problem, coef, at, vanishing | (settled != Status.OK))
        tied = exact.found
        coef, status = jnp.where(tied, exact.coef, coef), jnp.where(tied, exact.status, status)
        scale, variance = jnp.where(tied, 0, scale), jnp.where(tied, 0, variance)
        weight = jnp.where(tied, exact.on_fit, weight)

    # On the way back from a huge outlier the scale only looks small, so the loop must be done.
    fit = Fit(
        coef,
        dispersion=scale**2,
        deviance=2 * scale**2 * total(loss.value(at.u)),
        iterations=solution.iterations,
        status=first(start.status, deferred(solution.status), status),
        weights=data.weigh(weight),
        extra={"scale": scale},
    )
    estimate = MEstimate(fit, variance, tied)
    return estimate._replace(fit=fit.replace(cov=estimate.covariance(work.factor.inverse)))


def _huber_variance(work: Workspace, problem: _Reweighting, at: _Residuals) -> Array:
    """A², with Huber's small-sample correction."""
    loss, data, p = problem.loss, problem.response, work.rank
    slope = loss.slope(at.u)
    mean_slope = data.mean(slope)
    spread = data.mean((slope - mean_slope) ** 2) / (data.count - 1)
    correction = 1 + p * spread / mean_slope**2
    pulls = loss.weight(at.u) * at.residuals
    return total(pulls**2) / work.df_resid * (correction / mean_slope) ** 2


def _isolation(work: Workspace, problem: _Reweighting, at: _Residuals, settled: Array) -> Array:
    """OK if the root is a strict minimum of Σρ at its scale, and otherwise why it is not."""
    loss, data = problem.loss, problem.response
    # Reweighting stops at the near end of a level stretch, with a row on a corner of ψ.
    slope = loss.slope(at.u * (1 + tolerances.NARROW(at.u)))
    curvature = work.design.factor(data.weigh(slope))
    level = curvature.status != Status.OK
    if loss.redescends:
        level |= _rests_on_one_row(work, curvature, data.weigh(slope))
    status = first(
        when(data.mean(slope) <= 0, Status.DEGENERATE),
        work.solver.failure(level, Status.NOT_UNIQUE),
    )
    status = jnp.where(settled == Status.OK, status, Status.OK)
    if work.solver.careful and loss.redescends:
        all_rejected = work.design.factor(data.weigh(loss.weight(at.u))).status != Status.OK
        status = first(when(all_rejected, Status.DEGENERATE), status)
    return status


def _rests_on_one_row(work: Workspace, kept: Factor, weights: Array) -> Array:
    """Whether one row alone sets a coefficient because ψ rejects the others that bear on it.

    A fit through any one of those would do as well.
    """
    margin = tolerances.DISTINCT(weights)
    alone = jnp.abs(weights * kept.quadratic() - 1) < margin
    return anywhere(alone & (work.rows.weigh(work.factor.quadratic()) < 1 - margin))


class _Exact(NamedTuple):
    found: Array  # most rows lie on the fit, and some do not
    coef: Array
    on_fit: Array
    status: Array


def _through_majority(
    work: Workspace, problem: _Reweighting, coef: Array, at: _Residuals, wanted: Array
) -> _Exact:
    """The limit of reweighting as the scale vanishes: least squares on the rows it closes in on."""
    loss, data = problem.loss, problem.response
    close = (loss.slope(at.u) > 0) | (jnp.abs(at.residuals) <= 100 * problem.noise(coef))
    weights = data.weigh((close | ~wanted).astype(coef.dtype))
    factor = work.design.factor(weights)
    determined = factor.status == Status.OK
    refit = factor.solve(weights * data.target)
    refit += factor.solve(weights * (data.target - work.design.predict(refit)))
    coef = jnp.where(determined, refit, coef)

    at, noise = problem.at(work.design.predict(coef)), problem.noise(coef)
    on_fit = jnp.abs(at.residuals) <= 100 * noise
    found = wanted & (at.scale <= jnp.where(determined, 1, 1000) * noise) & anywhere(~on_fit)
    if loss.redescends:
        arbitrary = _rests_on_one_row(work, factor, weights)
        status = first(when(~determined, Status.DEGENERATE), when(arbitrary, Status.NOT_UNIQUE))
    else:
        # The other rows still pull: at a scale of zero, Huber's loss is the absolute value.
        residuals, root = jnp.where(on_fit, 0, at.residuals), data.standardise(work.design.ones)
        skip = ~(found & determined) | (work.status != Status.OK)
        unique = determined & sole_minimum(work.factor, residuals, root, skip=skip)
        status = when(~unique, Status.NOT_UNIQUE)
    return _Exact(found, coef, on_fit, status)
