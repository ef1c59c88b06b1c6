"""A study's measures as tables, with the best estimator and its statistical ties marked."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from manyfit.core.status import Status
from manyfit.report.tables import Number, Table, figure
from manyfit.study.define.definition import name_of
from manyfit.study.measures.performance import OVERALL, Column, Measures, Performance
from manyfit.study.measures.results import CellResults, Findings

WIDTH = 100
_NAMES = {
    "mse": "MSE",
    "median_squared_error": "median sq. error",
    "empirical_se": "EmpSE",
    "model_se": "ModSE",
    "mean_se": "mean SE",
    "model_se_error": "ModSE error",
    "mse_ratio": "MSE ratio",
    "mse_difference": "MSE diff.",
    "bias_eliminated_coverage": "BE coverage",
    "failures": "failed",
}
_SMALLEST = ("mse", "median_squared_error", "empirical_se", "width")
_NEAREST_ZERO = ("bias", "relative_bias", "model_se_error")


def _heading_lines(column: Column) -> tuple[str, str]:
    measure = _NAMES.get(column.measure, column.measure.replace("_", " "))
    if column == ("mean", "residual_mean_square", ""):
        return "residual", "mean square"
    versus = f" vs {column.baseline}" if column.baseline else ""
    return (measure, column.term + versus) if column.term else ("", measure)


def heading(column: Column) -> str:
    return ", ".join(filter(None, _heading_lines(column))).replace("residual, ", "residual ")


def ideal(measure: str, level: float) -> float | None:
    """The value that a perfect method would have, if there is one."""
    if "coverage" in measure:
        return level
    return {"size": 1 - level, "power": 1}.get(measure, 0 if measure in _NEAREST_ZERO else None)


def _marks(
    measures: Measures, column: Column, found: dict[str, Performance], level: float
) -> dict[str, Any]:
    """The best estimator, and those not worse by 1.96 Monte Carlo errors of the difference."""
    goal = 0 if column.measure in _SMALLEST else ideal(column.measure, level)
    distance = {
        name: abs(m.value - (goal or 0)) for name, m in found.items() if math.isfinite(m.value)
    }
    if goal is None or len(distance) < 2:
        return {}
    best, marks = min(distance, key=distance.__getitem__), {}
    paired = {"mse": "mse_difference", "empirical_se": "precision_gain"}.get(column.measure)
    for name in distance:
        gap, error = distance[name] - distance[best], math.hypot(found[name].mcse, found[best].mcse)
        if paired and (pair := measures.get(name, paired, column.term, best)):
            gap, error = abs(pair.value), pair.mcse
        if gap <= 1.96 * error or math.isclose(distance[name], distance[best], rel_tol=1e-9):
            marks[name] = "best" if name == best else "tie"
    return marks


def _text(column: Column, found: Performance, with_error: bool) -> str:
    """Rounded to what the Monte Carlo error leaves of the value."""
    value, error = found.value, found.mcse
    if column.measure == "failures":
        return f"{value:,.0f}"
    if not (math.isfinite(value) and 1e-8 * abs(value) < error < math.inf):
        return f"{float(figure(value) or 'nan'):g}"
    places = -math.floor(math.log10(error / 3))
    if places > 7 or max(abs(value), error) >= 1e7:
        return f"{value:.2e}" + (f" ({error:.0e})" if with_error else "")
    value, places = round(value, places) + 0.0, max(places, 0)
    return f"{value:.{places}f}" + (f" ({error:.{places}f})" if with_error else "")


class StudyTables:
    def __init__(
        self, findings: Findings, columns: Sequence[Column], common: bool, title: str, notes: Any
    ) -> None:
        self._findings, self._common, self._title, self._notes = findings, common, title, notes
        self._found: dict[tuple[str, Column], dict[str, Performance]] = {}
        for cell, name, column, measured in findings.find(columns, common):
            self._found.setdefault((cell.id, column), {})[name] = measured
        self.columns = [c for c in columns if c in {column for _, column in self._found}]

    def _entries(
        self, result: CellResults, column: Column, error: bool, mark: bool
    ) -> dict[str, Number]:
        found, marks = self._found.get((result.cell.id, column), {}), {}
        if mark:
            measures = self._findings.measures(result, self._common)
            marks = _marks(measures, column, found, self._findings.inference.level)
        return {n: Number(_text(column, m, error), m.value, marks.get(n)) for n, m in found.items()}

    def _levels(self, result: CellResults) -> list[str]:
        return [str(result.cell.labels.get(factor, "")) for factor in self._findings.factors]

    def _long(self, columns: Sequence[Column], errors: int, text: bool, last: bool = True) -> Table:
        """A row per cell and estimator. Only the first ``errors`` columns show their errors."""
        rows: list[list[Any]] = []
        breaks = {}
        for result in self._findings.results:
            breaks[len(rows)] = name_of(result.cell.labels)
            entries = [
                self._entries(result, c, j < errors, not text) for j, c in enumerate(columns)
            ]
            levels = [] if text else self._levels(result)
            for name in result.cell.estimators:
                rows.append([*levels, name, *(entry.get(name) for entry in entries)])
                levels = [""] * len(levels)
        header: list[Any] = [
            *([] if text else self._findings.factors),
            "estimator",
            *map(_heading_lines, columns),
        ]
        return Table(
            header, rows, self._title, list(self._footnotes(not text)) if last else [], breaks
        )

    def _wide(self, mark: bool) -> Table:
        """One measure, with the estimators side by side."""
        names, rows = self._findings.estimators, []
        for result in self._findings.results:
            entries = self._entries(result, self.columns[0], True, mark)
            rows.append([*self._levels(result), *map(entries.get, names)])
        title = ": ".join(filter(None, [self._title, heading(self.columns[0])]))
        return Table([*self._findings.factors, *names], rows, title, list(self._footnotes(mark)))

    def render(self, format: str) -> str:
        if format == "csv":
            return self._tidy().render("csv")
        count, text = len(self.columns), format == "text"
        if count == 1 and (not text or _fits(self._wide(False))):
            return self._wide(not text).render(format)
        if not text:
            return self._long(self.columns, count, False).render(format)
        # Later columns give up their errors to fit, and after that the table is split.
        for errors in range(count, min(count, 2) - 1, -1):
            if _fits(table := self._long(self.columns, errors, True)):
                return table.render()
        parts: list[list[Column]] = [[]]
        for column in self.columns:
            if parts[-1] and not _fits(self._long([*parts[-1], column], count, True, False)):
                parts.append([])
            parts[-1].append(column)
        return "\n".join(self._long(p, count, True, p is parts[-1]).render() for p in parts)

    def _tidy(self) -> Table:
        factors, unfinished = self._findings.factors, self._findings.unfinished
        rows = [
            [
                *map(result.cell.labels.get, factors),
                name,
                column.term,
                column.measure,
                column.baseline,
                *found,
                *unfinished.values(),
            ]
            for result in self._findings.results
            for name in result.cell.estimators
            for column in self.columns
            if (found := self._found.get((result.cell.id, column), {}).get(name))
        ]
        return Table(
            [
                *factors,
                "estimator",
                "term",
                "measure",
                "baseline",
                *Performance._fields,
                *unfinished,
            ],
            rows,
        )

    def _footnotes(self, marked: bool) -> Iterator[str]:
        findings = self._findings
        counts = sorted({result.summary.replications for result in findings.results})
        span = " to ".join(f"{count:,}" for count in sorted({counts[0], counts[-1]}))
        note = f"{span} replications a cell, with Monte Carlo errors in parentheses."
        grouped = {c.measure for c in self.columns if c.term in ("all", "slopes")}
        for measure, meaning in (
            ("mse", "MSE is summed over the terms"),
            ("bias", "the bias shown is the largest"),
            ("coverage", f"coverage of {100 * findings.inference.level:g}% intervals is averaged"),
        ):
            note += f" {meaning[0].upper()}{meaning[1:]}." * (measure in grouped)
        if any(column.term == "residual_mean_square" for column in self.columns):
            note += " Each residual mean square has its estimator's weights, so it ranks nothing."
        yield note
        if marked and any(column.measure not in OVERALL for column in self.columns):
            yield "The best estimator is in bold, and its statistical ties (5% level) are marked."
        failed: dict[str, Counter[int]] = {name: Counter() for name in findings.estimators}
        for result in findings.results:
            for name in result.cell.estimators:
                failed[name].update(result.summary.failures(name))
        causes: dict[str, list[str]] = {}
        for name, counter in failed.items():
            if counter:
                said = ", ".join(
                    f"{n:,} {Status(code).name}" for code, n in sorted(counter.items())
                )
                causes.setdefault(said, []).append(name)
        if causes:
            listed = "; ".join(f"{', '.join(names)}: {said}" for said, names in causes.items())
            rule = "every estimator's" if self._common else "that estimator's"
            yield f"A failed fit is left out of {rule} measures. {listed}."
        if findings.warning:
            yield findings.warning
        yield from self._notes


def _fits(table: Table) -> bool:
    return max(map(len, table.render().splitlines())) <= WIDTH
