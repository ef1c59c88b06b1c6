"""Least absolute deviations."""

import jax.numpy as jnp
from jax import Array

from manyfit.core.data import Fit
from manyfit.core.estimator import Estimator
from manyfit.core.numerics import anywhere, total
from manyfit.core.order import order_statistic
from manyfit.core.simplex import least_absolute, sole_minimum
from manyfit.core.status import DOUBTFUL, Status, first, when
from manyfit.core.workspace import Workspace
from manyfit.estimators.linear import residual_rounding, response


class LAD(Estimator):
    """The exact minimiser of Σ|r|: a fit through p of the rows, found by the simplex method.

    Known weights are precisions, so the sum is Σ √w |r|. ``deviance`` is that sum. If several fits
    share the minimum, one of them is returned and ``unique`` is false.
    """

    @property
    def caveat(self) -> str:
        return "Standard errors assume that all errors have one density, which they estimate."

    def workload(self, n: int, p: int) -> int:
        return 8 * n

    def solve(self, work: Workspace) -> Fit:
        data = work.share(response)
        root = data.standardise(work.design.ones)
        vertex = least_absolute(work.factor, data.target, root, skip=work.status != Status.OK)
        coef = work.factor.restore(vertex.coef)
        residuals = data.residuals(work.factor.basis.predict(vertex.coef))
        deviance = total(jnp.abs(residuals))

        spread = _half_sparsity(residuals, vertex.free, work.df_resid)
        # Ties at the median leave no density to estimate, unless the whole fit is exact.
        blur = 10 * residual_rounding(work.factor, coef, data.count)
        dispersion = jnp.where(
            (spread > blur) | (deviance <= blur * data.count), spread**2, jnp.nan
        )
        unsolved = when(~vertex.optimal, work.solver.unless_sure(Status.NOT_CONVERGED))

        # A further row on the fit may block a level edge, and only a second search can tell.
        on_fit = ~vertex.free | (jnp.abs(residuals) <= blur)
        unique, unclear = ~vertex.level, vertex.level & anywhere(vertex.free & on_fit)
        if work.solver.careful:
            skip = ~unclear | (work.status != Status.OK)
            sole = sole_minimum(work.factor, jnp.where(on_fit, 0, residuals), root, skip=skip)
            unique |= unclear & sole
        else:
            unsolved = first(unsolved, when(unclear, DOUBTFUL))
        return Fit(
            coef,
            dispersion=dispersion,
            deviance=deviance,
            iterations=vertex.pivots,
            status=first(work.status, unsolved),
            cov=dispersion * work.factor.inverse,
            extra={"sum_abs_resid": deviance, "unique": unique},
        )


def _half_sparsity(residuals: Array, free: Array, count: Array) -> Array:
    """1/(2f(0)), from the slope of the quantiles of the residuals that the fit leaves free."""
    # The ends of the sign test's 95% interval for a median (McKean and Schrader 1984).
    low = jnp.maximum(jnp.round((count + 1) / 2 - 0.98 * jnp.sqrt(count)), 1)
    high = count + 1 - low
    gap = order_statistic(residuals, high, free) - order_statistic(residuals, low, free)
    return gap * (count + 1) / (2 * (high - low))
