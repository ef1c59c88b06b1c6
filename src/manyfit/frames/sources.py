"""Named columns from any kind of data frame, checked for text that was meant as numbers."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype, is_object_dtype, is_string_dtype

from manyfit.core.checks import nearest

PLAIN_NUMBER = r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|[iI]nf(?:inity)?)"
# Also what people write for a number: 1,5  1 234  (3.2)  12%  $5  <0.1
_NUMBER_LIKE = "[-+−(<>$€£ ]*[.,]?[0-9][0-9.,'\u00a0\u202f ]*(?:[eE][-+]?[0-9]+)?[-)%$€£ ]*"
_NUMERIC_OBJECTS = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_MOST_LISTED = 12


class Source:
    """A table whose columns are converted only when they are asked for."""

    remedy = "Correct it"

    def __init__(self, names: list[str], size: int) -> None:
        self.names, self.size = names, size
        self._counts = Counter(names)

    def read(self, name: str, verbatim: bool) -> pd.Series:
        """The column as stored, on a default index."""
        raise NotImplementedError

    def where(self, row: int) -> str:
        """How the user would find a row."""
        return f"row {row} (counting from 0)"

    def __contains__(self, name: object) -> bool:
        return name in self._counts

    def require(self, name: str) -> None:
        if name not in self:
            listed = ", ".join(map(repr, self.names[:_MOST_LISTED]))
            more = ", ..." if len(self.names) > _MOST_LISTED else "."
            raise ValueError(
                f"The data have no column {name!r}.{nearest(name, self.names)} "
                f"The columns are {listed}{more}"
            )
        if self._counts[name] > 1:
            raise ValueError(f"The data have {self._counts[name]} columns named {name!r}.")

    def column(self, name: str, verbatim: bool = False) -> pd.Series:
        """Text comes back as a categorical. Unless ``verbatim``, it must not be mostly numbers."""
        self.require(name)
        return self._typed(name, self.read(name, verbatim), verbatim)

    def _typed(self, name: str, values: pd.Series, verbatim: bool) -> pd.Series:
        if is_object_dtype(values.dtype):
            kind = infer_dtype(values, skipna=True)
            if kind in _NUMERIC_OBJECTS:
                return values.convert_dtypes() if kind == "integer" else pd.to_numeric(values)
            if kind == "boolean":
                return values.astype("boolean")
        elif not is_string_dtype(values.dtype) or isinstance(values.dtype, pd.CategoricalDtype):
            return values
        try:
            values = as_factor(values)
        except TypeError as error:
            raise ValueError(
                f"Column {name!r} holds neither numbers nor labels: {error}."
            ) from None
        if not verbatim:
            self._refuse_numbers(name, values)
        return values

    def _first_word(self, name: str, words: np.ndarray) -> int:
        """The row to blame, of those that hold no plain number."""
        return int(np.argmax(words))

    def _refuse_numbers(self, name: str, values: pd.Series) -> None:
        if not re.search("[0-9]", "".join(map(str, values.cat.categories.tolist()))):
            return
        codes = values.cat.codes.to_numpy()
        text = pd.Series(values.cat.categories.astype(str), dtype="string[pyarrow]").str.strip()
        counts = np.bincount(codes[codes >= 0], minlength=len(text))
        plain = text.str.fullmatch(PLAIN_NUMBER).to_numpy(bool)
        numeric = plain | text.str.fullmatch(_NUMBER_LIKE).to_numpy(bool)
        escape = f"or write C({quoted(name)}) if its values are categories."
        if plain.all():
            raise ValueError(f"Column {name!r} holds numbers as text. Convert it, {escape}")
        # Dates and measurements with units: nearly every row would be a category of its own.
        scattered = 2 * text.str.contains("^[^A-Za-z0-9]?[0-9]|[0-9][.,][0-9]").sum() > max(
            counts.sum(), 4
        )
        if numeric.sum() > 1 or 2 * counts[numeric].sum() >= max(counts.sum(), 1) or scattered:
            row = self._first_word(name, (codes >= 0) & ~plain[codes])
            raise ValueError(
                f"Column {name!r} seems to hold numbers, but {self.where(row)} has "
                f"{str(values[row])!r}, which is not one. {self.remedy}, {escape}"
            )

    def aligned(self, argument: str, values: Any) -> pd.Series:
        """An array given beside the table, with a value for each of its rows."""
        if np.shape(values) != (self.size,):
            raise ValueError(
                f"{argument} must be a column name or hold a value for each of the "
                f"{self.size:,} rows, but has shape {np.shape(values)}."
            )
        if not (isinstance(values, pd.Series) or np.ma.isMaskedArray(values)):
            values = np.asarray(values)
        return self._typed(argument, pd.Series(values).reset_index(drop=True), verbatim=True)


class PandasSource(Source):
    def __init__(self, frame: pd.DataFrame) -> None:
        super().__init__([str(name) for name in frame.columns], len(frame))
        self._frame = frame

    def read(self, name: str, verbatim: bool) -> pd.Series:
        return self._frame.iloc[:, self.names.index(name)].reset_index(drop=True)

    def where(self, row: int) -> str:
        return f"row {self._frame.index[row : row + 1].tolist()[0]!r}"

    def aligned(self, argument: str, values: Any) -> pd.Series:
        column = super().aligned(argument, values)
        if isinstance(values, pd.Series) and not values.index.equals(self._frame.index):
            raise ValueError(
                f"{argument} has another index than the data, so its rows could be matched by "
                "label or by position. Make it a column, or pass its .to_numpy()."
            )
        return column


class NarwhalsSource(Source):
    """Polars, Arrow and the other frames that narwhals knows."""

    def __init__(self, frame: Any) -> None:
        super().__init__(frame.columns, len(frame))
        self._frame = frame

    def read(self, name: str, verbatim: bool) -> pd.Series:
        import narwhals as nw

        column = self._frame.get_column(name)
        values = from_arrow(column.to_arrow())
        if column.dtype == nw.Categorical:  # unlike an Enum's, its order is an accident
            values = values.cat.reorder_categories(sorted(values.cat.categories))
        return values


def from_arrow(array: Any) -> pd.Series:
    """Integers with gaps stay integers, which keeps long identifiers apart."""
    gaps = pa.types.is_integer(array.type) and array.null_count
    return array.to_pandas(types_mapper=pd.ArrowDtype if gaps else None)


def as_source(data: Any, mentioned: str = "") -> Source:
    """``mentioned`` is text that names the columns wanted, by which a file's header is found."""
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        from manyfit.frames.files import open_file

        return open_file(data, mentioned)
    if isinstance(data, Mapping):
        single = all(np.ndim(value) == 0 for value in data.values())
        data = pd.DataFrame(dict(data), index=[0] if single else None)
    if isinstance(data, pd.DataFrame):
        return PandasSource(data)
    import narwhals as nw

    frame = nw.from_native(data, pass_through=True)
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        raise ValueError(
            "data must be a pandas or Polars data frame, a dictionary of columns or a file's "
            f"path, not {type(data).__name__}."
        )
    return NarwhalsSource(frame.collect() if isinstance(frame, nw.LazyFrame) else frame)


def as_factor(values: pd.Series) -> pd.Series:
    """A categorical with only the levels that occur: in their declared order, else sorted."""
    codes: np.ndarray
    if not isinstance(values.dtype, pd.CategoricalDtype):
        codes, levels = pd.factorize(values, sort=True)
    else:
        codes, levels = values.cat.codes.to_numpy(), values.cat.categories
        seen = np.zeros(len(levels) + 1, bool)
        seen[codes] = True
        if seen[:-1].all():
            return values
        codes, levels = np.append(np.cumsum(seen[:-1]) - 1, -1)[codes], levels[seen[:-1]]
    return pd.Series(pd.Categorical.from_codes(codes, levels, validate=False), index=values.index)


def quoted(name: str) -> str:
    """A column's name as a formula must spell it."""
    return name if name.isidentifier() else f"`{name}`"
