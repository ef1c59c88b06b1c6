"""Each operation as a textbook has it. The other kernels are tested against these."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.core.value import Value


class Operand(Value):
    """A design matrix in the forms that kernels read."""

    x: Array
    columns: Array  # x.T, kept beside it: each product has a layout in which it is quickest
    parts: tuple[Array, ...]  # any pieces of X that the kernels keep apart
    shared: bool  # by the data sets of a tile


def symmetric(lower: Array, p: int) -> Array:
    """The matrix whose lower triangle is given row by row."""
    row, column = np.maximum(*np.indices((p, p))), np.minimum(*np.indices((p, p)))
    return lower[row * (row + 1) // 2 + column]


def polynomial(x: Array, coefficients: list[float]) -> Array:
    """Horner's rule, constant term first."""
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


@dataclass(frozen=True)
class Plain:
    precision = lax.Precision.HIGHEST  # or a GPU would round float32 factors to ten bits
    most_swept = 10  # beyond this many columns a library call per matrix is the quicker inverse
    unrolls = False  # whether a short loop had better be written out

    def exp(self, x: Array) -> Array:
        return jnp.exp(x)

    def log(self, x: Array) -> Array:
        return jnp.log(x)

    def log1p(self, x: Array) -> Array:
        return jnp.log1p(x)

    def computed_once(self, values: Array) -> Array:
        return values

    def dot(self, a: Array, b: Array) -> Array:
        return jnp.matmul(a, b, precision=self.precision)

    def total(self, values: Array) -> Array:
        return jnp.sum(values, axis=-1)

    def transposed(self, matrix: Array) -> Array:
        return matrix.T

    def parts(self, x: Array) -> tuple[Array, ...]:
        return ()

    def ones(self, design: Operand) -> Array:
        return jnp.ones(len(design.x), design.x.dtype)

    def predict(self, design: Operand, coef: Array) -> Array:
        return self.dot(design.x, coef)

    def moment(self, design: Operand, values: Array) -> Array:
        return self.dot(values, design.x)

    def gram(self, design: Operand, weights: Array | None) -> Array:
        weighted = design.columns if weights is None else design.columns * weights[None, :]
        return self.dot(weighted, design.x)

    def inverse(self, matrix: Array) -> Array:
        """Of a small symmetric matrix, by the sweep operator. It is NaN unless that is definite."""

        def sweep(k: Array, matrix: Array) -> Array:
            # Masks of ones and zeros vectorise, where an index or a choice would not.
            on = (jnp.arange(len(matrix)) == k).astype(matrix.dtype)
            row, off = jnp.sum(on[:, None] * matrix, axis=0), 1 - on
            pivot, row = jnp.sum(on * row), off * row - on
            # Dividing first keeps the product of two very large or small entries from overflowing.
            ratios = row / jnp.where(pivot > 0, pivot, jnp.nan)
            return off[:, None] * off[None, :] * matrix - row[:, None] * ratios[None, :]

        p = len(matrix)
        return -lax.fori_loop(0, p, sweep, matrix, unroll=self.unrolls or p == 1)

    def vmap(self, function: Callable[[Any], Any], rows: Any, axis: str | None = None) -> Any:
        """``function`` of each row, where it may factorise matrices."""
        return jax.vmap(function, axis_name=axis)(rows)

    def factorise(self, function: Callable[[Array], Any], matrix: Array) -> Any:
        """``function(matrix)``, where it calls a library of linear algebra."""
        return function(matrix)
