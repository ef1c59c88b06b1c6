"""The columns that a formula reads, and which of their rows are kept."""

from typing import Any

import numpy as np
import pandas as pd

from manyfit.frames.expressions import Expression
from manyfit.frames.groups import Grouping
from manyfit.frames.sources import Source

Key = tuple[str, bool]  # a column's name, and whether it is read verbatim


class KeptRows:
    """``columns`` and ``whole_grouping`` have every row; ``of`` and ``grouping`` the kept ones."""

    def __init__(
        self, source: Source, columns: dict[Key, pd.Series], grouping: Grouping | None = None
    ) -> None:
        self.source, self.columns = source, columns
        self.whole_grouping = self.grouping = grouping
        self.kept: np.ndarray | None = None  # None for all, which saves a copy of each column
        self.evaluated: dict[int, Any] = {}  # by variable: what it was found to be on every row
        self._taken: dict[Key, pd.Series] = {}

    def __len__(self) -> int:
        return self.source.size if self.kept is None else len(self.kept)

    def drop(self, unwanted: np.ndarray) -> None:
        """``unwanted`` marks some of the rows kept so far."""
        if unwanted.any():
            left = np.flatnonzero(~unwanted)
            self.kept = left if self.kept is None else self.kept[left]
            self._taken = {}
            if self.grouping:
                self.grouping = Grouping(self.grouping.keys, self.grouping.codes[left])

    def detach(self) -> None:
        """Copy the columns, which their owner may yet change."""
        self.columns = {key: column.copy() for key, column in self.columns.items()}
        self._taken = {}

    @property
    def positions(self) -> np.ndarray:
        return np.arange(self.source.size) if self.kept is None else self.kept

    @property
    def mask(self) -> np.ndarray | None:
        return None if self.kept is None else np.bincount(self.kept, minlength=self.source.size) > 0

    def take(self, column: pd.Series) -> pd.Series:
        return column if self.kept is None else pd.Series(column.array.take(self.kept), copy=False)

    def of(self, expression: Expression) -> list[pd.Series]:
        for key in expression.columns:
            if key not in self._taken:
                self._taken[key] = self.take(self.columns[key])
        return [self._taken[key] for key in expression.columns]

    def whole(self, expression: Expression) -> list[pd.Series]:
        return [self.columns[key] for key in expression.columns]

    def where(self, row: int) -> str:
        return self.source.where(int(row if self.kept is None else self.kept[row]))
