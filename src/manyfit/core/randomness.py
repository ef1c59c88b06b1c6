"""Random numbers that no JAX setting changes, and a guard against those that tracing freezes."""

import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.core.source import referents

FROZEN = (
    "Compiled code is traced once, so a draw from NumPy or from Python's random module would be "
    "the same number in every replication and data set. Take a parameter named key, and draw with "
    "jax.random, as in jax.random.normal(key, (n,)). Draw what is meant to stay fixed outside the "
    "function."
)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_SEEDERS = (*_GENERATORS, np.random.default_rng, np.random.seed, random.seed)
_RETRIES = 20  # an unseeded coin falls the same way so often once in a million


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


def seeds_a_generator(code: Any) -> bool:
    """Whether the user's code makes or seeds one of NumPy's or Python's generators."""
    return any(item is seeder for item in referents(code) for seeder in _SEEDERS)


def refuse_frozen_draws(code: Any, traces_alike: Callable[[], bool]) -> None:
    """Trace ``code`` again: a draw changes the program, or at least its generator's state."""
    owners = (getattr(it, "__self__", it) if callable(it) else it for it in referents(code))
    generators = [owner for owner in owners if isinstance(owner, _GENERATORS)]

    def states() -> bytes:
        return pickle.dumps([g for g in generators if not isinstance(g, random.SystemRandom)])

    before, tries = states(), _RETRIES if seeds_a_generator(code) else 1
    if not all(traces_alike() for _ in range(tries)) or states() != before:
        raise ValueError(
            "Your function draws random numbers outside JAX, or for another reason differs from "
            f"one call to the next. {FROZEN}"
        )
