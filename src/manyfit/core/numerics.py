"""Elementwise functions that are quicker or more exact than the stock ones."""

import math
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import chebyshev

_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_MILLS_MIDDLE = 5.0
# log 2 in two parts, the first so short that its product with an exponent is exact.
_LOG_2_HIGH, _LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10


def epsilon(like: Any) -> float:
    return float(jnp.finfo(like.dtype).eps)


def rounding(like: Any) -> float:
    """A relative change that accumulated rounding can explain: 3e-13 in float64."""
    return epsilon(like) ** 0.8


def _vector_log(x: Array, x_minus_one: Array) -> Array:
    """The logarithm from x = m·2^e and log m = 2 atanh((m - 1)/(m + 1)).

    XLA on a CPU may call the C library once per element. This vectorises, and is three times
    quicker at an error of under two units in the last place.
    """
    bits = lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64)
    f = lax.select(exponent == 0, x_minus_one, mantissa - 1.0)
    s = f / (2.0 + f)
    series = polynomial(s * s, [2 / (2 * k + 1) for k in range(1, 11)])
    value = exponent.astype(jnp.int32).astype(x.dtype) * math.log(2) + (
        f - s * (f - s * s * series)
    )
    edge = jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, x, jnp.nan))
    return lax.select((x > 0) & (x < jnp.inf), value, edge)


def _vectorise_by_hand(x: Array) -> bool:
    return x.dtype == jnp.float64 and x.ndim > 0 and jax.default_backend() == "cpu"


@jax.custom_jvp
@jax.jit
def log(x: Array) -> Array:
    return _vector_log(x, x - 1.0) if _vectorise_by_hand(x) else jnp.log(x)


@jax.custom_jvp
@jax.jit
def log1p(x: Array) -> Array:
    return _vector_log(1.0 + x, x) if _vectorise_by_hand(x) else jnp.log1p(x)


@jax.custom_jvp
@jax.jit
def exp(x: Array) -> Array:
    """exp(x) = 2^k exp(r), with exp(r) from its Padé approximant of order six."""
    if not _vectorise_by_hand(x):
        return jnp.exp(x)
    k = jnp.floor(jnp.clip(x, -709.0, 710.0) * (1 / math.log(2)) + 0.5)
    r = x - k * _LOG_2_HIGH - k * _LOG_2_LOW
    even = polynomial(r * r, [1, 5 / 44, 1 / 792, 1 / 665280])
    odd = r * polynomial(r * r, [1 / 2, 1 / 66, 1 / 15840])
    # The exponent field is 0 for underflow and all ones, which reads as inf, for overflow.
    field = lax.bitcast_convert_type(k + (2.0**52 + 1023), jnp.int64) << 52
    scale = lax.bitcast_convert_type(field, jnp.float64)
    far = jnp.abs(x) > 710
    return jnp.where(far, scale, scale * (even + odd)) / jnp.where(far, 1, even - odd)


exp.defjvps(lambda tangent, value, _: tangent * value)
log.defjvps(lambda tangent, _, x: tangent / x)
log1p.defjvps(lambda tangent, _, x: tangent / (1 + x))


def polynomial(x: Array, coefficients: list[float]) -> Array:
    """Horner's rule, constant term first."""
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


@jax.jit
def exp_remainder(t: Array, scaled_exp: Array, scale: Any = 1.0) -> Array:
    """scale · (exp(t) - 1 - t), given scale · exp(t).

    The series avoids the cancellation near zero, which would swamp a small deviance.
    """
    series = t * t * polynomial(t, [1 / math.factorial(k) for k in range(2, 9)])
    return jnp.where(jnp.abs(t) < 0.05, scale * series, scaled_exp - scale - scale * t)


def mills_ratio(t: Array) -> Array:
    """The normal tail beyond t ≥ 0 over the density there, several times quicker than erfc."""
    shrunk = 1 / (t + _MILLS_MIDDLE)
    return polynomial(1 - 2 * _MILLS_MIDDLE * shrunk, _mills_series()) / (t + _MILLS_MIDDLE)


@cache
def _mills_series() -> list[float]:
    """(t + c) times the ratio is a very smooth function of (t - c)/(t + c), which is in [-1, 1]."""
    from scipy.special import erfcx

    def scaled(s: np.ndarray) -> np.ndarray:
        t = _MILLS_MIDDLE * (1 + s) / (1 - s)
        return (t + _MILLS_MIDDLE) * math.sqrt(math.pi / 2) * erfcx(t / math.sqrt(2))

    nodes = chebyshev.chebpts1(200)
    return chebyshev.cheb2poly(chebyshev.chebfit(nodes, scaled(nodes), 22)).tolist()


def divide(numerator: Array, denominator: Array) -> Array:
    """The ratio, or zero where the denominator is zero, with a finite gradient there."""
    usable = denominator != 0
    return jnp.where(usable, numerator / jnp.where(usable, denominator, 1), 0)


def computed_once(values: Array) -> Array:
    """The same finite values, which XLA on a CPU will store instead of recomputing at each use.

    It copies cheap arithmetic into every consumer, ignoring barriers, but never a division.
    """
    return values / (0 * values + 1) if jax.default_backend() == "cpu" else values


def full_precision() -> lax.Precision:
    """A GPU rounds float32 factors to ten bits unless told not to.

    A CPU never does, and telling it stops newer versions of XLA from vectorising the sum.
    """
    return lax.Precision.DEFAULT if jax.default_backend() == "cpu" else lax.Precision.HIGHEST


def dot(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision=full_precision())


def total(values: Array) -> Array:
    """The sum over observations. On a CPU, XLA's product is far steadier than its reduction."""
    if jax.default_backend() != "cpu":
        return jnp.sum(values, axis=-1)
    return dot(values, jnp.ones(values.shape[-1], values.dtype))


def anywhere(condition: Array) -> Array:
    """``any`` over observations, as a sum, which vectorises."""
    return total(condition.astype(jnp.float32)) > 0
