"""Sums and products over observations, by the current kernels."""

import jax.numpy as jnp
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
