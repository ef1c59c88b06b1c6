"""A table as text, CSV, Markdown, LaTeX or HTML. Users' text stays text in all of them."""

import csv
import html
import io
import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

from manyfit.core.checks import choose
from manyfit.core.text import printable, spelt_out
from manyfit.report.latex import FALLBACK, latex_text

WIDTH = 100  # of text, in characters
# In points, from LaTeX's article class: the text block, and a table's caption, header and rules.
_LINE, _PAGE, _AROUND_TABLE = 345, 550, 85
_STRETCH = 1.15  # of the rows, or an underline would touch the one below
_MOST_EMS = 12  # of a column of text, in a table that is otherwise too wide
_MOST_HEADING = 75  # characters, beyond which a heading over rows is wrapped


class _Type(NamedTuple):
    """A size of type in LaTeX, and in points its em, its line and the gap between columns."""

    command: str
    em: float
    line: float
    gap: float


_TYPES = (
    _Type("", 10, 12, 12),
    _Type(r"\small", 9.25, 11, 8),
    _Type(r"\footnotesize", 8.5, 9.5, 6),
    _Type(r"\scriptsize", 8, 8, 5),
)


@dataclass(frozen=True)
class Number:
    """A figure formatted by the caller. CSV gets ``value``, if there is one, in full precision."""

    text: str
    value: float | None = None
    mark: Literal["best", "tie"] | None = None


@dataclass(frozen=True)
class Table:
    """An entry is a string, a number, a ``Number``, or None for a blank.

    A column that holds any number is set flush right. ``breaks`` lists the rows that start a new
    group, and may map them to headings for text and LaTeX. CSV has only the header and the rows.
    """

    header: Sequence[str | tuple[str, str]]  # text and LaTeX set a pair on two lines
    rows: Sequence[Sequence[Any]]
    title: str = ""
    notes: Sequence[str] = ()
    breaks: Collection[int] = ()

    def render(self, format: str = "text") -> str:
        """The table, ending in a newline."""
        joined = [" ".join(filter(None, h)) if isinstance(h, tuple) else h for h in self.header]
        table = self if format in ("text", "latex") else replace(self, header=joined)
        return choose("format", format, FORMATS)(table)

    def fits(self, format: str) -> bool:
        """Whether it is narrow enough for a terminal or a page. Other formats can scroll."""
        if format == "text":
            return max(map(_width, self.render().splitlines())) <= WIDTH
        return format != "latex" or _latex_type(self) is not None

    def __str__(self) -> str:
        return self.render().rstrip("\n")

    def _repr_html_(self) -> str:
        return self.render("html")


def figure(value: Any, digits: int = 4) -> str:
    """A number to ``digits`` significant digits, without an exponent unless it is extreme."""
    if type(value) is not float and isinstance(value, Integral):
        return str(value)
    if math.isnan(value):
        return ""
    if value == 0 or math.isinf(value):
        return f"{value + 0:g}"
    power = int(f"{value:.{digits - 1}e}".partition("e")[2])
    if not -5 < power < 7:
        return f"{value:.{digits - 1}e}"
    return f"{value:.{max(digits - 1 - power, 0)}f}"


def csv_text(text: str) -> str:
    """Keep the text on one line, and keep a spreadsheet from running it as a formula."""
    text = spelt_out(text)
    risky = text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if risky and not re.fullmatch(r"[+-]\d*\.?\d+([eE][+-]?\d+)?", text) else text


def markdown_text(text: str) -> str:
    # An underscore inside a word is not markup, and names are full of them.
    return re.sub(r"[\\`*\[\]<>|~$&#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def _is_number(entry: Any) -> bool:
    # The abstract class is slow to test for, and a table by group has millions of entries.
    return type(entry) is float or (
        not isinstance(entry, str | bool) and isinstance(entry, Number | Real)
    )


def _flush_right(table: Table) -> list[bool]:
    return [any(_is_number(row[j]) for row in table.rows) for j in range(len(table.header))]


def _cells(table: Table, escape: Callable[[str], str], best: str, tie: str) -> list[list[str]]:
    """The header, then the rows, as escaped text. ``best`` and ``tie`` are format strings."""

    def show(entry: Any) -> str:
        if isinstance(entry, Number):
            return {"best": best, "tie": tie, None: "{}"}[entry.mark].format(escape(entry.text))
        return "" if entry is None else figure(entry) if _is_number(entry) else escape(str(entry))

    return [[show(entry) for entry in row] for row in (table.header, *table.rows)]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        1 + (unicodedata.east_asian_width(c) in "WF")
        for c in text
        if not (unicodedata.combining(c) or unicodedata.category(c) == "Cf")
    )


