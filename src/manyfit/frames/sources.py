"""Named columns from any kind of data frame, checked for text that was meant as numbers."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_object_dtype, is_string_dtype

from manyfit.core.checks import nearest
from manyfit.frames.dtypes import as_dates, as_factor, narrowed

PLAIN_NUMBER = r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|[iI]nf(?:inity)?)"
# Also what people write for a number: 1,5  1 234  (3.2)  12%  $5  <0.1
_NUMBER_LIKE = "[-+−(<>$€£ ]*[.,]?[0-9][0-9.,'\u00a0\u202f ]*(?:[eE][-+]?[0-9]+)?[-)%$€£ ]*"
_ISO_DATE = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?"
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DATE_LIKE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){1,2}"
    rf"|(?:\d\d?[- ]?{MONTH}|{MONTH} \d\d?),?[- ]?\d{{4}})(?:[T ]\d\d?:\d\d.*)?"
)
_MOST_LISTED = 12


class Source:
    """A table whose columns are converted only when they are asked for."""

    remedy = "Correct it"

    def __init__(self, names: list[str], size: int) -> None:
        self.names, self.size = names, size
        self._counts = Counter(names)
        self._places = {name: j for j, name in enumerate(names)}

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
        """Text comes back as a categorical. Unless ``verbatim``, ISO dates come back as dates, and
        other text must not be mostly numbers."""
        self.require(name)
        return self._typed(name, self.read(name, verbatim), verbatim)

    def labels(self, name: str) -> pd.Series:
        """A column to group by. Date objects stay so, for the result to be joined to the data."""
        self.require(name)
        stored = self.read(name, True)
        typed = self._typed(name, stored, True)
        return stored if is_object_dtype(stored.dtype) and typed.dtype.kind in "mM" else typed

    def _typed(self, name: str, values: pd.Series, verbatim: bool) -> pd.Series:
        if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.kind != "U":
            values = from_arrow(pa.array(values))
        values = narrowed(values)
        if not is_string_dtype(values.dtype) or isinstance(values.dtype, pd.CategoricalDtype):
            return values
        try:
            values = as_factor(values)
        except TypeError as error:
            raise ValueError(
                f"Column {name!r} holds neither numbers nor labels: {error}."
            ) from None
        if verbatim or not re.search("[0-9]", "".join(map(str, values.cat.categories.tolist()))):
            return values
        text = pd.Series(values.cat.categories.astype(str), dtype="string[pyarrow]").str.strip()
        if 2 * text.str.fullmatch(_DATE_LIKE).sum() > len(text):
            return self._dates(name, text, values.cat.codes.to_numpy())
        self._refuse_numbers(name, text, values)
        return values

    def _dates(self, name: str, text: pd.Series, codes: np.ndarray) -> pd.Series:
        """Only ISO dates are read, since 03/04/2024 is in March or in April."""
        dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        readable = text.str.fullmatch(_ISO_DATE).to_numpy(bool) & dates.notna().to_numpy()
        if not readable.all():
            row = int(np.argmax((codes >= 0) & ~readable[codes]))
            raise ValueError(
                f"Column {name!r} seems to hold dates, but {self.where(row)} has "
                f"{text[codes[row]]!r}, which is not a date in the form 2024-03-31. Convert the "
                f"column, or write C({quoted(name)}) if its values are categories."
            )
        return pd.Series(as_dates(text).array.take(codes, allow_fill=True))

    def _first_word(self, name: str, words: np.ndarray) -> int:
        """The row to blame, of those that hold no plain number."""
        return int(np.argmax(words))

    def _refuse_numbers(self, name: str, text: pd.Series, values: pd.Series) -> None:
        codes = values.cat.codes.to_numpy()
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
        return self._frame.iloc[:, self._places[name]].reset_index(drop=True)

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
        return from_table(self._frame[:, [self._places[name]]].to_arrow())


def from_table(table: pa.Table) -> pd.Series:
    """The one column of an Arrow table, whose notes tell if pandas declared its levels' order."""
    coded = pa.types.is_dictionary(table.schema.types[0])
    notes = ((coded and table.schema.pandas_metadata) or {}).get("columns", [])
    stored = {note.get("field_name"): note["numpy_type"] for note in notes}
    declared = stored.get(table.column_names[0], "").startswith("int")  # a categorical's codes
    return from_arrow(table.column(0), declared)


def from_arrow(array: Any, declared: bool = False) -> pd.Series:
    """Integers with gaps stay integers, which keeps long identifiers apart."""
    if pa.types.is_dictionary(array.type) and not (declared or array.type.ordered):
        values = array.to_pandas()  # its order is an accident of which label came first
        return values.cat.reorder_categories(values.cat.categories.sort_values())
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
        data = _frame_of(data)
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


def _frame_of(columns: Mapping[Any, Any]) -> pd.DataFrame:
    indexed = [(name, c.index) for name, c in columns.items() if isinstance(c, pd.Series)]
    for name, index in indexed[1:]:
        if not index.equals(indexed[0][1]):
            raise ValueError(
                f"Column {name!r} has another index than {indexed[0][0]!r}, so their rows could be "
                "matched by label or by position. Join them in a frame, or pass .to_numpy()."
            )
    single = all(np.ndim(value) == 0 for value in columns.values())
    return pd.DataFrame(dict(columns), index=[0] if single else None)


def quoted(name: str) -> str:
    """A column's name as a formula must spell it."""
    return name if name.isidentifier() else f"`{name}`"
