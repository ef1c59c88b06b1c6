"""What every plot of a study shares: its panels, scales, colours and legend."""

import math
import textwrap
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import (
    AutoLocator,
    FuncFormatter,
    LogLocator,
    NullFormatter,
    PercentFormatter,
)

from manyfit.core.checks import check_choice
from manyfit.core.text import printable
from manyfit.report.study_tables import Wording
from manyfit.study.measures.columns import PAIRED, RATES, Column
from manyfit.study.measures.results import ESTIMAND, Finding, Findings, distinct

KINDS = ("line", "lollipop", "zip", "heatmap", "nested")
SCALES = ("linear", "log", "symlog")
# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000", "#999999")
_MARKERS = "osD^vPX*h"
_DASHES = ("-", "--", "-.", ":")  # for when the colours come round again
REFERENCE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8, "linestyle": "--"}
_MOST_PANELS = 60
_TITLE_WIDTH = 34

Facet = tuple[dict[str, Any], list[Finding]]  # its levels, and what it shows


def plain(text: object, width: int = 1000) -> str:
    return textwrap.fill(printable(text), width).replace("$", r"\$")


class Layout(NamedTuple):
    """What ``StudyResults.plot`` lets its caller choose. None leaves the choice to the data."""

    kind: str | None
    x: str | None
    y: str | None
    scale: str | None
    x_scale: str | None
    limits: tuple[float, float] | None
    free: bool
    size: tuple[float, float] | None

    def check(self) -> None:
        for name, choices in ("kind", KINDS), ("scale", SCALES), ("x_scale", SCALES):
            if (given := getattr(self, name)) is not None:
                check_choice(name, given, choices)
        if self.limits is not None and not (_is_pair(self.limits) and np.diff(self.limits) > 0):
            raise ValueError(f"limits must be a low and a high number, not {self.limits!r}.")
        inches = self.size
        if inches is not None and not (_is_pair(inches) and 1 <= min(inches) <= max(inches) <= 50):
            raise ValueError(
                f"size must be a width and a height of 1 to 50 inches, not {inches!r}."
            )
        if self.kind == "zip" and self.scale not in (None, "linear"):
            raise ValueError("A zip plot has a linear scale. Leave scale out.")


def _is_pair(pair: Any) -> bool:
    return np.shape(pair) == (2,) and all(isinstance(v, Real) and math.isfinite(v) for v in pair)


