"""From a formula's variables to the columns of X, for the fitted rows and for new ones."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from manyfit.core.limits import check_memory
from manyfit.frames.dtypes import conformed
from manyfit.frames.rows import KeptRows, Key
from manyfit.frames.sources import Source, as_source
from manyfit.frames.terms import check_width, full_rank
from manyfit.frames.variables import Variable

_BLOCK_NUMBERS = 2**16  # X is written column by column, so a block of its rows must stay in cache
_COPIES = 3  # of X in a fit: ours, the engine's, and one weighted


class DesignColumn(NamedTuple):
    """A product. Each part names a variable and one of its arrays, with any value per level."""

    name: str
    multiplier: float
    parts: list[tuple[int, int, np.ndarray | None]]


def design_columns(
    terms: dict[tuple[int, ...], float], variables: list[Variable], rows: int
) -> list[DesignColumn]:
    """``rows`` is the most that one fit has. The size is checked before anything is made."""
    spans = full_rank(list(terms), [variable.spans_intercept for variable in variables])
    products = [(m, p) for m, span in zip(terms.values(), spans, strict=True) for p in span]
    width = sum(math.prod(variables[i].width(less) for i, less in p) for _, p in products)
    check_width(width)
    _check_design(rows, width, _COPIES)
    used = dict.fromkeys(factor for _, product in products for factor in product)
    codings = {(i, less): [(i, *part) for part in variables[i].coding(less)] for i, less in used}
    columns: list[DesignColumn] = []
    for multiplier, product in products:
        # The first factor varies fastest, as in R.
        for chosen in itertools.product(*(codings[factor] for factor in product[::-1])):
            name = ":".join(name for _, name, _, _ in chosen[::-1]) or "Intercept"
            columns.append(
                DesignColumn(name, multiplier, [(i, k, table) for i, _, k, table in chosen])
            )
    for name, count in Counter(column.name for column in columns).most_common(1):
        if count > 1:
            raise ValueError(f"{count} coefficients would be named {name!r}. Rename a column.")
    return columns


def _check_design(rows: int, width: int, copies: int) -> None:
    check_memory(f"A design of {rows:,} rows and {width:,} columns", 8 * copies * rows * width)


@dataclass(frozen=True)
class Encoder:
    """Everything that prediction needs, and none of the data."""

    variables: list[Variable]
    columns: list[DesignColumn]
    offsets: list[Variable] | None  # None if an array was given, which says nothing of new rows
    dtypes: dict[Key, Any]  # of the columns that these read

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
        variables = [*self.variables, *(self.offsets or [])]
        for variable in variables:
            if not variable.portable:
                raise variable.dependence()
        wanted = dict.fromkeys(key for variable in variables for key in variable.expression.columns)
        source = as_source(data, " ".join(name for name, _ in wanted))
        _check_design(source.size, len(self.columns), copies=2)
        rows = KeptRows(source, {key: self._column(source, key) for key in wanted})
        missing = np.zeros(source.size, bool)
        for variable in variables:
            missing |= variable.missing(rows)
        rows.drop(missing)
        x = np.full((source.size, len(self.columns)), np.nan)
        offset = np.full(source.size, np.nan) if self.offsets else None
        if len(rows):
            values = [variable.apply(rows) for variable in self.variables]
            x[rows.positions] = self.matrix(values, range(len(rows)))
            if offset is not None:
                offset[rows.positions] = sum(v.apply(rows)[0] for v in self.offsets or [])
        x[~np.isfinite(x)] = np.nan
        return x, offset

    def _column(self, source: Source, key: Key) -> pd.Series:
        (name, verbatim), dtype = key, self.dtypes[key]
        # Labels stay labels, even if those of the new rows all look like numbers.
        column = source.column(name, verbatim or dtype.kind not in "biufM")
        try:
            return conformed(column, dtype)
        except (ValueError, TypeError) as error:
            reason = str(error).splitlines()[0].partition(" You might")[0]  # pandas' options
            raise ValueError(
                f"Column {name!r} of the new rows is unlike the one fitted ({dtype}): {reason}"
            ) from None
