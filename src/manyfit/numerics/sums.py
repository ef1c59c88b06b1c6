"""Sums and products over observations, by the current kernels."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.numerics import kernels


def dot(a: Array, b: Array) -> Array:
    return kernels.current().dot(a, b)


def total(values: Array) -> Array:
    """The sum along the last axis."""
    return kernels.current().total(values)


def anywhere(condition: Array) -> Array:
    """``any`` over observations, as a sum, which vectorises."""
    return total(condition.astype(jnp.float32)) > 0


def computed_once(values: Array) -> Array:
    """The same finite values, to be stored and not worked out again at each use."""
    return kernels.current().computed_once(values)


def diagonal_of(matrix: Array) -> Array:
    """``jnp.diagonal`` is a gather, which is slow to trace and does not vectorise."""
    return jnp.sum(jnp.where(np.eye(len(matrix), dtype=bool), matrix, 0), axis=0)
