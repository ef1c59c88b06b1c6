"""``manyfit bench``."""

import re
from itertools import product
from pathlib import Path
from typing import Annotated

import jax
import typer
from typer import Option

from manyfit.core.checks import check_choice
from manyfit.core.limits import check_memory
from manyfit.report.stderr import say


def register(app: typer.Typer) -> None:
    app.command()(bench)


def _shape(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*)\s*[xX×]\s*([1-9]\d*)", text.strip())):
        raise ValueError(f"--shape is rows x columns, such as 100x4, not {text!r}.")
    return int(match[1]), int(match[2])


def bench(
    method: Annotated[
        str, Option(help="Estimators, such as 'ols,biwls(prior_df=4)'.")
    ] = "iwls,biwls",
    family: Annotated[
        str, Option(help="Of the data, and of the estimators that take one.")
    ] = "gamma",
    shape: Annotated[str, Option(help="Sizes n x p of a data set.")] = "100x4,1000x10,2000x30",
    batch: Annotated[
        list[int] | None,
        Option(min=1, help="A batch size; may be repeated. Default: three per shape."),
    ] = None,
    precision: Annotated[str, Option(help="Floating-point types.")] = "float64,float32",
    json: Annotated[
        Path | None, Option(help="Write the figures, hardware and versions here.")
    ] = None,
    plot: Annotated[
        Path | None, Option(help="Draw the figures to this PNG, PDF or SVG file.")
    ] = None,
) -> None:
    """Measure fits per second on this machine. It takes about a minute."""
    from manyfit.benchmark import hardware, rates
    from manyfit.benchmark.workload import FAMILIES
    from manyfit.cli.methods import estimators
    from manyfit.report import rates as report

    check_choice("family", family, FAMILIES)
    chosen = estimators([method], {}, defaults={"family": family})
    shapes = list(dict.fromkeys(map(_shape, shape.split(","))))
    precisions = list(dict.fromkeys(name.strip() for name in precision.split(",")))
    for name in precisions:
        check_choice("precision", name, ["float64", "float32"])
    for estimator, (n, p) in product(chosen.values(), shapes):
        estimator.check(n, p)
        count = max(batch or rates.default_batches(n, p))
        check_memory(f"A batch of {count:,} data sets of {n:,} by {p:,}", 8 * count * n * (p + 3))
    if plot is not None:
        check_choice("file type", plot.suffix.lower(), [".png", ".pdf", ".svg"])
    for path in filter(None, (json, plot)):
        path.parent.mkdir(parents=True, exist_ok=True)

    jax.config.update("jax_enable_compilation_cache", False)  # compile time is one of the figures
    machine, measured = hardware.describe(), []
    for (n, p), name in product(shapes, precisions):
        say(f"Timing n = {n:,}, p = {p} in {name}")
        batches = batch or rates.default_batches(n, p)
        bandwidth = machine["bandwidth_bytes_per_second"]
        measured += list(rates.measure(chosen, family, (n, p), batches, name, bandwidth))
    print(report.table(measured, family, machine))
    if json is not None:
        json.write_text(report.as_json(measured, family, machine), encoding="utf-8")
    if plot is not None:
        report.plot(measured, family, machine, plot)
