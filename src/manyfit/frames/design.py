"""From a formula's variables to the columns of X, for the fitted rows and for new ones."""

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from manyfit.frames.expressions import Expression
from manyfit.frames.sources import Source, as_source
from manyfit.frames.terms import check_width, full_rank
from manyfit.frames.variables import Variable

_BLOCK_NUMBERS = 2**16  # X is written column by column, so a block of its rows must stay in cache


class Column(NamedTuple):
    """A product. Each part names a variable and one of its arrays, with any value per level."""

    name: str
    multiplier: float
    parts: list[tuple[int, int, np.ndarray | None]]


def design_columns(terms: dict[tuple[int, ...], float], variables: list[Variable]) -> list[Column]:
    columns: list[Column] = []
    spans = full_rank(list(terms), [variable.spans_intercept for variable in variables])
    products = [(m, p) for m, span in zip(terms.values(), spans, strict=True) for p in span]
    for multiplier, factors in products:
        codings = [[(i, *part) for part in variables[i].coding(less)] for i, less in factors]
        # The first factor varies fastest, as in R.
        for chosen in itertools.product(*codings[::-1]):
            name = ":".join(name for _, name, _, _ in chosen[::-1]) or "Intercept"
            columns.append(Column(name, multiplier, [(i, k, table) for i, _, k, table in chosen]))
            check_width(len(columns))
    for name, count in Counter(column.name for column in columns).most_common(1):
        if count > 1:
            raise ValueError(f"{count} coefficients would be named {name!r}. Rename a column.")
    return columns


class Rows:
    """The columns that some expressions read, on the rows that are kept."""

    def __init__(
        self, source: Source, wanted: Iterable[tuple[str, bool]], labels: Any = ()
    ) -> None:
        """Columns in ``labels`` are taken as they are, whatever their values look like."""
        self.source = source
        self.kept: np.ndarray | None = None  # None for all, which saves a copy of each column
        self.columns: dict[Any, pd.Series] = {
            (name, verbatim): source.column(name, verbatim or name in labels)
            for name, verbatim in dict.fromkeys(wanted)
        }

    def __len__(self) -> int:
        return self.source.size if self.kept is None else len(self.kept)

    def missing(self) -> np.ndarray:
        missing = np.zeros(len(self), bool)
        for column in self.columns.values():
            missing |= column.isna().to_numpy()
        return missing

    def drop(self, unwanted: np.ndarray) -> None:
        if unwanted.any():
            left = np.flatnonzero(~unwanted)
            self.kept = left if self.kept is None else self.kept[left]
            for key, column in self.columns.items():
                self.columns[key] = pd.Series(column.array.take(left), copy=False)

    @property
    def positions(self) -> np.ndarray:
        return np.arange(self.source.size) if self.kept is None else self.kept

    def of(self, expression: Expression) -> list[pd.Series]:
        return [self.columns[key] for key in expression.columns]

    def where(self, row: int) -> str:
        return self.source.where(int(row if self.kept is None else self.kept[row]))


@dataclass(frozen=True)
class Encoder:
    """Everything that prediction needs, and none of the data."""

    variables: list[Variable]
    columns: list[Column]
    offsets: list[Variable] | None  # None if an array was given, which says nothing of new rows
    labels: frozenset[str]  # the data's columns of text

    @property
    def terms(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def matrix(self, values: list[list[np.ndarray]], rows: np.ndarray | range) -> np.ndarray:
        x = np.empty((len(rows), len(self.columns)))
        step = max(_BLOCK_NUMBERS // len(self.columns), 2048)
        with np.errstate(all="ignore"):
            for begin in range(0, len(rows), step):
                part = rows[begin : begin + step]
                chosen = slice(part.start, part.stop) if isinstance(part, range) else part
                taken = [[array[chosen] for array in arrays] for arrays in values]
                for j, (_, multiplier, parts) in enumerate(self.columns):
                    product: Any = multiplier
                    for i, k, table in parts:
                        product = product * (taken[i][k] if table is None else table[taken[i][k]])
                    x[begin : begin + step, j] = product
        return x

    def __call__(self, data: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """The design and offset of a new frame. A row with a missing value is NaN in both."""
        expressions = [variable.expression for variable in (*self.variables, *(self.offsets or []))]
        wanted = [key for expression in expressions for key in expression.columns]
        source = as_source(data, " ".join(name for name, _ in wanted))
        rows = Rows(source, wanted, self.labels)
        rows.drop(rows.missing())
        x = np.full((source.size, len(self.columns)), np.nan)
        offset = np.full(source.size, np.nan) if self.offsets else None
        if len(rows):
            values = [v.apply(rows.of(v.expression), rows.where) for v in self.variables]
            x[rows.positions] = self.matrix(values, range(len(rows)))
            if offset is not None:
                parts = [v.apply(rows.of(v.expression), rows.where)[0] for v in self.offsets or []]
                offset[rows.positions] = sum(parts)
        return np.where(np.isfinite(x), x, np.nan), offset
