"""The commands that show a study's results."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from manyfit.core.text import printable

Stored = Annotated[Path, Argument(metavar="DIR", help="A folder written by run --out.")]
Format = Annotated[str, Option(help="text, csv, markdown, latex or html.")]
Columns = Annotated[
    list[str] | None,
    Option("--measure", "-m", help="A column, such as mse:slopes or bias:x1. Repeat it for more."),
]
Common = Annotated[
    bool, Option("--common", help="Use only the replications in which every estimator succeeded.")
]
Levels = Annotated[
    list[str] | None, Option(metavar="FACTOR=LEVEL", help="Only these cells. Repeat it for more.")
]


def register(app: typer.Typer) -> None:
    for command in (table, plot):
        app.command()(command)


def levels_of(where: list[str] | None) -> dict[str, list[str]]:
    levels: dict[str, list[str]] = {}
    for text in where or ():
        factor, equals, level = text.partition("=")
        if not equals:
            raise ValueError(f"Write --where as FACTOR=LEVEL, such as n=100, not {text!r}.")
        levels.setdefault(factor.strip(), []).append(level.strip())
    return levels


def table(
    folder: Stored,
    measure: Columns = None,
    format: Format = "text",
    common: Common = False,
    where: Levels = None,
) -> None:
    """Print a stored study's table."""
    from manyfit.api.study_results import load_study

    print(load_study(folder).table(measure, format, common=common, where=levels_of(where)), end="")


def plot(
    folder: Stored,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A .png, .pdf or .svg; DIR/KIND.png by default.")
    ] = None,
    measure: Annotated[str | None, Option("--measure", "-m", help="Such as mse:slopes.")] = None,
    kind: Annotated[str, Option(help="line, lollipop, zip, heatmap or nested.")] = "line",
    x: Annotated[str | None, Option(help="The factor along the bottom.")] = None,
    y: Annotated[str | None, Option(help="The factor up the side of a heat map.")] = None,
    common: Common = False,
    where: Levels = None,
) -> None:
    """Plot a measure from a stored study."""
    from manyfit.api.study_results import load_study

    out = out or folder / f"{kind}.png"
    load_study(folder).plot(
        measure, kind, x=x, y=y, common=common, where=levels_of(where), path=out
    )
    print(printable(f"Wrote {out}"))
