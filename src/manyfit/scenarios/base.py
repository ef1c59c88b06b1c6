"""What a scenario is: a pure function from a key to a data set and its truth."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.core.data import Data, Fit
from manyfit.core.randomness import key_of
from manyfit.core.value import Value
from manyfit.scenarios.samplers import mix, seed_of


class Draw(Value):
    """One replication. ``extra`` holds the true values of other quantities, by their names."""

    data: Data
    truth: Any
    extra: dict[str, Any] = dataclasses.field(default_factory=dict)


class Scenario(Value):
    """Subclasses supply ``draw``. A grid factor sets the field of the same name."""

    def draw(self, key: Array, fixed_key: Array) -> Draw:
        """``key`` is this replication's. ``fixed_key`` is the same throughout the study."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise ``ValueError`` if the settings are wrong."""

    def statistics(self, draw: Draw, fit: Fit) -> dict[str, Array]:
        """Numbers to record for every fit, such as whether it found the true support."""
        return {}

    @property
    def shares_design(self) -> bool:
        """Whether X depends on ``fixed_key`` alone, which makes fitting quicker."""
        return False

    @property
    def nested(self) -> bool:
        """Whether a smaller field ``n`` gives the first rows of the same data and the same truth.

        Several sample sizes can then share one compiled program.
        """
        return False


@jax.jit
def subkey(key: Array, index: Any) -> Array:
    """An independent key for each index. It does the job of ``fold_in`` in far less time."""
    seed = seed_of(key)
    start = seed - (jnp.uint64(index) + 1) * jnp.uint64(0xD1B54A32D192ED03)
    # XLA does not fuse across a loop. Otherwise a whole chain of keys is worked out again for
    # every number drawn, in a kernel that can take minutes to compile.
    bits = lax.fori_loop(0, 2, lambda _, z: mix(z) ^ seed, start) ^ seed
    words = bits >> np.array([32, 0], np.uint64)
    return key_of(words)


def part(kinds: Mapping[str, type[Value]], default: Any = None) -> Any:
    """Declare a field that a study file fills with ``{ kind = "name", ... }``."""
    return dataclasses.field(default=default, metadata={"kinds": kinds})


def check_part(argument: str, value: Any, base: type[Value]) -> None:
    if not isinstance(value, base):
        kinds = ", ".join(f"{kind.__name__}(...)" for kind in base.__subclasses__())
        raise ValueError(f"{argument} must be one of {kinds}, not {value!r}.")


def check_range(
    argument: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    length: int | None = None,
) -> None:
    """Require a finite number in [low, high], or ``length`` of them if that is given."""
    try:
        numbers = np.asarray(value)
    except ValueError:
        numbers = np.asarray(None)
    if numbers.dtype.kind in "iuf" and numbers.shape in ((), (length,)):  # noqa: SIM102
        if np.all(np.isfinite(numbers) & (numbers >= low) & (numbers <= high)):
            return
    bounds = f" of at least {low:g}" if low > -math.inf else ""
    bounds = f" from {low:g} to {high:g}" if high < math.inf else bounds
    several = f", or {length} of them" if length else ""
    shown = numbers.tolist() if isinstance(value, np.ndarray) else value
    raise ValueError(f"{argument} must be a finite number{bounds}{several}, not {shown!r}.")