def _padded(table: Table, cells: list[list[str]]) -> list[list[str]]:
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    right = _flush_right(table)

    def pad(j: int, text: str) -> str:
        gap = " " * (widths[j] - _width(text))
        return gap + text if right[j] else text + gap

    return [[pad(j, text) for j, text in enumerate(row)] for row in cells]


def _two_headers(
    table: Table, escape: Callable[[str], str], best: str, tie: str
) -> list[list[str]]:
    """The same, after a further line of the header, which may be blank."""
    upper, lower = zip(*(h if isinstance(h, tuple) else ("", h) for h in table.header), strict=True)
    return [[*map(escape, upper)], *_cells(replace(table, header=lower), escape, best, tie)]


def _text(table: Table) -> str:
    cells = _two_headers(table, printable, "*{}", "~{}")
    above, header, *rows = map("  ".join, _padded(table, cells))
    lines = textwrap.wrap(printable(table.title), WIDTH) + [above] * any(cells[0])
    lines += [header, "-" * _width(header)]
    for i, row in enumerate(rows):
        lines += [""] if i and i in table.breaks else []
        if isinstance(table.breaks, Mapping) and i in table.breaks:
            lines += textwrap.wrap(printable(table.breaks[i]), WIDTH)
        lines.append(row)
    if table.notes:
        lines += ["", *(line for n in table.notes for line in textwrap.wrap(printable(n), WIDTH))]
    return "".join(line.rstrip() + "\n" for line in lines)


def _csv(table: Table) -> str:
    def show(entry: Any) -> Any:
        if isinstance(entry, Number):
            entry = entry.text if entry.value is None else entry.value
        if not _is_number(entry):
            return "" if entry is None else csv_text(str(entry))
        return entry if isinstance(entry, Integral) else "" if entry != entry else float(entry)

    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(
        map(show, row) for row in (table.header, *table.rows)
    )
    return out.getvalue()


