"""A file as people save it gives the clean file's numbers, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from manyfit.frames.files import open_file
from manyfit.frames.model import ModelFrame

FORMULA = "y ~ dose + site"
CLEAN = """site,dose,note,y
north,1.5,a,1200.5
south,-2.25,b,31
north,3,c,4.5
south,0.1,d,7.125
"""
EXPECTED = [[1200.5, 1, 1.5, 0], [31, 1, -2.25, 1], [4.5, 1, 3, 0], [7.125, 1, 0.1, 1]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, formula=FORMULA, by=(), **options):
        path = tmp_path / "data.CSV"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return ModelFrame(formula, open_file(path, " ".join([formula, *by]), **options), {}, by=by)

    return read


def numbers(frame):
    data = frame.arrays(frame.outcome(True)[1])
    return np.c_[data.y, data.x]


def each_line(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "quoted decimal commas": each_line(lambda s: '"' + s.replace(";", '","') + '"', GERMAN),
    "blank rows": "\n" + CLEAN.replace("31\n", "31\n\n   \n,,,\n,\n") + "\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "spaces and quotes": each_line(lambda s: '"' + s.replace(",", '", "') + '"'),
    "header case": CLEAN.replace("site,dose,note,y", "SITE,Dose,Note,Y"),
    "title": "Trial of dose, by site; 2024\n\n" + CLEAN,
    "padded title": "dose;;;\nExported;today;;\n;;;\n" + GERMAN,
    "excel's hint": "sep=;\n" + GERMAN,
    "trailing separator": each_line(lambda s: s + ","),
    "line break in a cell": CLEAN.replace(",b,", ',"b,\nb",'),
    "exponent": CLEAN.replace("1200.5", "+1.2005E3"),
}


@pytest.mark.parametrize("name", SAME)
def test_same_numbers(read, name):
    frame = read(SAME[name])
    assert_array_equal(numbers(frame), EXPECTED)
    assert frame.encoder.terms == ("Intercept", "dose", "site[T.south]")
    assert frame.dropped == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace("\nnorth,3", "\n\nnorth,about 3"), "line 7 has 'about 3'"),
        (CLEAN.replace("-2.25", "#DIV/0!"), "'dose'.*line 3 has '#DIV/0!'"),
        (CLEAN.replace("-2.25", "(2.25)"), r"line 3 has '\(2.25\)'"),
        (CLEAN.replace("1200.5", '"1,200.5"'), "line 2 has '1,200.5'"),
        (GERMAN.replace("0,1", "oops"), "line 5 has 'oops'"),
        (GERMAN.replace("1200,5", "1.200,5"), "line 2 has '1.200,5'"),
        (GERMAN.replace("-2,25", "-2.25"), "line 3 has '-2.25'"),
        ("site;dose;y\na;1,500;1\nb;2;2\n", "'1,500' on line 2.*--decimal"),
        ("site;dose;y\na;1,5;1.200\nb;2;2\n", "'1.200' on line 2.*--decimal"),
        (CLEAN.replace("1.5", "1,5"), "Line 2 .* has 5 field"),
        (CLEAN + "Source: a survey\n", "Line 6 .* has 1 field"),
        (CLEAN.replace("y\n", "y\n,mg,,kg\n"), "line 2 has 'kg'"),
        (CLEAN + "north,,Total,9\n", "line 6, seems to hold totals"),
        (CLEAN + "north,2.35,,1243.125\n", "line 6, seems to hold totals"),
        (CLEAN.replace("north,3", "North,3"), "'north' on line 2 and 'North' on line 4"),
        (CLEAN.replace("dose", "does"), "no column 'dose'. Did you mean 'does'"),
        (CLEAN.replace("note", "dose"), "2 columns named 'dose'"),
        (CLEAN.replace(",b,", ',"b,'), "Line 3"),
        (CLEAN.replace("7.125", '"7.125\nnorth,1,e,2'), "line 5"),
        (CLEAN.replace("north", "Köln").encode("cp1252"), "not utf-8 text.*--encoding"),
        ("site,dose,y\n", "no rows"),
        ("1,2,3\n4,5,6\n", "no line of column names"),
        ("", "is empty"),
    ],
)
def test_causes_are_named(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_options_settle_what_is_ambiguous(read):
    german = GERMAN.replace("1200,5", "1.200,5").replace("north", "Köln").encode("utf-16")
    assert_array_equal(numbers(read(german, decimal=",", encoding="utf-16")), EXPECTED)
    assert_array_equal(numbers(read(CLEAN.replace("1200.5", '"1,200.5"'), decimal=".")), EXPECTED)
    terms = read("g,y\nAA,1\nAa,2\nNA,4\n", "y ~ g", as_is=True).encoder.terms
    assert terms == ("Intercept", "g[T.Aa]", "g[T.NA]")


def test_missing_cells_are_dropped_and_counted(read):
    frame = read(CLEAN + "north,,e,1\nNA,1,f,2\nsouth,n/a,g,3\n,,h,\n,,,\n")
    assert frame.dropped == 4
    assert_array_equal(numbers(frame), EXPECTED)


def test_labels_keep_their_identity_and_order(read):
    text = "id,big,k,half,ok,y\n" + "".join(
        f"{i:03},{2**55 + i},{k},{k / 4},{ok},{i}\n"
        for i, k, ok in [(7, 10, "TRUE"), (8, 2, "false"), (9, 2, ""), (9, 2, "True")]
    )
    assert read(text, "y ~ C(k) + C(half) + ok").encoder.terms[1:] == (
        "C(k)[T.10]", "C(half)[T.2.5]", "ok[T.True]",
    )  # fmt: skip
    keys = read(text, "y ~ k", by=["id", "big"]).grouping.keys
    assert keys.to_dict("list") == {
        "id": ["007", "008", "009"],
        "big": [2**55 + i for i in (7, 8, 9)],
    }


def test_numbers_survive_a_round_trip_exactly(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200, 2)) * 10.0 ** rng.integers(-12, 12, (200, 2))
    table = pd.DataFrame(values, rng.permutation(200), ["Y", "x"])
    table.to_csv(tmp_path / "a.csv")
    table.to_csv(tmp_path / "b.tsv", sep="\t", decimal=",")
    table.to_parquet(tmp_path / "c.parquet")
    for path in tmp_path.iterdir():
        assert_array_equal(numbers(ModelFrame("y ~ . - 1", path, {})), values)
