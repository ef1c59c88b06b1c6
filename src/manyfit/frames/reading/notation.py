"""Numbers as people write them: decimal and thousands marks, currencies and percentages."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SAMPLE_ROWS = 1000
UNIT = r"[A-Z]{0,2}\p{Sc}|%|‰|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr|zł|Kč"
_GAP = " \u00a0\u202f\u2009'’"


def _grammar(mark: str) -> str:
    thousands = f"[{_GAP}{',' if mark == '.' else '.'}]"
    indian = r"|[1-9]\d?(,\d\d)+,\d{3}" if mark == "." else ""
    whole = rf"(\d+|[1-9]\d{{0,2}}({thousands}\d{{3}})+{indian})"
    amount = rf"({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    sign, unit = "[-+−]?", f"[{_GAP}]*({UNIT})[{_GAP}]*"
    with_unit = f"{unit}{amount}|{amount}{unit}"
    owed = rf"\(({with_unit})\)|{unit}(\({amount}\)|[-−]{amount})"  # accountants bracket losses
    return f"{sign}({amount}|{with_unit}|(?i:inf|infinity))|{owed}"


NUMBER = {mark: _grammar(mark) for mark in ".,"}


def holds(cells: Any, pattern: str, missing: bool = False) -> np.ndarray:
    """Whether each cell is the pattern and nothing else."""
    return np.array(pc.match_substring_regex(cells, f"^({pattern})$").fill_null(missing))


def contains(cells: Any, text: str) -> bool:
    return bool(pc.any(pc.match_substring(cells, text)).as_py())


def mostly_numbers(cells: Any) -> bool:
    """A quick way to rule out words and dates. Markers of missing values are short."""
    return bool(holds(cells, rf'[\s"]*({NUMBER["."]}|{NUMBER[","]}|\S{{0,4}})[\s"]*').mean() >= 0.5)


def end_to_end(columns: Iterable[Any]) -> Any:
    """Columns as one array without padding. Arrow's cost for each array adds up in a wide file."""
    chunks = pa.chunked_array([part for column in columns for part in column.chunks], pa.string())
    return pc.utf8_trim_whitespace(chunks.cast(pa.large_string()).combine_chunks())


def marks_shown(columns: Sequence[Any], rows: int | None = None) -> np.ndarray:
    """For each column, the decimal mark under which more of it is numbers, or ''."""
    cells = pc.utf8_trim(end_to_end(column[:rows] for column in columns), '"')
    points, commas = (holds(cells, NUMBER[m]).reshape(len(columns), -1).sum(1) for m in ".,")
    filled = holds(cells, r".*\d.*").reshape(len(columns), -1).sum(1)
    numeric = 2 * np.maximum(points, commas) > filled
    return np.select([numeric & (points > commas), numeric & (commas > points)], [".", ","], "")


def cast(cells: Any) -> Any:
    """Plain numbers as floats, or else None."""
    try:
        pc.cast(cells[:SAMPLE_ROWS], pa.float64())  # Arrow is slow to fail on a whole column
        return pc.cast(cells, pa.float64())
    except pa.ArrowInvalid:
        return None


def plain_numbers(cells: Any, mark: str) -> Any:
    """The cells as floats, or None unless they are bare digits with this decimal mark."""
    if mark == ",":
        return None if contains(cells, ".") else cast(pc.replace_substring(cells, ",", "."))
    return cast(cells)


def formatted_numbers(cells: Any, mark: str) -> Any:
    """The cells as floats, in the units shown, or None if some cell is no number."""
    if not all(holds(c, NUMBER[mark], missing=True).all() for c in (cells[:SAMPLE_ROWS], cells)):
        return None
    noise = f"{UNIT}|[{_GAP}){',' if mark == '.' else '.'}]"
    digits = pc.replace_substring_regex(cells, noise, "")
    return plain_numbers(pc.replace_substring_regex(digits, "[(−]", "-"), mark)


def clashing_units(cells: Any) -> list[int]:
    """Two rows in different units, if there are any. A currency is often written only once."""
    units = pc.struct_field(pc.extract_regex(cells, f"(?P<unit>{UNIT})"), "unit")
    if contains(units, "%") or contains(units, "‰"):
        units = pc.if_else(holds(cells, ".*[1-9].*"), units.fill_null(""), units)
    distinct = units.unique().drop_null()
    return [pc.index(units, unit).as_py() for unit in distinct[:2]] if len(distinct) > 1 else []
