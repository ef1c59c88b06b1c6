"""Delimited text: its separator, its header and its rows."""

import contextlib
import csv
import io
import itertools
import statistics
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from manyfit.frames.reading.cells import CellTable
from manyfit.frames.reading.header import HEADER_ROWS, likeness
from manyfit.frames.reading.notation import end_to_end, holds
from manyfit.frames.reading.unpacking import read_text

_SEPARATORS = ",;\t| "  # a space stands for any run of spaces and tabs
_HEADER_BYTES = 2**18
_MOST_COLUMNS = 250_000  # Arrow takes about 10 kB for each
_BLOCK = 2**22  # bytes that Arrow parses at a time
_BLOCK_PER_COLUMN = 2**10  # a block must hold whole rows, and pays for each column


class TextFile(CellTable):
    def __init__(
        self, path: Path, mentioned: str, encoding: str, decimal: str | None, as_is: bool
    ) -> None:
        self._path, self._bytes = path, read_text(path, encoding)
        self._skipped, self._separator, header = self._find_header(mentioned)
        if self._separator == " ":
            lines = io.BytesIO(self._bytes)
            self._bytes = b"".join(b" ".join(line.split()) + b"\n" for line in lines)
        header, table = self._parse(header)
        self.size = table.num_rows
        if self.size and "\n" in table[-1][-1].as_py() and self._bytes.count(b'"') % 2:
            raise ValueError(f"A quote on {self.where(self.size - 1)} of {path} is never closed.")
        # Semicolons are the habit where commas are decimal marks, so there 1.234 is in doubt.
        usual = None if self._separator == ";" else "."
        commas = (b'"' if self._separator == "," else b",") in self._bytes  # in any cell
        decimal = decimal or (None if commas else usual)
        super().__init__(path, header, table, mentioned, decimal, usual, as_is)

    def _lines(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self._bytes), "utf-8")

    def _find_header(self, mentioned: str) -> tuple[int, str, list[str]]:
        """The line and separator that give the most wanted names, and then the most words."""
        lines = self._lines().readlines(_HEADER_BYTES)[: 2 * HEADER_ROWS]
        if any(line.count(mark) > _MOST_COLUMNS for line in lines for mark in _SEPARATORS[:-1]):
            raise ValueError(f"{self._path} has more than {_MOST_COLUMNS:,} columns.")
        candidates = []
        for separator in _SEPARATORS:
            spaced = separator == " "
            split = (" ".join(line.split()) for line in lines) if spaced else lines
            reader = csv.reader(split, delimiter=separator, skipinitialspace=True)
            rows: list[tuple[int, list[str]]] = []
            with contextlib.suppress(csv.Error):  # under the wrong separator, a field too long
                rows.extend((reader.line_num, fields) for fields in reader if fields)
            # Every title has spaces, so they separate only in a line that fits the rest.
            width = statistics.mode([len(fields) for _, fields in reversed(rows)] or [0])
            for line, fields in rows:
                wanted, words = likeness(fields, mentioned)
                fits = not spaced or (len(fields) > 1 and width - len(fields) in (0, 1))
                if words and fits and line <= HEADER_ROWS:
                    tabular = len(fields) > 1 and (not spaced or wanted > 0)
                    score = (wanted, tabular, not spaced, words, -line)
                    candidates.append((score, (line, separator, fields)))
        if not candidates:
            fault = "has no line of column names" if self._bytes.strip() else "is empty"
            raise ValueError(f"{self._path} {fault}.")
        return max(candidates, key=lambda candidate: candidate[0])[1]

    def _parse(self, header: list[str]) -> tuple[list[str], pa.Table]:
        """The names and the cells. Each row may have one field more than the header."""
        start = sum(len(line.encode()) for line in itertools.islice(self._lines(), self._skipped))
        first = set()
        with contextlib.suppress(ValueError):  # a cell too long for the csv module, not for Arrow
            first = {len(fields) for _, fields in itertools.islice(self._records(HEADER_ROWS), 2)}
        width, fault = len(header) + (first == {len(header) + 1}), ""
        try:
            table = self._table(start, width) if start < len(self._bytes) else None
            if not table:
                raise ValueError(f"{self._path} has column names but no rows.")
            if width == len(header) or (header := self._widened(header, table, start)):
                return header, table
            width -= 1
        except pa.ArrowInvalid as error:
            fault = str(error)
        for line, fields in self._records():
            if len(fields) != width:
                raise ValueError(
                    f"Line {line} of {self._path} has {len(fields)} field(s), but the table that "
                    f"starts on line {self._skipped} has {width}. Remove notes from it, name each "
                    f"column, and put quotes round any value that contains {self._separator!r}."
                )
        raise ValueError(f"{self._path} cannot be read: {fault}")

    def _widened(self, header: list[str], table: pa.Table, start: int) -> list[str]:
        """The names if the spare field is R's row names or is empty. A decimal comma is neither."""
        first, quoted = table[0], self._bytes.startswith(b'"', start)
        counted = first[0].as_py() in ("0", "1") and first.equals(
            pa.chunked_array([np.arange(len(first)) + int(first[0].as_py())]).cast(pa.string())
        )
        distinct = len(first.unique()) == len(first)
        if header[-1].strip() and not (quoted and counted) and holds(table[-1], r"\s*").all():
            if distinct and (quoted or holds(first, r"\d+|.*\pL.*").all()):
                raise ValueError(
                    f"Each row of {self._path} has one field more than the header, so the first "
                    f"could be a row name or the column {header[0].strip()!r}. Put "
                    f"{self._separator!r} at the start of line {self._skipped} if it is a row "
                    "name, and at the end of that line if not."
                )
            return [*header, ""]
        unquoted = self._separator != "," and (counted or holds(first, r".*\pL.*").all())
        return ["", *header] if (quoted or unquoted) and distinct else []

    def _table(self, start: int, width: int) -> pa.Table:
        """The rows that are not blank, as text."""
        names = [str(j) for j in range(width)]

        def misshapen(row: Any) -> str:
            return "error" if row.text.replace(self._separator, "").strip() else "skip"

        block = max(_BLOCK, min(width * _BLOCK_PER_COLUMN, 2**30))
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(self._bytes).slice(start)),
            pyarrow.csv.ReadOptions(column_names=names, block_size=block),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator, newlines_in_values=True, invalid_row_handler=misshapen
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        blank = np.array(pc.equal(pc.utf8_trim_whitespace(table[0]), ""))
        if not blank.any():
            return table
        cells = end_to_end(table.filter(blank).columns)
        blank[blank] = np.array(pc.equal(cells, "")).reshape(width, -1).all(0)
        return table.filter(~blank) if blank.any() else table

    def _records(self, most: int | None = None) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not blank, with the line it starts on. Too slow for a whole file."""
        lines = itertools.islice(self._lines(), self._skipped, most and self._skipped + most)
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
