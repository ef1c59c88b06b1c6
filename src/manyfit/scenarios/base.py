"""What a scenario is: a pure function from a key to a data set and its truth."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from jax import Array

from manyfit.core.data import Fit
from manyfit.core.names import snake_case
from manyfit.core.value import Registered, Value

SCENARIOS: dict[str, type["Scenario"]] = {}  # by the kinds that study files name


class Draw(Value):
    """One replication. ``extra`` holds the true values of other quantities, by their names.

    ``data`` is a ``Data`` or a dict of columns, and ``truth`` a vector or a dict of numbers.
    ``test`` is a further draw from the same population, on which predictions are scored.
    """

    data: Any
    truth: Any
    extra: dict[str, Any] = dataclasses.field(default_factory=dict)
    test: "Draw | None" = None


class Scenario(Registered, abstract=True):
    """Subclasses supply ``draw``. A grid factor sets the field of the same name."""

    @classmethod
    def register(cls) -> None:
        cls.register_as(snake_case(cls.__name__), SCENARIOS)

    def draw(self, key: Array, fixed_key: Array) -> Draw:
        """``key`` is this replication's. ``fixed_key`` is the same throughout the study."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise ``ValueError`` if the settings are wrong."""

    def statistics(self, draw: Draw, fit: Fit) -> dict[str, Array]:
        """Numbers to record for every fit, such as whether it found the true support."""
        return {}

    @property
    def terms(self) -> tuple[str, ...] | None:
        """A name for each column of X, with "intercept" for the ones. None numbers them."""
        return None

    @property
    def incomplete(self) -> bool:
        """Whether NaN in the data marks a missing value, so that estimators drop its row."""
        return False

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