def _markdown(table: Table) -> str:
    header, *rows = _padded(table, _cells(table, markdown_text, "**{}**", "*{}*"))
    rule = [
        "-" * max(_width(name) - 1, 2) + (":" if right else "-")
        for name, right in zip(header, _flush_right(table), strict=True)
    ]
    body = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    parts = [markdown_text(table.title), body, *map(markdown_text, table.notes)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _ems(table: Table) -> list[float]:
    """Roughly how wide each column is set."""

    def ems(text: str) -> float:
        narrow, wide = sum(map(text.count, " .,():;'ijltf")), sum(map(str.isupper, text))
        return 0.51 * _width(text) - 0.18 * narrow + 0.25 * (wide + sum(map(text.count, "-%mw")))

    def set_as(text: str) -> str:
        return "".join(c if "mfUnicode" not in latex_text(c) else "U+0000 " for c in text)

    # Bold is wider, by about one character in an entry.
    columns = zip(*_two_headers(table, printable, "{}0", "{}"), strict=True)
    return [max(ems(t if t.isascii() else set_as(t)) for t in column) for column in columns]


def _latex_type(table: Table) -> _Type | None:
    """The largest at which the table fits a line."""
    ems = _ems(table)
    return next((t for t in _TYPES if sum(ems) * t.em + t.gap * len(ems) <= _LINE), None)


def _pages(table: Table, line: float) -> list[range]:
    """A float cannot run over a page, so a long table is cut, between groups where it can be."""
    notes = sum(3 + 9.5 * math.ceil(len(note) / 80) for note in table.notes)
    most = max(_PAGE - _AROUND_TABLE - notes, _PAGE / 3) / line
    firsts, lines, group = [0], 0.0, 0
    for i in range(len(table.rows)):
        if i in table.breaks:
            group, lines = i, lines + 5 / line + isinstance(table.breaks, Mapping)
        if (lines := lines + 1) > most:
            firsts.append(group if group > firsts[-1] else i)
            lines = i - firsts[-1] + 2
    return list(map(range, firsts, [*firsts[1:], len(table.rows)]))


def _latex(table: Table) -> str:
    """Needs the booktabs package, and no other."""

    def line(row: list[str]) -> str:
        return " & ".join(re.sub(r"(^|[{(])-(?=\d)", r"\1$-$", text) for text in row) + r" \\"

    def tabular(page: range) -> list[str]:
        lines = [rf"\begin{{tabular}}{{{''.join(columns)}}}", r"\toprule", *headers, r"\midrule"]
        for i in page:
            lines += [r"\addlinespace"] * (i in table.breaks and i > page.start)
            if isinstance(table.breaks, Mapping) and table.breaks.get(i):
                heading = latex_text(table.breaks[i])
                form = "l" if len(table.breaks[i]) <= _MOST_HEADING else r"p{0.9\linewidth}"
                lines.append(rf"\multicolumn{{{len(columns)}}}{{{form}}}{{\emph{{{heading}}}}} \\")
            lines.append(line(rows[i]))
        return [*lines, r"\bottomrule", r"\end{tabular}"]

    def floating(page: range) -> list[str]:
        title = latex_text(table.title) + (" (continued)" if page.start else "")
        lines = [r"\begin{table}", r"\centering"]
        if table.title:
            lines += [r"\addtocounter{table}{-1}"] * bool(page.start)
            lines += [rf"\caption{{{title}}}", r"\smallskip"]
        if size.command:
            lines.append(rf"{size.command}\setlength{{\tabcolsep}}{{{size.gap / 2:g}pt}}")
        lines += [rf"\renewcommand{{\arraystretch}}{{{_STRETCH}}}", *tabular(page)]
        for note in table.notes if page.stop == len(rows) else ():
            lines.append(rf"\par\smallskip{{\footnotesize\raggedright {latex_text(note)}\par}}")
        return [*lines, r"\end{table}"]

    above, header, *rows = _two_headers(table, latex_text, r"\textbf{{{}}}", r"\underline{{{}}}")
    headers = [line(above), line(header)] if any(above) else [line(header)]
    columns = ["r" if right else "l" for right in _flush_right(table)]
    size = (fitting := _latex_type(table)) or _TYPES[-1]
    for j, ems in enumerate(() if fitting else _ems(table)):
        columns[j] = f"p{{{_MOST_EMS}em}}" if columns[j] == "l" and ems > _MOST_EMS else columns[j]
    if table.title or table.notes:
        # LaTeX holds only so many floats before it must place them.
        body = "\n\\clearpage\n".join(
            "\n".join(floating(page)) for page in _pages(table, _STRETCH * size.line)
        )
    else:
        body = "\n".join(tabular(range(len(rows))))
    return f"{FALLBACK}\n" * (r"\mfUnicode" in body) + body + "\n"


def _html(table: Table) -> str:
    def escape(text: str) -> str:
        # Notebooks hand what lies between two dollar signs to MathJax, unless a tag parts them.
        return html.escape(printable(text)).replace("$", "<span>$</span>")

    def line(tag: str, row: list[str]) -> str:
        cells = (
            f'<{tag} style="text-align: {"right" if right else "left"}">{text}</{tag}>'
            for text, right in zip(row, flush_right, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    flush_right = _flush_right(table)
    header, *rows = _cells(table, escape, "<b>{}</b>", "<u>{}</u>")
    lines = ["<table>", *([f"<caption>{escape(table.title)}</caption>"] if table.title else [])]
    lines += [f"<thead>{line('th', header)}</thead>", "<tbody>", *(line("td", r) for r in rows)]
    lines += ["</tbody>", "</table>", *(f"<p>{escape(note)}</p>" for note in table.notes)]
    return "\n".join(lines) + "\n"


FORMATS: dict[str, Callable[[Table], str]] = {
    "text": _text,
    "csv": _csv,
    "markdown": _markdown,
    "latex": _latex,
    "html": _html,
}
