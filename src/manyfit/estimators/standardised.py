"""The scale on which ridge penalties are stated, and the penalised solve."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.core.data import Fit
from manyfit.core.linalg import Factor
from manyfit.core.numerics import divide, dot, rounding, total
from manyfit.core.status import Status, when
from manyfit.core.workspace import Workspace
from manyfit.estimators.ols import least_squares

# A column whose spread is below this share of its size can be the intercept. Asking for none at
# all would let rounding, or a finite difference in X, change the estimator.
_NEARLY_CONSTANT = 1e-4

SHRUNKEN = "Standard errors ignore the bias of shrinkage, and treat its amount as known."


class Standardised(NamedTuple):
    """Predictors centred and of unit length. Without an intercept they are not centred."""

    squares: Array  # (p,): each column's squared length before scaling; zero for the intercept
    intercept: Array  # (p,): true for at most one column

    @property
    def slopes(self) -> Array:
        return jnp.sum(~self.intercept).astype(self.squares.dtype)

    def norm(self, coef: Array) -> Array:
        """‖b‖² over the standardised slopes."""
        return jnp.sum(self.squares * coef**2)

    def rule_of_1975(self, coef: Array, variance: Array) -> Array:
        """k = p s²/‖b‖² (Hoerl, Kennard and Baldwin)."""
        return self.slopes * variance / self.norm(coef)

    def require_slopes(self, coef: Array, variance: Array, factor: Factor) -> Array:
        """The status of a rule that divides by ‖b‖², which may be zero but for rounding."""
        size = jnp.sum(factor.diagonal * coef**2) + variance
        return when(~(self.norm(coef) > rounding(coef) ** 2 * size), Status.DEGENERATE)


def standardise(work: Workspace, weighted: bool = True) -> Standardised:
    """Under the known weights, or else with every row that counts alike."""
    rows = work.rows
    weights = (rows.weigh if weighted else rows.mask)(work.design.ones)
    whole = rows.count if rows.weights is None else total(weights)
    quick = not work.solver.careful and weights.dtype == jnp.float64
    if quick and (weighted or rows.weights is None):
        # This cancels no more digits than the normal equations, whose status vouches for it.
        raw = work.factor.diagonal
        centred = jnp.maximum(raw - work.design.moment(weights) ** 2 / whole, 0)
    else:
        # From one of its own values, a constant column is exactly zero and no other cancels.
        origin = work.design.columns[:, jnp.argmax(weights)]
        shifted = work.design.columns - origin[:, None]
        shift = dot(shifted, weights) / whole
        centred = dot(shifted**2, weights) - whole * shift**2
        raw = centred + whole * (origin + shift) ** 2
    variation = jnp.where(raw > 0, divide(centred, raw), 1)
    steadiest = jnp.arange(len(raw)) == jnp.argmin(variation)
    intercept = steadiest & (variation < _NEARLY_CONSTANT**2)
    squares = jnp.where(intercept.any(), centred, raw)
    return Standardised(jnp.where(intercept, 0, squares), intercept)


def effective_df(factor: Factor, penalty: Array) -> Array:
    """The trace of the hat matrix, from a factor that includes this diagonal penalty."""
    return len(penalty) - jnp.sum(penalty * jnp.diagonal(factor.inverse))


def shrink(
    work: Workspace, scale: Standardised, k: Array, plain: Fit, source: Array | None = None
) -> Fit:
    """(X'WX + kP)⁻¹ X'WX b, with the covariance that a dispersion of one would give it.

    ``plain`` is a least-squares fit with the weights W. b is its estimate, or else ``source``.
    """
    design, penalty = work.design, k * scale.squares
    # The known weights are formed as the workspace forms them, so that X'WX is computed once.
    known = plain is work.share(least_squares)
    weights = work.rows.weigh(design.ones) if known else plain.weights
    factor = design.factor(weights, jnp.diag(penalty))
    if work.solver.careful:
        # From the data, because dependent columns have a ridge fit but no plain one.
        observed = work.rows.minus_offset(work.rows.y)
        target = observed if source is None else design.predict(source)
        coef = factor.solve(weights * target)
        coef += factor.solve(weights * (target - design.predict(coef)), -penalty * coef)
        squares = total(weights * (observed - design.predict(coef)) ** 2)
    else:
        gram, source = design.gram(weights), plain.coef if source is None else source
        coef = source - factor.divide(penalty * source)
        coef += factor.divide(dot(gram, source - coef) - penalty * coef)
        squares = plain.deviance + dot(coef - plain.coef, dot(gram, coef - plain.coef))
    return Fit(
        coef,
        deviance=squares,
        iterations=1,
        status=factor.status,
        cov=factor.sandwich(weights),
        weights=plain.weights,
        extra={"k": k, "effective_df": effective_df(factor, penalty)},
    )
