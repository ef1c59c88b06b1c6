"""The design of a scan: columns that a tile shares, and one more for each of its data sets."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from manyfit.numerics.sums import computed_once, total
from manyfit.solve.design import Design
from manyfit.solve.implicit import ImplicitDesign


class AppendedDesign(ImplicitDesign):
    """Under vmap each product with the shared columns is one matrix product for the whole tile."""

    common: Design
    column: Array

    def in_full(self) -> Array:
        return jnp.vstack([self.common.columns, self.column[None]])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.column), self.common.shape[1] + 1

    @property
    def dtype(self) -> Any:
        return self.column.dtype

    @property
    def ones(self) -> Array:
        return self.common.ones

    def predict(self, coef: Array) -> Array:
        return self.common.predict(coef[:-1]) + coef[-1] * self.column

    def moment(self, values: Array) -> Array:
        return jnp.append(self.common.moment(values), total(self.column * values))

    def gram(self, weights: Array | None) -> Array:
        weights = None if weights is None else computed_once(weights)
        last = self.moment(self.column if weights is None else weights * self.column)
        return jnp.vstack([jnp.hstack([self.common.gram(weights), last[:-1, None]]), last[None]])
