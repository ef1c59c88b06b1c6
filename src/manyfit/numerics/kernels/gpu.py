"""Kernels that read a narrow X once, since memory traffic is what bounds a GPU."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.numerics.kernels.plain import Operand, Plain, symmetric

_MOST_FUSED = 8  # beyond this many columns a reduction over all the products runs out of registers


class Gpu(Plain):
    unrolls = True  # each iteration of a loop would be a launch

    def predict(self, design: Operand, coef: Array) -> Array:
        if len(coef) > _MOST_FUSED:
            return super().predict(design, coef)
        return jnp.sum(coef[:, None] * design.columns, axis=0)

    def moment(self, design: Operand, values: Array) -> Array:
        if len(design.columns) > _MOST_FUSED:
            return super().moment(design, values)
        return jnp.sum(design.columns * values[None, :], axis=1)

    def gram(self, design: Operand, weights: Array | None) -> Array:
        columns, p = design.columns, len(design.columns)
        if p > _MOST_FUSED:
            return super().gram(design, weights)
        weights = design.ones if weights is None else weights
        terms = tuple(columns[i] * weights * columns[j] for i in range(p) for j in range(i + 1))
        zeros = (np.zeros((), columns.dtype),) * len(terms)
        sums = lax.reduce(terms, zeros, lambda a, b: tuple(map(jnp.add, a, b)), (0,))
        return symmetric(jnp.stack(sums), p)
