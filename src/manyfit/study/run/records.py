"""What a study keeps of one estimator's replications."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

_ARRAYS = ("estimate", "truth", "se", "df", "status", "lower", "upper", "p_value", "seconds")


@dataclass(frozen=True)
class Replicates:
    """One estimator over consecutive replications, which lie along the last axis.

    ``terms`` names the estimands that it covers, and then its other quantities. ``se`` has a row
    for each of the first, and so have its own ``lower``, ``upper`` and ``p_value``, if it gives
    any. ``df`` has one number for each replication, or the shape of ``se``.
    """

    first: int
    terms: tuple[str, ...]
    estimate: Any
    truth: Any
    se: Any
    df: Any
    status: Any
    lower: Any = None
    upper: Any = None
    p_value: Any = None
    seconds: Any = None
    errors: dict[int, str] = field(default_factory=dict)  # by the replication's number
    warnings: dict[int, str] = field(default_factory=dict)
    vector: bool = True  # whether the estimands are the scenario's whole vector of coefficients

    @property
    def stop(self) -> int:
        return self.first + len(self.status)

    @property
    def estimands(self) -> tuple[str, ...]:
        return self.terms[: len(self.se)]

    @property
    def arrays(self) -> dict[str, Any]:
        """Those that it has, by name."""
        return {name: vars(self)[name] for name in _ARRAYS if vars(self)[name] is not None}

    def _mapped(self, change: Callable[[Any], Any], **others: Any) -> "Replicates":
        return replace(self, **{name: change(a) for name, a in self.arrays.items()}, **others)

    def between(self, first: int, stop: int) -> "Replicates":
        first = max(first, self.first)
        part = slice(first - self.first, stop - self.first)
        errors, warnings = (
            {number: text for number, text in messages.items() if first <= number < stop}
            for messages in (self.errors, self.warnings)
        )
        return self._mapped(lambda a: a[..., part], first=first, errors=errors, warnings=warnings)

    def on_host(self) -> "Replicates":
        return self._mapped(np.array)

    def fail(self, places: np.ndarray, status: int) -> None:
        """While it is being put together: these replications, by their places, have no numbers."""
        for name, array in self.arrays.items():
            if name != "truth":
                array[..., places] = status if name == "status" else np.nan

    def overlay(self, places: np.ndarray, part: "Replicates") -> None:
        """Likewise: they have those of ``part``, whose terms can be others."""
        self.fail(places, 0)
        own = np.array([i for i, term in enumerate(self.terms) if term in part.terms], int)
        theirs = np.array([part.terms.index(self.terms[i]) for i in own], int)
        for name, array in self.arrays.items():
            given = vars(part)[name]
            if array.ndim == 1:
                array[places] = given
            else:
                rows = own < len(array)
                array[np.ix_(own[rows], places)] = given[theirs[rows]]

    @staticmethod
    def join(parts: list["Replicates"]) -> "Replicates":
        """An array that only some of the parts have is NaN in the others."""
        arrays: dict[str, Any] = {}
        for name in _ARRAYS:
            given = [vars(part)[name] for part in parts]
            if shapes := [array.shape[:-1] for array in given if array is not None]:
                rows = max(shapes, key=len)
                arrays[name] = np.hstack(
                    [
                        np.broadcast_to(np.nan if a is None else a, (*rows, len(part.status)))
                        for a, part in zip(given, parts, strict=True)
                    ]
                )
        errors = {number: text for part in parts for number, text in part.errors.items()}
        warnings = {number: text for part in parts for number, text in part.warnings.items()}
        return replace(parts[0], **arrays, errors=errors, warnings=warnings)
