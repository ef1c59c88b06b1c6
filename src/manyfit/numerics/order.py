"""Order statistics without sorting, in time linear in n.

Floats are compared as integers of the same order, because XLA vectorises a reduction over
integers and not one over floats. A dozen such passes cost a tenth of a sort.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.numerics.sums import total


def median(values: Array, counted: Array | None = None) -> tuple[Array, Array]:
    """The median of the counted values, and its gradient: each value's share in it."""
    keys = _keys(values, counted)
    count = len(values) if counted is None else jnp.sum(counted, dtype=keys.dtype)
    low = _select(keys, None, (count + 1) // 2)
    reached, _, above = _split(keys, None, low)
    high = jnp.where(reached > count // 2, low, above)
    share = (_share(keys, low, values) + _share(keys, high, values)) / 2
    return _differentiable((_value(low, values) + _value(high, values)) / 2, values, share), share


def order_statistic(values: Array, rank: Array, counted: Array | None = None) -> Array:
    """The counted value of this rank, where the smallest has rank 1."""
    keys = _keys(values, counted)
    key = _select(keys, None, rank.astype(keys.dtype))
    return _differentiable(_value(key, values), values, _share(keys, key, values))


def weighted_rank(values: Array, weights: Array, level: Array) -> Array:
    """The index of the smallest value at which the running total of ``weights`` reaches ``level``.

    Values of weight zero are passed over. Among equal values the first is taken.
    """
    keys = _keys(values, weights > 0)
    unit = 2.0 ** (jnp.iinfo(keys.dtype).bits - 2) / total(weights)
    whole, level = ((unit * part).astype(keys.dtype) for part in (weights, level))
    found = keys == _select(keys, whole, level)
    return jnp.min(jnp.where(found, jnp.arange(len(keys), dtype=keys.dtype), len(keys) - 1))


def _flip(bits: Array) -> Array:
    """Reverse the order of negative numbers. It is its own inverse."""
    info = jnp.iinfo(bits.dtype)
    return bits ^ ((bits >> (info.bits - 1)) & info.max)


def _keys(values: Array, counted: Array | None) -> Array:
    """Integers in the order of the values, with the largest integer for those not counted."""
    integer = np.dtype(f"int{8 * values.dtype.itemsize}")
    keys = _flip(lax.bitcast_convert_type(lax.stop_gradient(values), integer))
    return keys if counted is None else jnp.where(counted, keys, jnp.iinfo(integer).max)


def _value(key: Array, like: Array) -> Array:
    return lax.bitcast_convert_type(_flip(key), like.dtype)


def _share(keys: Array, key: Array, like: Array) -> Array:
    tied = keys == key
    return jnp.where(tied, 1 / jnp.sum(tied, dtype=keys.dtype).astype(like.dtype), 0)


@jax.custom_jvp
def _differentiable(statistic: Array, values: Array, share: Array) -> Array:
    return statistic


_differentiable.defjvps(None, lambda tangent, _, s, v, share: total(share * tangent), None)


def _reduce(weights: Array, highest_of: Array, lowest_of: Array) -> tuple[Array, Array, Array]:
    info, number = jnp.iinfo(weights.dtype), weights.dtype.type

    def merge(a: Any, b: Any) -> tuple[Array, Array, Array]:
        return a[0] + b[0], lax.max(a[1], b[1]), lax.min(a[2], b[2])

    empty = number(0), number(info.min), number(info.max)
    return lax.reduce((weights, highest_of, lowest_of), empty, merge, (0,))


def _weigh(chosen: Array, weights: Array | None, keys: Array) -> Array:
    return chosen.astype(keys.dtype) if weights is None else jnp.where(chosen, weights, 0)


def _split(keys: Array, weights: Array | None, pivot: Array) -> tuple[Array, Array, Array]:
    """In one pass: the weight up to the pivot, and the nearest key on each side of it."""
    info, under = jnp.iinfo(keys.dtype), keys <= pivot
    below, above = jnp.where(under, keys, info.min), jnp.where(under, info.max, keys)
    return _reduce(_weigh(under, weights, keys), below, above)


def _select(keys: Array, weights: Array | None, level: Array | int) -> Array:
    """The smallest key with at least ``level`` of the weight at or below it."""
    info = jnp.iinfo(keys.dtype)
    real, unsigned = np.dtype(f"float{info.bits}"), np.dtype(f"uint{info.bits}")
    counted = keys < info.max
    whole, high, low = _reduce(
        _weigh(counted, weights, keys), jnp.where(counted, keys, info.min), keys
    )
    goal = jnp.clip(level, 1, whole)

    def narrow(bracket: Any) -> Any:
        low, high, before, through, iteration = bracket
        # Interpolation is quick on smooth samples. Every third step halves, for all the others.
        part = ((goal - before).astype(real) - 0.25) / ((through - before).astype(real) + 0.5)
        part = jnp.where(iteration % 3 == 2, 0.5, part)
        width = lax.bitcast_convert_type(high - low, unsigned)
        advance = jnp.minimum((part * width.astype(real)).astype(unsigned), width - 1)
        pivot = low + lax.bitcast_convert_type(advance, keys.dtype)
        weight, below, above = _split(keys, weights, pivot)
        enough = weight >= goal
        return (
            jnp.where(weight == goal, below, jnp.where(enough, low, above)),
            jnp.where(enough, below, high),
            jnp.where(enough, before, weight),
            jnp.where(enough, weight, through),
            iteration + 1,
        )

    start = low, high, 0 * whole, whole, 0 * whole
    return lax.while_loop(lambda bracket: bracket[0] < bracket[1], narrow, start)[0]
