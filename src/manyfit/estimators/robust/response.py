"""What the robust and ridge estimators of a linear model have in common."""

import jax.numpy as jnp
from jax import Array

from manyfit.core.value import Value
from manyfit.numerics.sums import total
from manyfit.numerics.tolerances import rounding
from manyfit.solve.design import Factor
from manyfit.solve.workspace import Workspace


class Response(Value):
    """y less the offset. Known weights are precisions: they scale a residual by their root."""

    target: Array
    root: Array | None
    counted: Array | None
    count: Array

    def standardise(self, values: Array) -> Array:
        return values if self.root is None else self.root * values

    def weigh(self, values: Array) -> Array:
        return self.standardise(self.standardise(values))

    def residuals(self, eta: Array) -> Array:
        """Standardised, and zero in rows that do not count."""
        return self.standardise(self.target - eta)

    def mean(self, values: Array) -> Array:
        """Over the rows that count, each alike."""
        kept = values if self.counted is None else jnp.where(self.counted, values, 0)
        return total(kept) / self.count


def response(work: Workspace) -> Response:
    rows, root, counted = work.rows, None, None
    if rows.weights is not None:
        # The inner mask keeps the root's derivative finite at a weight of zero.
        root, counted = rows.mask(jnp.sqrt(rows.mask(rows.weights, 1))), rows.weights > 0
    return Response(rows.minus_offset(rows.y), root, counted, rows.count)


def residual_rounding(factor: Factor, coef: Array, count: Array) -> Array:
    """The size of a standardised residual that rounding in the fitted values can explain."""
    return rounding(coef) * jnp.sqrt(jnp.sum(factor.diagonal * coef**2) / count)
