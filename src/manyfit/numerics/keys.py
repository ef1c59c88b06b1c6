"""JAX's keys and random numbers, which no setting of the host program changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


@contextmanager
def fixed_streams() -> Iterator[None]:
    """JAX's default generator, whichever the host program has chosen."""
    with jax.threefry_partitionable(True), jax.default_prng_impl("threefry2x32"):
        yield


def key_of(words: Any = (0, 0)) -> Array:
    return jax.random.wrap_key_data(jnp.asarray(words, jnp.uint32), impl="threefry2x32")


def bits(key: Array, shape: tuple[int, ...], dtype: Any = jnp.uint32) -> Array:
    with fixed_streams():
        return jax.random.bits(key, shape, dtype)


def uniform(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """On [0, 1). These are the numbers of ``jax.random.uniform`` under JAX's default settings."""
    kind = jnp.finfo(dtype)
    whole = np.dtype(f"uint{kind.bits}")
    fraction = bits(key, shape, whole) >> (kind.bits - kind.nmant)
    return lax.bitcast_convert_type(fraction | np.ones((), dtype).view(whole), dtype) - 1


def normal(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """Likewise those of ``jax.random.normal``."""
    low = np.nextafter(np.array(-1, dtype), np.array(0, dtype))
    return 2**0.5 * lax.erf_inv(uniform(key, shape, dtype) * 2 + low)
