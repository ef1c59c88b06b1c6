"""The scale on which ridge penalties are stated, and the penalised solve."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.core.data import Fit
from manyfit.core.linalg import Factor
from manyfit.core.numerics import divide, rounding, total
from manyfit.core.status import Status, when
from manyfit.core.workspace import Workspace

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
    rows, columns = work.rows, work.design.columns
    weights = (rows.weigh if weighted else rows.mask)(jnp.ones_like(rows.y))
    # Measured from one of its own values, a constant column is exactly zero and no other cancels.
    origin = columns[:, 0 if rows.weights is None else jnp.argmax(weights)]
    shifted = columns - origin[:, None]
    weighed = shifted if rows.weights is None else shifted * weights[None, :]
    whole = rows.count if rows.weights is None else total(weights)
    shift = total(weighed) / whole
    centred = total(weighed * shifted) - whole * shift**2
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
    work: Workspace,
    scale: Standardised,
    k: Array,
    *,
    toward: Array | None = None,
    weights: Array | None = None,
) -> Fit:
    """(X'WX + kP)⁻¹ X'W y, with the covariance that a dispersion of one would give it.

    ``toward`` is a fit whose values replace y. ``weights`` replace the known ones.
    """
    rows, design, penalty = work.rows, work.design, k * scale.squares
    weights = rows.weigh(design.ones) if weights is None else weights
    observed = rows.minus_offset(rows.y)
    target = observed if toward is None else design.predict(toward)
    factor = design.factor(weights, jnp.diag(penalty))
    coef = factor.solve(weights * target)
    coef += factor.solve(weights * (target - design.predict(coef)), -penalty * coef)
    return Fit(
        coef,
        deviance=total(weights * (observed - design.predict(coef)) ** 2),
        iterations=1,
        status=factor.status,
        cov=factor.sandwich(weights),
        weights=weights * jnp.ones_like(observed),
        extra={"k": k, "effective_df": effective_df(factor, penalty)},
    )
