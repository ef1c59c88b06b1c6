import csv
import io

import numpy as np
import pytest

from manyfit.report.tables import Number, Table, figure

AWKWARD = Table(
    ["name", "value"],
    [
        ["=SUM(A1)", -1 / 3],
        ["a_b & 5% <i>$x$</i> | \\input", Number("1.50", 1.5, "best")],
        ["\x1b[31mred\nline", np.nan],
    ],
    title="50% of {cases}",
)


def test_csv_keeps_every_digit_and_runs_no_formula():
    rows = list(csv.reader(io.StringIO(AWKWARD.render("csv"))))
    assert rows[1] == ["'=SUM(A1)", repr(-1 / 3)]
    assert [row[1] for row in rows[2:]] == ["1.5", ""]


@pytest.mark.parametrize(
    ("format", "expected"),
    [
        ("text", r"\x1b[31mred line"),
        ("markdown", r"a_b \& 5% \<i\>\$x\$\</i\> \| \\input"),
        ("latex", r"a\_b \& 5\% \textless{}i\textgreater{}\$x\$"),
        ("latex", r"\textbackslash{}input & \textbf{1.50} \\"),
        ("latex", r"\caption{50\% of \{cases\}}"),
        ("html", "5% &lt;i&gt;"),
    ],
)
def test_text_stays_text(format, expected):
    rendered = AWKWARD.render(format)
    assert expected in rendered
    assert "\x1b" not in rendered


def test_wide_characters_keep_columns_aligned():
    lines = Table(["a", "b"], [["温度", 1], ["abcd", 2]]).render().splitlines()
    assert lines[2:] == ["温度  1", "abcd  2"]


def test_figures_have_the_significant_digits_asked_for():
    values = [0.99996, -123456.7, 1.5e-7, 12, 0.0]
    assert list(map(figure, values)) == ["1.000", "-123457", "1.500e-07", "12", "0"]