class Canvas:
    def __init__(
        self, findings: Findings, column: Column, common: bool, wording: Wording, layout: Layout
    ) -> None:
        self.findings, self.column, self.common = findings, column, common
        self.labels, self.layout = wording.labels, layout
        self.found = list(findings.find([column], common))
        if not self.found:
            raise findings.lacking([column])
        self.names = distinct(each.estimator for each in self.found)
        self.factors = findings.factors + [ESTIMAND] * column.open
        self.varying = [factor for factor in self.factors if len(self.levels(factor)) > 1]
        self.label = plain(self.labels.heading(column))
        ideal = column.ideal(findings.inference.level)
        ideal = float(column.measure == "mse_ratio") if column.measure in PAIRED else ideal
        self.reference = ideal if ideal is not None and math.isfinite(ideal) else None
        values = np.array([each.measured.value for each in self.found])
        self.values = values = values[np.isfinite(values)]
        wide = len(values) > 0 and 0 < 30 * values.min() < values.max()
        wide &= layout.kind != "lollipop" and (layout.limits is None or layout.limits[0] > 0)
        self.scale = layout.scale or ("log" if wide and self.reference != 0 else "linear")
        if self.scale == "log" and min([*values, *(layout.limits or ())], default=1) <= 0:
            raise ValueError(
                f"A log scale cannot show {column}, which is not always positive, or limits that "
                'are not. Use "symlog" or "linear".'
            )
        self.figure = Figure(layout="constrained")

    def named(self, name: str, width: int = 1000) -> str:
        return plain(self.labels.name(name), width)

    def ticks(self, factor: str, levels: Sequence[Any]) -> list[str]:
        return [plain(self.labels.level(factor, level), 12) for level in levels]

    def titled(self, levels: dict[str, Any], estimator: str | None = None) -> str:
        """A panel's title, broken between its factors."""
        lines = [] if estimator is None else [self.labels.name(estimator)]
        for phrase in self.labels.cell(levels):
            if lines and len(lines[-1]) + len(phrase) + 2 <= _TITLE_WIDTH:
                lines[-1] += f", {phrase}"
            else:
                lines.append(phrase)
        return "\n".join(plain(line, _TITLE_WIDTH) for line in lines)

    def levels(self, factor: str) -> list[Any]:
        levels = distinct(each.cell.labels.get(factor, "") for each in self.found)
        return sorted(levels) if all(isinstance(level, Real) for level in levels) else levels

    def factor(self, argument: str, given: str | None, taken: str | None = None) -> str:
        """The factor asked for; or else the one with most levels, a numeric one if there is one."""
        free = [factor for factor in self.varying or self.findings.factors if factor != taken]
        if given is not None:
            check_choice(argument, given, [f for f in self.factors if f != taken])
            return given
        if not free:
            raise ValueError(f"The study has no factor to use as {argument}. Try a lollipop plot.")

        def merit(factor: str) -> tuple[int, ...]:
            levels = self.levels(factor)
            return factor != ESTIMAND, isinstance(levels[0], Real), len(levels)

        return max(free, key=merit)

    def style(self, name: str) -> dict[str, Any]:
        i = self.findings.estimators.index(name)
        return {"color": COLOURS[i % len(COLOURS)], "marker": _MARKERS[i % len(_MARKERS)]}

    def dashes(self, name: str) -> str:
        return _DASHES[self.findings.estimators.index(name) // len(COLOURS) % len(_DASHES)]

    def facets(self, *used: str) -> list[Facet]:
        """The findings for each combination of the factors that are on no axis."""
        facets: dict[tuple[Any, ...], list[Finding]] = {}
        for each in self.found:
            labels = {
                f: v for f, v in each.cell.labels.items() if f in self.varying and f not in used
            }
            facets.setdefault(tuple(labels.items()), []).append(each)
        return [(dict(levels), found) for levels, found in facets.items()]

    def panels(
        self, titles: Sequence[str], measure_on: str = "", across: int = 0, height: float = 3
    ) -> list[Axes]:
        count = len(titles)
        if count > _MOST_PANELS:
            raise ValueError(
                f"That plot would have {count} panels, and the limit is {_MOST_PANELS}. "
                "Choose fewer cells with where (--where n=100), or use a nested plot."
            )
        across = across or (count if count <= 4 else math.ceil(math.sqrt(count)))
        down = -(-count // across)
        self.figure.set_size_inches(max(2.9 * across + 1.5, 6.4), max(height * down + 0.8, 3.6))
        shared: Any = {f"share{a}": not (self.layout.free and a == measure_on) for a in "xy"}
        grid = self.figure.subplots(down, across, squeeze=False, **shared).ravel()
        for i, axes in enumerate(grid):
            if i >= count:
                axes.remove()
                grid[i - across].tick_params(labelbottom=True)
            else:
                axes.set_title(titles[i], fontsize=9)
                axes.spines[["top", "right"]].set_visible(False)
        return list(grid[:count])

    def facet_panels(self, facets: list[Facet], measure_on: str, height: float = 3) -> list[Axes]:
        """If several factors make the panels, a row has the levels of the first to change."""
        first, second, across = facets[0][0], facets[:2][-1][0], 0
        if len(first) > 1 and (changed := [f for f in first if first[f] != second.get(f)]):
            count = len(self.levels(changed[-1]))
            across = (
                count if count <= 5 and len(facets) % count == 0 and len(facets) <= 4 * count else 0
            )
        return self.panels(
            [self.titled(levels) for levels, _ in facets], measure_on, across, height
        )

    def scale_measure(self, axes: Axes, on: str) -> None:
        axis: Axis = axes.xaxis if on == "x" else axes.yaxis
        options = {"linthresh": self.linear_within} if self.scale == "symlog" else {}
        (axes.set_xscale if on == "x" else axes.set_yscale)(self.scale, **options)
        if self.scale == "log" and len(self.values) and np.ptp(np.log10(self.values)) < 4:
            close = np.ptp(np.log10(self.values)) < 0.7
            axis.set_major_locator(AutoLocator() if close else LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            axis.set_minor_formatter(NullFormatter())
        if self.column.measure in RATES:
            axis.set_major_formatter(PercentFormatter(1))
        if self.reference is not None and self.shows_reference:
            (axes.axvline if on == "x" else axes.axhline)(self.reference, zorder=1, **REFERENCE)
        if self.layout.limits:
            (axes.set_xlim if on == "x" else axes.set_ylim)(self.layout.limits)
        axis.grid(color="0.92")
        axes.set_axisbelow(True)

    @property
    def linear_within(self) -> float:
        """Where a symmetric log scale turns linear: the power of ten under the typical value."""
        sizes = abs(self.values[self.values != 0])
        return 10.0 ** math.floor(math.log10(np.median(sizes))) if len(sizes) else 1.0

    @property
    def shows_reference(self) -> bool:
        return self.reference is not None and (self.scale != "log" or self.reference > 0)

    def reference_key(self) -> list[Line2D]:
        if not self.shows_reference:
            return []
        nominal = "coverage" in self.column.measure or self.column.measure == "size"
        meaning = self.named(self.column.baseline, 24) or ("nominal" if nominal else "ideal")
        return [Line2D([], [], label=f"{meaning}: {self.reference:.10g}", **REFERENCE)]

    def legend(self, keys: list[Line2D], below: bool = False) -> None:
        place: Any = "outside lower center" if below else "outside right center"
        labels = [str(key.get_label()) for key in keys]  # or one that starts with _ would be hidden
        self.figure.legend(keys, labels, loc=place, ncols=len(keys) if below else 1, frameon=False)

    def label_below(self, panels: list[Axes], text: str) -> None:
        """Under each column of panels, which leaves the foot of the figure to the legend."""
        across = panels[0].get_gridspec().ncols  # type: ignore[union-attr]
        for axes in panels[-across:]:
            axes.set_xlabel(textwrap.fill(text, 70 if across == 1 else 36))
