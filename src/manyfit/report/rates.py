"""Benchmark results as a table, JSON and a plot."""

import json
from collections.abc import Sequence
from itertools import cycle, groupby
from pathlib import Path
from typing import Any

from manyfit.benchmark.rates import Rate
from manyfit.report.progress import in_bytes
from manyfit.report.tables import Number, Table


def _title(family: str, hardware: dict[str, Any]) -> str:
    where = f"{hardware['processor']}, {hardware['cores']} core(s)"
    if hardware["platform"] != "cpu":
        where = f"{len(hardware['devices'])} × {hardware['devices'][0]}"
    return f"Fits per second, {family} family, on {where}, JAX {hardware['versions']['jax']}"


def table(rates: Sequence[Rate], family: str, hardware: dict[str, Any]) -> Table:
    header = ["method", "n", "p", "precision", "batch", "fits/s", "compile s"]
    rows = [
        [
            *rate[:4],
            Number(f"{rate.batch:,}"),
            Number(f"{rate.fits_per_second:,.{0 if rate.fits_per_second >= 100 else 2}f}"),
            Number(f"{rate.compile_seconds:.1f}"),
            Number(in_bytes(rate.peak_memory_bytes)),
            Number(f"{rate.bandwidth_share:.1%}"),
            rate.failed,
        ]
        for rate in rates
    ]
    note = (
        "Peak memory includes the data. Bandwidth is the share of the measured "
        f"{in_bytes(hardware['bandwidth_bytes_per_second'])}/s, counting X and y as read once."
    )
    breaks = [i for i in range(1, len(rates)) if rates[i][1:4] != rates[i - 1][1:4]]
    header += ["peak memory", "bandwidth", "failed"]
    return Table(header, rows, _title(family, hardware), [note], breaks)


def as_json(rates: Sequence[Rate], family: str, hardware: dict[str, Any]) -> str:
    content = {"hardware": hardware, "family": family, "rates": [rate._asdict() for rate in rates]}
    return json.dumps(content, indent=2) + "\n"


def plot(rates: Sequence[Rate], family: str, hardware: dict[str, Any], path: Path) -> None:
    """The rate against the batch size, a panel per shape."""
    from matplotlib.figure import Figure

    shapes = list(dict.fromkeys((rate.n, rate.p) for rate in rates))
    colours = dict(zip(dict.fromkeys(r.method for r in rates), cycle(range(10)), strict=False))
    figure = Figure(figsize=(3.2 + 3 * len(shapes), 4), layout="constrained")
    panels = dict(zip(shapes, figure.subplots(1, len(shapes), squeeze=False)[0], strict=True))
    for (method, n, p, precision), series in groupby(rates, lambda rate: rate[:4]):
        points = [(rate.batch, rate.fits_per_second) for rate in series]
        panels[n, p].loglog(
            *zip(*points, strict=True),
            "o-" if precision == "float64" else "s--",
            color=f"C{colours[method]}",
            label=f"{method}, {precision}".replace("$", r"\$"),
        )
    for (n, p), panel in panels.items():
        panel.set(title=f"n = {n:,}, p = {p}", xlabel="data sets in the batch")
        panel.grid(alpha=0.3)
    figure.legend(handles=list(panels[shapes[0]].lines), loc="outside right center")
    figure.supylabel("fits per second", fontsize=10)
    figure.suptitle(_title(family, hardware), fontsize=10)
    figure.savefig(path, dpi=150)
