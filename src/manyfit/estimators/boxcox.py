"""Least squares on a power of the response, with the power given or estimated."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.core.data import Fit
from manyfit.core.estimator import Estimator
from manyfit.core.linalg import Design
from manyfit.core.loop import Solver, minimise
from manyfit.core.numerics import divide, epsilon, exp, log, log1p, rounding, total
from manyfit.core.status import Status, first, when
from manyfit.core.workspace import Workspace
from manyfit.estimators.intercept import level
from manyfit.estimators.transformed import linear_fit, log_response, normal_loglik
from manyfit.models.boxcox import Ends, Peak, Profile, box_cox

_GRID_POINTS = 17
_CHI_SQUARE_95 = 3.841458820694124


class BoxCox(Estimator):
    """Least squares of (y^λ - 1)/λ on X (Box and Cox 1964).

    ``lam`` is λ, or "estimate" to maximise the profile likelihood within ``bounds``. The result
    reports ``lam``, its 95% interval from ``lam_low`` to ``lam_high`` if it was estimated,
    ``loglik``, and ``profile``, which is the log-likelihood without its constants.
    """

    lam: Any = "estimate"
    _: KW_ONLY
    bounds: Any = (-2.0, 2.0)

    @property
    def estimates_lam(self) -> bool:
        return self.lam is None or isinstance(self.lam, str)

    @property
    def caveat(self) -> str | None:
        return (
            "Standard errors treat the estimated lambda as known." if self.estimates_lam else None
        )

    def check(self, n: int, p: int) -> None:
        searched = self.lam is None or (isinstance(self.lam, str) and self.lam == "estimate")
        if not (searched or _finite(self.lam, ())):
            raise ValueError(f"lam must be a finite number or 'estimate', not {self.lam!r}.")
        if not _finite(self.bounds, (2,)) or (
            not _traced(self.bounds) and self.bounds[0] >= self.bounds[1]
        ):
            raise ValueError(
                f"bounds must be two finite numbers, the lower first, not {self.bounds!r}."
            )
        super().check(n, p)

    def workload(self, n: int, p: int) -> int:
        return (2 * _GRID_POINTS if self.estimates_lam else 6) * n

    def transform(self, y: Array, fit: Fit) -> Array:
        return _if_resolved(box_cox(log(y), fit.lam), fit)

    def mean(self, eta: Array, fit: Fit) -> Array:
        """The inverse transformation, which estimates the median of y."""
        log_y = log1p(fit.lam * eta) / jnp.where(fit.lam == 0, 1, fit.lam)
        return _if_resolved(exp(jnp.where(fit.lam == 0, eta, log_y)), fit)

    def solve(self, work: Workspace) -> Fit:
        rows, constant = work.rows, work.share(level)
        log_y, status = work.share(log_response)
        centre = total(log_y) / rows.count
        centred = rows.mask(log_y - centre)
        profile = Profile(work.design, work.factor, rows, centred, centre, constant.residual)
        if self.estimates_lam:
            status = first(status, when(work.df_resid < 2, Status.TOO_FEW_OBSERVATIONS))
            found = _search(profile, jnp.asarray(self.bounds, centre.dtype), work.solver, status)
        else:
            found = _Power(jnp.asarray(self.lam, centre.dtype), 1, status, {})

        lam = found.lam
        fit, scale = linear_fit(work, profile.target(lam)), jnp.exp(lam * centre)
        # RSS is g^(2λ) times the profile's, which cancels all but this much of the Jacobian.
        jacobian = -rows.count * centre
        return fit.replace(
            coef=scale * fit.coef + box_cox(centre, lam) * constant.coef,
            dispersion=scale**2 * fit.dispersion,
            deviance=scale**2 * fit.deviance,
            cov=scale**2 * fit.cov,
            iterations=found.iterations,
            status=found.status,
            extra={
                "lam": lam,
                **found.interval,
                "loglik": normal_loglik(work, fit.deviance) + jacobian,
                "profile": -rows.count / 2 * log(fit.deviance / rows.count) + jacobian,
                "geometric_mean": jnp.exp(centre),
            },
        )


def _traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def _finite(value: Any, shape: tuple[int, ...]) -> bool:
    if _traced(value):
        return True
    array = np.asarray(value)
    return array.shape == shape and array.dtype.kind in "iuf" and bool(np.isfinite(array).all())


def _if_resolved(values: Array, fit: Fit) -> Array:
    """NaN if y^λ is so small that the transformed scale cannot tell the responses apart."""
    return jnp.where(fit.geometric_mean**fit.lam > epsilon(values) ** 0.7, values, jnp.nan)


class _Power(NamedTuple):
    lam: Array
    iterations: Any
    status: Array
    interval: dict[str, Array]


def _search(profile: Profile, bounds: Array, solver: Solver, status: Array) -> _Power:
    """A grid finds the highest peak, and Newton steps climb it."""
    steps = np.linspace(0, 1, _GRID_POINTS, dtype=bounds.dtype)
    grid = lax.stop_gradient((1 - steps) * bounds[0] + steps * bounds[1])
    halves = lax.stop_gradient(jax.vmap(profile.squares)(grid)) / 2
    start = grid[jnp.argmin(jnp.where(jnp.isnan(halves), jnp.inf, halves))]

    spread = profile.rows.mean(profile.centred**2)
    blur = rounding(spread) ** 2 * (1 + profile.centre**2)
    status = first(status, when(spread <= blur, Status.DEGENERATE))
    slope = profile.half_squares(start)[0].slope
    outward = ((start == grid[0]) & (slope >= 0)) | ((start == grid[-1]) & (slope <= 0))
    status = first(status, when(outward, Status.BOUNDARY))
    peak = minimise(
        Peak(profile, bounds), _free(1, start), solver, start[None], skip=status != Status.OK
    )
    lam, status = peak.coef[0], first(status, peak.status)

    half, gauss, size = profile.half_squares(lam)
    # If X fits every power exactly, as when y is constant within groups, none is the best.
    status = first(status, when(gauss <= blur * spread * size, Status.DEGENERATE))
    rise = half.value * jnp.expm1(_CHI_SQUARE_95 / profile.rows.count)
    width = jnp.sqrt(divide(2 * rise, half.bend))
    # Start beyond every grid point that belongs to the interval, in case there is a second peak.
    within = halves <= half.value + rise
    low = jnp.min(jnp.where(within, grid, lam - width))
    high = jnp.max(jnp.where(within, grid, lam + width))
    at_bound = jnp.array([within[0], within[-1]])
    guess = jnp.where(at_bound, bounds, jnp.clip(jnp.array([low, high]), *bounds))
    # A very narrow peak is a parabola, and has too few digits for a search.
    settled = at_bound | (width < epsilon(width) ** 0.4)
    problem = Ends(profile, lam, half.value, rise, jnp.maximum(width, epsilon(width)), settled)
    ends = minimise(problem, _free(2, start), solver, guess, skip=status != Status.OK)
    low, high = jnp.clip(jnp.where(settled, guess, ends.coef), *bounds)
    interval = {"lam_low": low, "lam_high": high}
    return _Power(lam, peak.iterations, first(status, ends.status), interval)


def _free(count: int, like: Array) -> Design:
    """The design under which the coefficients are the linear predictors."""
    return Design.of(jnp.eye(count, dtype=like.dtype))
