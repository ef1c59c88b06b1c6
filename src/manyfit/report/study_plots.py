"""Plots of a study's measures. Error bars are 95% Monte Carlo intervals."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from manyfit.core.checks import check_choice
from manyfit.core.text import printable
from manyfit.report.study_tables import heading, ideal
from manyfit.report.tables import figure
from manyfit.study.define.definition import name_of
from manyfit.study.measures.performance import Column
from manyfit.study.measures.results import CellResults, Finding, Findings

KINDS = ("line", "lollipop", "zip", "heatmap", "nested")
# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000", "#999999")
_MARKERS = "osD^vPX*h"
_MOST_PANELS = 60
_MOST_RANKED, _MOST_ZIPPED = 20_000, 500


def _plain(text: object, width: int = 1000) -> str:
    return textwrap.fill(printable(text), width).replace("$", r"\$")


def _distinct(items: Any) -> list[Any]:
    return list(dict.fromkeys(items))


class _Plot:
    def __init__(self, findings: Findings, column: Column, common: bool) -> None:
        self.findings, self.column, self.common = findings, column, common
        self.found = list(findings.find([column], common))
        if not self.found:
            raise ValueError(f"No estimator has the measure {':'.join(filter(None, column))}.")
        self.names = _distinct(each.estimator for each in self.found)
        self.varying = [factor for factor in findings.factors if len(self.levels(factor)) > 1]
        self.label = _plain(heading(column))
        self.reference = {"mse_ratio": 1, "mse_difference": 0, "precision_gain": 0}.get(
            column.measure, ideal(column.measure, findings.inference.level)
        )
        values = np.array([each.measured.value for each in self.found])
        self.values = values = values[np.isfinite(values)]
        self.log = len(values) > 0 and 0 < 30 * values.min() < values.max()
        self.figure = Figure(layout="constrained")

    def levels(self, factor: str) -> list[Any]:
        levels = _distinct(each.cell.labels.get(factor, "") for each in self.found)
        return sorted(levels) if all(isinstance(level, Real) for level in levels) else levels

    def factor(self, argument: str, given: str | None, taken: str | None = None) -> str:
        """The factor asked for; or else the one with most levels, a numeric one if there is one."""
        free = [factor for factor in self.varying or self.findings.factors if factor != taken]
        if given is not None:
            check_choice(argument, given, [f for f in self.findings.factors if f != taken])
            return given
        if not free:
            raise ValueError(f"The study has no factor to use as {argument}. Try a lollipop plot.")
        return max(free, key=lambda f: (isinstance(self.levels(f)[0], Real), len(self.levels(f))))

    def style(self, name: str) -> dict[str, Any]:
        i = self.findings.estimators.index(name)
        return {"color": _COLOURS[i % len(_COLOURS)], "marker": _MARKERS[i % len(_MARKERS)]}

    def facets(self, *used: str) -> dict[str, list[Finding]]:
        facets: dict[str, list[Finding]] = {}
        for each in self.found:
            labels = {
                f: v for f, v in each.cell.labels.items() if f in self.varying and f not in used
            }
            facets.setdefault(name_of(labels), []).append(each)
        return facets

    def panels(self, titles: Sequence[str], across: int = 0, height: float = 3) -> list[Axes]:
        count = len(titles)
        if count > _MOST_PANELS:
            raise ValueError(
                f"That plot would have {count} panels, and the limit is {_MOST_PANELS}. "
                "Choose fewer cells with where (--where n=100), or use a nested plot."
            )
        across = across or (count if count <= 4 else math.ceil(math.sqrt(count)))
        down = -(-count // across)
        self.figure.set_size_inches(max(2.9 * across + 1.5, 6.4), max(height * down + 0.8, 3.6))
        grid = self.figure.subplots(down, across, sharex=True, sharey=True, squeeze=False).ravel()
        for i, axes in enumerate(grid):
            if i >= count:
                axes.remove()
                grid[i - across].tick_params(labelbottom=True)
            else:
                axes.set_title(_plain(titles[i], 34), fontsize=9)
                axes.spines[["top", "right"]].set_visible(False)
        return list(grid[:count])

    def finish_measure_axes(self, panels: list[Axes]) -> None:
        for axes in panels:
            axes.set_yscale("log" if self.log else "linear")
            axes.grid(axis="y", color="0.92")
            axes.set_axisbelow(True)
            if self.reference is not None and not (self.log and self.reference == 0):
                axes.axhline(self.reference, color="0.5", linewidth=0.8, linestyle="--", zorder=1)
        handles = [Line2D([], [], **self.style(name)) for name in self.names]
        self.figure.legend(
            handles, map(_plain, self.names), loc="outside right center", frameon=False
        )

    def line(self, x: str) -> None:
        levels, facets = self.levels(x), self.facets(x)
        numeric = all(isinstance(level, Real) for level in levels)
        place = {level: level if numeric else i for i, level in enumerate(levels)}
        panels = self.panels(list(facets))
        for axes, found in zip(panels, facets.values(), strict=True):
            for i, name in enumerate(self.names):
                own = (each for each in found if each.estimator == name)
                points = sorted((place[e.cell.labels.get(x, "")], *e.measured[:2]) for e in own)
                at, value, error = np.array(points, float).reshape(-1, 3).T
                if not numeric:
                    at += 0.6 * ((i + 0.5) / len(self.names) - 0.5)
                line = "-" if numeric else "none"
                axes.errorbar(
                    at, value, 1.96 * error, markersize=4, linestyle=line, **self.style(name)
                )
            if numeric and 0 < 15 * levels[0] < levels[-1]:
                axes.set_xscale("log")
            if len(levels) <= 8 or not numeric:
                labels = [_plain(level, 12) for level in levels]
                axes.set_xticks(list(place.values()), labels)
                if len(panels) > 1 and len(labels) * max(map(len, labels)) > 32:  # they would touch
                    axes.tick_params("x", labelrotation=30)
                axes.set_xticks([], minor=True)
        self.finish_measure_axes(panels)
        self.figure.supxlabel(_plain(x), fontsize=10)
        self.figure.supylabel(self.label, fontsize=10)

    def lollipop(self) -> None:
        facets, start = self.facets(), self.reference or 0
        panels = self.panels(list(facets), height=0.8 + 0.25 * len(self.names))
        for axes, found in zip(panels, facets.values(), strict=True):
            for each in found:
                row, (value, error, _) = self.names.index(each.estimator), each.measured
                style = self.style(each.estimator)
                axes.hlines(row, start, value, color=style["color"], linewidth=1)
                axes.plot(value, row, markersize=5, **style)
                for sign, bracket in (-1, "$($"), (1, "$)$"):
                    axes.plot(
                        value + sign * 1.96 * error, row, marker=bracket, color=style["color"]
                    )
            axes.axvline(start, color="0.5", linewidth=0.8, linestyle="--")
            axes.set_yticks(range(len(self.names)), map(_plain, self.names))
            axes.set_ylim(len(self.names) - 0.5, -0.5)
        self.figure.supxlabel(self.label, fontsize=10)

    def heatmap(self, x: str, y: str) -> None:
        across, up, maps = self.levels(x), self.levels(y), {}
        for title, found in self.facets(x, y).items():
            for name in self.names:
                maps[": ".join(filter(None, [name, title]))] = grid = np.full(
                    (len(up), len(across)), np.nan
                )
                for cell, _, _, measured in (each for each in found if each.estimator == name):
                    at = up.index(cell.labels.get(y, "")), across.index(cell.labels.get(x, ""))
                    grid[at] = measured.value
        centred = self.reference is not None and self.column.measure != "power"
        norm = (
            CenteredNorm(self.reference or 0) if centred else (LogNorm if self.log else Normalize)()
        )
        norm.autoscale(self.values)
        panels = self.panels(list(maps), across=min(len(self.names), 6) * (len(self.names) > 1))
        for axes, grid in zip(panels, maps.values(), strict=True):
            colours = "RdBu_r" if centred else "viridis"
            image = axes.imshow(grid, norm=norm, cmap=colours, origin="lower", aspect="auto")
            for axis, levels in (axes.xaxis, across), (axes.yaxis, up):
                ticks = range(0, len(levels), -(-len(levels) // 8))
                axis.set_ticks(ticks, [_plain(levels[i], 12) for i in ticks])
            for i, j in np.argwhere(np.isfinite(grid)) if max(grid.shape) <= 6 else ():
                dark = np.dot(image.to_rgba(grid[i, j])[:3], [0.3, 0.59, 0.11]) < 0.5
                colour = "white" if dark else "black"
                axes.text(
                    j, i, figure(grid[i, j], 3), ha="center", va="center", size=7, color=colour
                )
        self.figure.colorbar(image, ax=panels, label=self.label, shrink=0.8)
        self.figure.supxlabel(_plain(x), fontsize=10)
        self.figure.supylabel(_plain(y), fontsize=10)

    def nested(self) -> None:
        """Rücker and Schwarzer's (2014) nested loop plot: every cell in turn, above its levels."""
        factors = self.varying or [self.factor("x", None)]
        levels = [self.levels(factor) for factor in factors]

        def rank(each: Finding) -> tuple[int, ...]:
            return tuple(
                own.index(each.cell.labels.get(f, ""))
                for f, own in zip(factors, levels, strict=True)
            )

        order = {ranks: i for i, ranks in enumerate(sorted(set(map(rank, self.found))))}
        self.figure.set_size_inches(10, 4 + 0.5 * len(factors))
        top, bottom = self.figure.subplots(2, sharex=True, height_ratios=[4, 0.5 * len(factors)])
        for name in self.names:
            values = np.full(len(order), np.nan)
            for each in (each for each in self.found if each.estimator == name):
                values[order[rank(each)]] = each.measured.value
            top.stairs(values, baseline=None, color=self.style(name)["color"], linewidth=1.4)
        for i, (factor, own) in enumerate(zip(factors, levels, strict=True)):
            steps = [-i + 0.45 * ranks[i] / max(len(own) - 1, 1) for ranks in order]
            bottom.stairs(steps, baseline=None, color="0.4")
            listed = textwrap.shorten(f"{factor}: {'; '.join(map(str, own))}", 130)
            bottom.text(0, -i + 0.52, _plain(listed), size=8)
        bottom.set_ylim(0.9 - len(factors), 0.9)
        bottom.set_axis_off()
        top.set_ylabel(self.label)
        top.spines[["top", "right"]].set_visible(False)
        top.tick_params(bottom=False)
        self.finish_measure_axes([top])

    def _intervals(self, result: CellResults) -> Iterator[tuple[Any, ...]]:
        """Each estimator's errors and half-widths over the first replications."""
        parts: dict[str, list[np.ndarray]] = {}
        for chunk in result.chunks() if result.chunks else ():
            lost = np.any([each.status for each in chunk.values()], axis=0) & self.common
            for name, each in chunk.items():
                if self.column.term in (coefs := each.terms[: len(each.se)]):
                    j = coefs.index(self.column.term)
                    half = (self.findings.inference.critical(each.df) * each.se)[j]
                    pair = np.array([each.estimate[j] - each.truth[j], half])
                    parts.setdefault(name, []).append(
                        pair[:, np.isfinite(pair).all(axis=0) & ~lost]
                    )
            if each.stop >= _MOST_RANKED:
                break
        return ((name, *np.hstack(pairs)) for name, pairs in parts.items())

    def zip(self) -> None:
        """Morris, White and Crowther's plot: intervals ranked by their distance from the truth."""
        if self.column.measure != "coverage" or self.column.term in ("all", "slopes"):
            raise ValueError("A zip plot shows one coefficient's intervals: use coverage:x1, say.")
        facets, reach = self.facets(), []
        titles = [": ".join(filter(None, [name, title])) for title in facets for name in self.names]
        panels = iter(
            self.panels(titles, across=len(self.names) * (len(self.names) > 1), height=2.2)
        )
        for found in facets.values():
            result = next(r for r in self.findings.results if r.cell.id == found[0].cell.id)
            own = {name: next(panels) for name in self.names}
            for name, error, half in self._intervals(result):
                if name not in own or not len(error):
                    continue
                ranked = np.argsort(abs(error) / np.maximum(half, 1e-300))
                picks = np.unique(np.linspace(0, len(ranked) - 1, _MOST_ZIPPED).astype(int))
                error, half, axes = error[ranked[picks]], half[ranked[picks]], own[name]
                colours = np.where(abs(error) <= half, _COLOURS[5], _COLOURS[4]).tolist()
                centiles = 100 * (picks + 1) / len(ranked)
                axes.hlines(centiles, error - half, error + half, colours, linewidth=0.6)
                axes.axvline(0, color="black", linewidth=0.8)
                axes.axhline(100 * self.findings.inference.level, color="0.3", lw=0.8, ls="--")
                reach.append(np.quantile(abs(error) + half, 0.99))
        self.figure.axes[0].set_xlim(-1.1 * max(reach), 1.1 * max(reach))
        self.figure.supxlabel(
            _plain(f"interval for {self.column.term}, minus the truth"), fontsize=10
        )
        self.figure.supylabel("centile of |error| / standard error", fontsize=10)


def plot(
    findings: Findings,
    column: Column,
    kind: str,
    x: str | None,
    y: str | None,
    common: bool,
    title: str,
    path: str | Path | None,
) -> Figure:
    check_choice("kind", kind, KINDS)
    if path is not None:
        check_choice("file type", Path(path).suffix.lower(), [".png", ".pdf", ".svg"])
    drawing = _Plot(findings, column, common)
    if kind == "line":
        drawing.line(drawing.factor("x", x))
    elif kind == "heatmap":
        x = drawing.factor("x", x, y)
        drawing.heatmap(x, drawing.factor("y", y, x))
    else:
        getattr(drawing, kind)()
    drawing.figure.suptitle("\n".join(filter(None, [_plain(title, 80), findings.warning])))
    if path is not None:
        drawing.figure.savefig(path, dpi=150)
    return drawing.figure
