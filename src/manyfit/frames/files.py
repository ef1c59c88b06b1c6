"""CSV, TSV and Parquet files, as people save them. What is ambiguous is refused, not guessed."""

import contextlib
import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from manyfit.core.checks import check_choice
from manyfit.frames.sources import PLAIN_NUMBER, Source, from_arrow

_SEPARATORS = ",;\t|"
_HEADER_LINES = 100  # the header must be among a file's first lines
_HEADER_BYTES = 2**18
_SAMPLE_ROWS = 1000
_MISSING_TEXT = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL"]
_MISSING_NUMBER = [*_MISSING_TEXT, "na", "NAN", "null", "None", "<NA>", "."]
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|mean|average)\W*", re.IGNORECASE)
_UNSEEN = "[\x00-\x1f\u200b\ufeff]|[.]0*$"  # what a reader overlooks in a label
_AS_IS = "Give --as-is to read the file as it stands."


def open_file(
    path: Any,
    mentioned: str,
    *,
    decimal: str | None = None,
    encoding: str = "utf-8",
    as_is: bool = False,
) -> Source:
    """``mentioned`` is text that names the columns wanted, such as a formula."""
    path = Path(path)
    if decimal is not None:
        check_choice("decimal mark", decimal, [".", ","])
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return ParquetFile(path, mentioned)
        text = path.read_text(encoding).removeprefix("\ufeff")
    except pa.ArrowException as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None
    except LookupError:
        raise ValueError(f"Unknown encoding {encoding!r}.") from None
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding} text. Save it as CSV in UTF-8, or name its encoding, as in "
            "--encoding cp1252 or --encoding utf-16. A Parquet file's name must end in .parquet."
        ) from None
    return TextFile(path, text, mentioned, decimal, as_is)


def _spellings(name: str, mentioned: str) -> list[str]:
    """How the text spells this column's name, in any letter case, wherever it does."""
    if not any(map(str.isalpha, name)) or name.lower() not in mentioned.lower():
        return []
    return re.findall(rf"(?<![\w.]){re.escape(name)}(?![\w(]|\.\w+\()", mentioned, re.IGNORECASE)


def _respelt(header: list[str], mentioned: str) -> list[str]:
    """Give each column the letter case it is asked for by, unless that could mean another."""
    names = [unicodedata.normalize("NFC", name.strip()) for name in header]
    folded = [name.casefold() for name in names]
    for j, name in enumerate(names):
        found = _spellings(name, mentioned)
        if found and name not in found and folded.count(folded[j]) == 1:
            names[j] = found[0]
    return names


class ParquetFile(Source):
    def __init__(self, path: Path, mentioned: str) -> None:
        import pyarrow.parquet

        self._file = pyarrow.parquet.ParquetFile(path)
        schema = self._file.schema_arrow
        self._stored = [name for name in schema.names if not name.startswith("__index_level_")]
        super().__init__(_respelt(self._stored, mentioned), self._file.metadata.num_rows)

    def read(self, name: str, verbatim: bool) -> pd.Series:
        return from_arrow(self._file.read([self._stored[self.names.index(name)]]).column(0))


