"""What a formula knows about a fit that its arrays do not."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Labels:
    terms: tuple[str, ...]  # a name per column of X
    response: str = "y"
    dropped: int = 0  # rows left out for missing values
    rows: Any = None  # the positions in the data frame of the rows that were used
    encode: Callable[[Any], tuple[Any, Any]] | None = None  # a new frame to its design and offset
    formula: str | None = None
    cause: str | None = None  # why the fit failed, in terms of the frame's columns and rows

    @staticmethod
    def numbered(p: int) -> "Labels":
        return Labels(tuple(f"x{j}" for j in range(p)))
