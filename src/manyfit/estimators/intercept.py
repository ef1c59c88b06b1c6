"""Find the intercept, wherever X keeps it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from manyfit.core.numerics import divide, dot, epsilon, total
from manyfit.core.workspace import Workspace


class Level(NamedTuple):
    """The regression of a column of ones on X."""

    coef: Array  # exactly zero for the columns that play no part
    residual: Array  # exactly zero if X spans the constant
    spanned: Array


def level(work: Workspace) -> Level:
    """The constant as a combination of columns: one intercept, or a full set of indicators."""
    rows, ones = work.rows, work.design.ones
    coef = work.regress_exactly(ones)
    residual = ones - work.design.predict(coef)
    tiny = epsilon(coef) ** 1.2
    spanned = rows.mean(residual**2) < tiny
    # A large multiple of these coefficients may be added to small slopes, so rounding must go.
    idle = coef**2 * work.factor.diagonal < tiny * total(rows.weigh(ones))
    return Level(jnp.where(spanned & idle, 0, coef), jnp.where(spanned, 0, residual), spanned)


class Columns(NamedTuple):
    """What can be known of each column without X'X."""

    mean: Array
    variation: Array  # the variance over the mean square
    finite: Array  # whether every value is
    intercept: Array  # the position of the constant column
    has_intercept: Array


def columns(work: Workspace) -> Columns:
    rows, x = work.rows, lax.stop_gradient(work.x)
    weights = lax.stop_gradient(rows.weigh(work.design.ones))
    mean, square = (dot(weights, power) / total(weights) for power in (x, x * x))
    variation = 1 - divide(mean**2, square)
    # Rounding blurs the variation, so it only nominates a column, which is then compared exactly.
    likeliest = jnp.argmin(jnp.where(variation < epsilon(x) ** 0.9, 0, variation))
    values = x[:, likeliest]
    low, high = jnp.min(rows.mask(values, jnp.inf)), jnp.max(rows.mask(values, -jnp.inf))
    found = (low == high) & (low != 0)
    return Columns(mean, variation, jnp.isfinite(square).all(), likeliest, found)
