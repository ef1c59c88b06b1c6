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
from typing import Any, Literal

from manyfit.core.checks import choose
from manyfit.core.text import printable, spelt_out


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
    group, and may map them to headings, which text shows. CSV has only the header and the rows.
    """

    header: Sequence[str | tuple[str, str]]  # text sets a pair on two lines
    rows: Sequence[Sequence[Any]]
    title: str = ""
    notes: Sequence[str] = ()
    breaks: Collection[int] = ()

    def render(self, format: str = "text") -> str:
        """The table, ending in a newline."""
        joined = [" ".join(filter(None, h)) if isinstance(h, tuple) else h for h in self.header]
        table = self if format == "text" else replace(self, header=joined)
        return choose("format", format, FORMATS)(table)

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


_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, these two would be read as its options
    "*": "{*}",
    "²": r"\textsuperscript{2}",
    "±": r"$\pm$",
    "−": "$-$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "∞": r"$\infty$",
}


def _latex_character(c: str) -> str:
    if c in _LATEX:
        return _LATEX[c]
    if "α" <= c <= "ω" and c not in "ος":
        return f"$\\{unicodedata.name(c).split()[-1].lower().replace('lamda', 'lambda')}$"
    return c


def latex_text(text: str) -> str:
    return "".join(map(_latex_character, printable(text)))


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


def _text(table: Table) -> str:
    upper, lower = zip(*(h if isinstance(h, tuple) else ("", h) for h in table.header), strict=True)
    cells = _cells(replace(table, header=lower), printable, "*{}", "~{}")
    above, header, *rows = map("  ".join, _padded(table, [[*map(printable, upper)], *cells]))
    lines = textwrap.wrap(printable(table.title), 100) + [above] * any(upper)
    lines += [header, "-" * _width(header)]
    for i, row in enumerate(rows):
        lines += [""] if i and i in table.breaks else []
        if isinstance(table.breaks, Mapping) and i in table.breaks:
            lines += textwrap.wrap(printable(table.breaks[i]), 100)
        lines.append(row)
    if table.notes:
        lines += ["", *(line for n in table.notes for line in textwrap.wrap(printable(n), 100))]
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


def _latex(table: Table) -> str:
    """Needs the booktabs package."""

    def line(row: list[str]) -> str:
        return " & ".join(re.sub(r"(^|[{(])-(?=\d)", r"\1$-$", text) for text in row) + r" \\"

    header, *rows = _cells(table, latex_text, r"\textbf{{{}}}", r"\underline{{{}}}")
    columns = "".join("r" if right else "l" for right in _flush_right(table))
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(header), r"\midrule"]
    for i, row in enumerate(rows):
        lines += [r"\addlinespace", line(row)] if i and i in table.breaks else [line(row)]
    lines += [r"\bottomrule", r"\end{tabular}"]
    if table.title or table.notes:
        caption = [rf"\caption{{{latex_text(table.title)}}}"] if table.title else []
        notes = [rf"\par\smallskip{{\footnotesize {latex_text(note)}}}" for note in table.notes]
        lines = [r"\begin{table}", r"\centering", *caption, *lines, *notes, r"\end{table}"]
    return "\n".join(lines) + "\n"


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