class TextFile(Source):
    remedy = "Correct it (for other number formats see --decimal)"

    def __init__(
        self, path: Path, text: str, mentioned: str, decimal: str | None, as_is: bool
    ) -> None:
        self._path, self._decimal, self._as_is = path, decimal, as_is
        self._bytes = text.encode()
        self._skipped, self._separator, header = self._find_header(mentioned)
        names = _respelt(header, mentioned)
        cells = [pc.utf8_trim_whitespace(column) for column in self._parse(len(header)).columns]
        filled = np.zeros(len(cells[0]), bool)
        for column in cells:
            if not filled.all():
                filled |= pc.not_equal(column, "").to_numpy()
        self._cells = cells if filled.all() else [column.filter(filled) for column in cells]
        self._numbers: dict[str, Any] = {}
        super().__init__(names, int(filled.sum()))
        if self.size and "\n" in self._cells[-1][-1].as_py() and text.count('"') % 2:
            raise ValueError(f"A quote on {self.where(self.size - 1)} of {path} is never closed.")
        if not as_is and self.size > 2:
            self._refuse_totals([name for name in names if _spellings(name, mentioned)])

    def _lines(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self._bytes), "utf-8")

    def _find_header(self, mentioned: str) -> tuple[int, str, list[str]]:
        """The line and separator that give the most wanted names, and then the most words."""
        lines = self._lines().readlines(_HEADER_BYTES)[:_HEADER_LINES]
        best, found = (0, 1, -len(lines) - 1), None
        for separator in _SEPARATORS:
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            with contextlib.suppress(csv.Error):  # under the wrong separator, a field too long
                for fields in reader:
                    names = {unicodedata.normalize("NFC", field.strip()) for field in fields}
                    wanted = {name for name in names if _spellings(name, mentioned)}
                    words = wanted | {name for name in names if name[:1].isalpha()}
                    if (score := (len(wanted), len(words), -reader.line_num)) > best:
                        best, found = score, (reader.line_num, separator, fields)
        if found is None:
            fault = "has no line of column names" if self._bytes.strip() else "is empty"
            raise ValueError(f"{self._path} {fault}.")
        return found

    def _parse(self, width: int) -> pa.Table:
        names = [str(j) for j in range(width)]
        start = sum(len(line.encode()) for line in itertools.islice(self._lines(), self._skipped))
        if start >= len(self._bytes):
            raise ValueError(f"{self._path} has column names but no rows.")

        def misshapen(row: Any) -> str:
            return "error" if row.text.replace(self._separator, "").strip() else "skip"

        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(self._bytes).slice(start)),
                pyarrow.csv.ReadOptions(column_names=names, block_size=2**22),
                pyarrow.csv.ParseOptions(
                    delimiter=self._separator,
                    newlines_in_values=True,
                    invalid_row_handler=misshapen,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid as error:
            for line, fields in self._records():
                if len(fields) != width:
                    raise ValueError(
                        f"Line {line} of {self._path} has {len(fields)} field(s), but the header "
                        f"on line {self._skipped} has {width}. Remove notes from the table, and "
                        f"put quotes round any value that contains {self._separator!r}."
                    ) from None
            raise ValueError(f"{self._path} cannot be read: {error}") from None

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not blank, with the line it starts on. Only messages need this."""
        lines = itertools.islice(self._lines(), self._skipped, None)
        reader, line = csv.reader(lines, delimiter=self._separator), 1
        try:
            for fields in reader:
                if any(map(str.strip, fields)):
                    yield self._skipped + line, fields
                line = reader.line_num + 1
        except csv.Error:
            line += self._skipped
            raise ValueError(f"A quote on line {line} of {self._path} is never closed.") from None

    @cached_property
    def _line_numbers(self) -> Any:
        if self._bytes.rstrip().count(b"\n") + 1 == self._skipped + self.size:
            return range(self._skipped + 1, self._skipped + 1 + self.size)
        return np.fromiter((line for line, _ in self._records()), np.int64)

    def where(self, row: int) -> str:
        return f"line {self._line_numbers[row]}"

    def _text(self, name: str, missing: list[str]) -> Any:
        cells = self._cells[self.names.index(name)]
        if pc.any(pc.starts_with(cells, '"')).as_py():  # quoted after a space, so not as CSV is
            cells = pc.replace_substring_regex(cells, '^"(.*)"$', r"\1")
        absent = pc.is_in(cells, pa.array(missing))
        return pc.if_else(absent, None, cells) if pc.any(absent).as_py() else cells

    @cached_property
    def _marks_shown(self) -> set[str]:
        """The decimal marks that the first rows prove, in any column."""
        sample = pa.chunked_array([c for cells in self._cells for c in cells[:_SAMPLE_ROWS].chunks])
        return {mark for mark in ".," if _proves(sample, mark)}

    def _mark(self, name: str, cells: Any) -> str:
        """A column's decimal mark, from its own cells or else from the other columns."""
        if self._decimal:
            return self._decimal
        commas, points = (pc.sum(pc.match_substring(cells, mark)).as_py() or 0 for mark in ",.")
        mark = "," if commas > points else "."
        if mark == "." and (not points or self._separator == ","):
            return mark
        # Only where decimal commas are at home can 1.234 be doubted.
        usual = mark == "." and self._separator != ";" and "," not in self._marks_shown
        if usual or self._marks_shown == {mark} or _proves(cells, mark):
            return mark
        if (doubtful := _matches(cells, rf"[+-]?\d{{1,3}}[{mark}]\d{{3}}")).any():
            row = int(np.argmax(doubtful))
            raise ValueError(
                f"Column {name!r} has {cells[row].as_py()!r} on {self.where(row)}, where the "
                "mark could set off decimals or thousands. Give --decimal . or --decimal ,"
            )
        return "."

    def _plain(self, name: str) -> Any:
        """The cells, with any numbers among them written with a point and no thousands marks."""
        cells = self._text(name, _MISSING_NUMBER)
        mark = self._mark(name, cells)
        if self._decimal:
            gap = f"[{',' if mark == '.' else '.'}' \u00a0\u202f]"
            grouped = _matches(cells, rf"[+-]?[1-9]\d{{0,2}}({gap}\d{{3}})+([{mark}]\d*)?")
            cells = pc.if_else(grouped, pc.replace_substring_regex(cells, gap, ""), cells)
        if mark == ",":
            # A point is now no decimal mark, and must not be taken for one.
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "·"), ",", ".")
        return cells

    def _as_numbers(self, name: str) -> Any:
        """The column as numbers, or None if some cell is not one."""
        if name not in self._numbers:
            cells, numbers = self._cells[self.names.index(name)], None
            if self._separator == "," and not self._decimal:
                numbers = _cast(cells)  # the usual case, where there is nothing to judge
            # Words are common too, and one is enough to rule the column out.
            first = cells[:1].to_pylist()
            if numbers is None and not any(map(_is_word, first)):
                numbers = _cast(self._plain(name))
            self._numbers[name] = numbers
        return self._numbers[name]

    def read(self, name: str, verbatim: bool) -> pd.Series:
        if not verbatim and (numbers := self._as_numbers(name)) is not None:
            return from_arrow(numbers)
        encoded = self._text(name, [""] if self._as_is else _MISSING_TEXT).dictionary_encode()
        values = encoded.to_pandas()
        spelt = pd.Series(values.cat.categories, dtype="string[pyarrow]")
        labels = self._labels(name, spelt, verbatim)
        codes = values.cat.codes.to_numpy()
        if labels.dtype.kind not in "bif" and not self._as_is:
            self._refuse_lookalikes(name, labels, codes)
        if labels.dtype.kind in "bf" or not verbatim:
            return pd.Series(labels.array.take(codes, allow_fill=True))
        places, levels = pd.factorize(labels, sort=True)
        return pd.Series(pd.Categorical.from_codes(np.append(places, -1)[codes], levels))

    def _labels(self, name: str, spelt: pd.Series, verbatim: bool) -> pd.Series:
        """Distinct texts as what they stand for. Identifiers such as 007 stay text."""
        if len(spelt) and spelt.str.lower().isin(["true", "false"]).all():
            return spelt.str.lower() == "true"
        if verbatim and spelt.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all():
            return spelt.astype("int64[pyarrow]").astype(np.int64)
        if verbatim and not spelt.str.match(r"0[0-9]|[0-9]{16}").any():
            numbers = self._as_numbers(name)
            # Both lists are in order of first appearance, so if they are as long they correspond.
            if numbers is not None and len(distinct := numbers.unique().drop_null()) == len(spelt):
                labels = from_arrow(distinct)
                whole = (labels % 1 == 0).all() and labels.abs().max() < 2**53
                return labels.astype(np.int64) if whole else labels
        return spelt.str.normalize("NFC")

    def _first_word(self, name: str, words: np.ndarray) -> int:
        # What is a number depends on this file's decimal mark.
        return int(np.argmin(_matches(self._plain(name), PLAIN_NUMBER, missing=True)))

    def _refuse_lookalikes(self, name: str, labels: pd.Series, codes: np.ndarray) -> None:
        """North and north, or 1 and 1.0, may be one label mistyped or two labels."""
        labels = labels.drop_duplicates()
        folded = labels.str.normalize("NFKC").str.lower().str.replace(_UNSEEN, "", regex=True)
        if (repeated := folded.duplicated()).any():
            twins = labels[folded == folded[repeated].iloc[0]][:2]
            places = [
                f"{text!r} on {self.where(int(np.argmax(codes == i)))}" for i, text in twins.items()
            ]
            raise ValueError(
                f"Column {name!r} has {' and '.join(places)}. Spell them alike if they are one "
                f"label. {_AS_IS}"
            )

    def _refuse_totals(self, wanted: list[str]) -> None:
        """A row of totals would be fitted as one more observation, and a wild one."""
        named = any(
            _TOTAL.fullmatch(cells[-1].as_py()) and pc.sum(pc.equal(cells, cells[-1])).as_py() == 1
            for cells in self._cells
        )
        sums = []
        for numbers in (self._as_numbers(name) for name in wanted):
            if numbers is not None and (last := numbers[-1].as_py()):
                rest = numbers[:-1].to_numpy()
                several = np.count_nonzero(np.nan_to_num(rest)) > 2
                sums.append(several and abs(np.nansum(rest) - last) <= 1e-6 * abs(last))
        if named or sum(sums) > 1 or (sums and all(sums)):
            raise ValueError(
                f"The last row of {self._path}, on {self.where(self.size - 1)}, seems to hold "
                f"totals or averages. Delete it if it does. {_AS_IS}"
            )


def _cast(cells: Any) -> Any:
    try:
        return pc.cast(cells, pa.float64())
    except pa.ArrowInvalid:
        return None


def _is_word(cell: str) -> bool:
    return cell.isalpha() and cell not in _MISSING_NUMBER and not re.fullmatch(PLAIN_NUMBER, cell)


def _proves(cells: Any, mark: str) -> bool:
    """Whether some number has the mark where no mark for thousands could be."""
    m = f"[{mark}]"
    forms = rf"\d*{m}(\d\d?|\d{{4,}}|\d+[eE][+-]?\d+)|(0?|\d{{4,}}){m}\d+"
    return bool(_matches(cells, f"[+-]?({forms})").any())


def _matches(cells: Any, pattern: str, missing: bool = False) -> np.ndarray:
    return pc.match_substring_regex(cells, f"^({pattern})$").fill_null(missing).to_numpy()
