"""What a formula or a frame knows about a fit that its arrays do not."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from manyfit.core.indexes import axes_of, column_names, is_numbered


@dataclass(frozen=True)
class Labels:
    terms: tuple[str, ...]  # a name per column of X
    response: str = "y"
    dropped: int = 0  # rows left out for missing values
    rows: Any = None  # the positions in the data frame of the rows that were used
    encode: Callable[..., tuple[Any, Any]] | None = None  # a new frame to its design and offset
    formula: str | None = None
    cause: str | None = None  # why the fit failed, in terms of the frame's columns and rows
    columns: tuple[str, ...] | None = None  # of X, if it was a frame
    predictors: Any = None  # the columns that a formula read, for marginal effects

    @staticmethod
    def numbered(p: int) -> "Labels":
        return Labels(tuple(f"x{j}" for j in range(p)))

    @staticmethod
    def of_design(x: Any, y: Any) -> "Labels | None":
        """The names that a frame and a series bring."""
        if (columns := column_names(x)) is None:
            return None
        terms = Labels.numbered(len(columns)).terms if is_numbered(columns) else columns
        name = None if len(axes_of(y)) == 2 else getattr(y, "name", None)
        return Labels(terms, name if name and isinstance(name, str) else "y", columns=columns)
