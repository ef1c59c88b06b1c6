"""What a study gives back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from manyfit.core.checks import check_choice, check_count
from manyfit.report.decimals import MOST_PLACES
from manyfit.report.study_tables import StudyTables, Wording, tidy_table
from manyfit.report.tables import FORMATS
from manyfit.study.define.binding import Binder
from manyfit.study.define.cells import Cell
from manyfit.study.define.definition import Definition, select
from manyfit.study.define.settings import mentions
from manyfit.study.measures.columns import (
    BUILT_IN,
    MEASURES,
    PAIRED,
    Column,
    parse_column,
)
from manyfit.study.measures.custom import ADDED
from manyfit.study.measures.intervals import WaldRule
from manyfit.study.measures.labels import Labels, check_labelled, check_labels
from manyfit.study.measures.messages import CAUSES
from manyfit.study.measures.moments import Performance
from manyfit.study.measures.performance import needs_estimates
from manyfit.study.measures.results import CellResults, Findings
from manyfit.study.run.jobs import Job, perform
from manyfit.study.run.records import Replicates
from manyfit.study.run.replay import Replay, replay
from manyfit.study.run.runner import Store

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from manyfit.study.store.folder import Folder

Names = str | Sequence[str] | None
Where = Mapping[str, Any] | int | None
Pair = tuple[float, float] | None


def _listed(names: Names) -> list[str] | None:
    return None if names is None else [names] if isinstance(names, str) else list(names)


class StudyResults:
    """Measures, failures and estimates as tidy data frames, and as tables and plots.

    Wherever it is offered, ``common=True`` keeps only the replications in which every estimator
    succeeded, and ``where`` picks cells by their levels, as in ``{"n": [30, 50]}``. While any of
    their replications are still to be run, a frame has a last column, INCOMPLETE, that counts them.
    """

    def __init__(
        self,
        settings: Mapping[str, Any],
        cells: list[Cell],
        store: Store,
        study: Definition | None = None,
    ) -> None:
        self.cells, self._settings, self._store, self._study = cells, settings, store, study
        self._inference = WaldRule(settings["level"], settings["alternative"])

    @cached_property
    def findings(self) -> Findings:
        summaries = ((cell, self._store.summary(cell)) for cell in self.cells)
        results = [CellResults(c, s, self._store.chunks(c)) for c, s in summaries if s is not None]
        if not results:
            raise ValueError("The study has no finished chunk yet.")
        return Findings(self.cells, results, self._inference)

    @cached_property
    def _binder(self) -> Binder:
        described = [dict(self._settings), *([c.scenario, c.estimators] for c in self.cells)]
        if self._study is None and (mentions(described, "code") or mentions(described, "sha256")):
            raise ValueError(
                "This needs the study's own code or data, which its folder does not hold. "
                "Use the study itself, or its file, in place of the folder."
            )
        return Binder(self._study or Definition(**self._settings))

    def _setup(self, cell: Cell) -> Any:
        setup = self._binder.bind_again(cell)
        now, then = ((each.scenario, each.estimators) for each in (setup.cell, cell))
        if self._study is not None and now != then:
            raise ValueError(
                "A setting of the study, such as an array, has been changed in place since these "
                "results were made. Run the study again, or undo the change."
            )
        return setup

    def _recomputed(self, cell: Cell, count: int) -> Iterator[dict[str, Replicates]]:
        if count < cell.replications:
            raise ValueError("Only summaries were kept, and they are incomplete. Finish the run.")
        setup = self._setup(cell)
        if setup.cell.stamps != cell.stamps:  # a folder that other libraries wrote
            from manyfit.study.store.audit import changed_code

            if changes := changed_code(cell, setup, cast("Folder", self._store)):
                raise ValueError(f"Estimates were not kept, and {changes[0]}.")
        for first in range(0, count, cell.chunk):
            job = Job(
                cell.id, first, min(first + cell.chunk, count), (*cell.estimators,), False, count
            )
            yield perform(setup, job, self._inference).estimates

    def _chosen(self, where: Where, need: Sequence[Column] | bool = False) -> Findings:
        """Estimates that were not kept are computed again if needed: the draws never change."""
        cells = [self.cells[i] for i in select([cell.labels for cell in self.cells], where)]
        wanted, results = {cell.id for cell in cells}, []
        for cell, summary, chunks in self.findings.results:
            needed = need if isinstance(need, bool) else needs_estimates(need, summary)
            if chunks is None and needed:
                chunks = partial(self._recomputed, cell, summary.replications)
            if cell.id in wanted:
                results.append(CellResults(cell, summary, chunks))
        if not results:
            raise ValueError("Those cells have no finished chunk yet.")
        return Findings(cells, results, self._inference)

    def _apart(self, column: str) -> str:
        """A factor keeps its name, such as "error", if one of our columns has the same."""
        return f"{column}_" if column in self.findings.factors else column

    def _frame(
        self, chosen: Findings, rows: Iterable[tuple[Cell, Sequence[Any]]], names: Sequence[str]
    ) -> "pd.DataFrame":
        import pandas as pd

        factors = self.findings.factors
        records = [(*map(cell.labels.get, factors), *rest) for cell, rest in rows]
        return pd.DataFrame(records, columns=[*factors, *map(self._apart, names)]).assign(
            **chosen.unfinished
        )

    def summary(
        self,
        measures: Names = None,
        terms: Names = None,
        *,
        common: bool = False,
        where: Where = None,
    ) -> "pd.DataFrame":
        """A row per cell, estimator, term and measure, with its Monte Carlo error.

        By default it has every built-in measure but ``time``, and any added ones in the table.
        """
        asked = _listed(measures)
        for measure in asked or ():
            check_choice("measure", measure, [m for m in (*BUILT_IN, *ADDED) if m not in PAIRED])
        columns = self.findings.columns(asked or self._usual_measures, _listed(terms))
        findings = self._chosen(where, columns if asked else False)
        found = list(findings.find(columns, common))
        if asked == ["time"] and not found:
            raise findings.lacking(columns)
        rows = ((cell, (name, c.term, c.measure, *measured)) for cell, name, c, measured in found)
        return self._frame(findings, rows, ["estimator", "term", "measure", *Performance._fields])

    def compare(
        self, baseline: str, terms: Names = None, *, common: bool = False, where: Where = None
    ) -> "pd.DataFrame":
        """Each estimator against ``baseline``, paired on the replications where both succeeded."""
        findings = self._chosen(where)
        check_choice("baseline", baseline, findings.estimators)
        found = findings.find(findings.columns(PAIRED, _listed(terms), baseline), common)
        rows = ((cell, (name, baseline, c.term, c.measure, *m)) for cell, name, c, m in found)
        return self._frame(
            findings, rows, ["estimator", "baseline", "term", "measure", *Performance._fields]
        )

    def failures(self) -> "pd.DataFrame":
        """The number and rate of failed fits, by cell, estimator, cause and any message.

        ``replication`` is the first with that message, for ``replay``.
        """

        def rows() -> Iterator[tuple[Cell, Sequence[Any]]]:
            for cell, summary, _ in self.findings.results:
                total = summary.replications
                for name in cell.estimators:
                    for code, count in summary.failures(name).items():
                        said: list[Any] = [
                            (m.times, m.text, m.first) for m in summary.said(name, code)
                        ]
                        if silent := count - sum(times for times, *_ in said):
                            said.append((silent, "", None))
                        for times, *rest in said:
                            yield cell, (name, CAUSES[code], times, total, times / total, *rest)

        names = ["cause", "failures", "replications", "failure_rate", "message", "replication"]
        frame = self._frame(self.findings, rows(), ["estimator", *names])
        return frame.astype({"replication": "Int64"})

    def warnings(self) -> "pd.DataFrame":
        """The same for the warnings that functions in ordinary Python gave."""
        rows = (
            (cell, (name, m.times, total, m.times / total, m.text, m.first))
            for cell, summary, _ in self.findings.results
            for total in [summary.replications]
            for name in cell.estimators
            for m in summary.said(name, 0)
        )
        names = ["warnings", "replications", "warning_rate", "message", "replication"]
        return self._frame(self.findings, rows, ["estimator", *names])

    def estimates(self, terms: Names = None, *, where: Where = None) -> "pd.DataFrame":
        """A row per cell, estimator, replication and term."""
        import pandas as pd

        from manyfit.study.store.parquet import long_form

        findings, frames, asked = self._chosen(where, True), [], _listed(terms)
        findings.columns([], asked)
        causes = np.array([CAUSES.get(code) for code in range(max(CAUSES) + 1)], object)
        for cell, _, chunks in findings.results:
            levels = {factor: cell.labels.get(factor) for factor in self.findings.factors}
            for chunk in chunks() if chunks else ():
                for name in cell.estimators:
                    columns = long_form(chunk[name])
                    columns["term"] = np.array(chunk[name].terms, object)[columns["term"]]
                    columns["status"] = causes[columns["status"]]
                    columns = {self._apart(column): values for column, values in columns.items()}
                    frame = pd.DataFrame(levels | {"estimator": name} | columns)
                    frames.append(frame if asked is None else frame[frame["term"].isin(asked)])
        # A chunk with no message has a column of another type than one that has some.
        return pd.concat(frames, ignore_index=True).infer_objects().assign(**findings.unfinished)

    @cached_property
    def _own_table(self) -> tuple[list[Column], list[str]]:
        """The study's columns, and a note of any whose measure this process has not defined."""
        texts, findings = self._settings["table"], self.findings
        absent = [text for text in texts if text.partition(":")[0] not in (*BUILT_IN, *ADDED)]
        columns = [parse_column(text, findings.estimators) for text in texts if text not in absent]
        note = f"Not shown: {', '.join(absent)}. Import the code that defines it (--import FILE)."
        return columns or findings.usual_columns(), [note] if absent else []

    @property
    def _usual_measures(self) -> list[str]:
        added = (column.measure for column in self._own_table[0] if column.measure in ADDED)
        return [*MEASURES, *dict.fromkeys(added)]

    def _columns(self, texts: Names, where: Where) -> tuple[Findings, list[Column]]:
        """Those asked for, or else the study's own."""
        columns = [parse_column(text, self.findings.estimators) for text in _listed(texts) or ()]
        self.findings.columns([], [column.term for column in columns if column.term])
        columns = list(dict.fromkeys(columns or self._own_table[0]))
        closed = self.findings.closed(columns)
        return self._chosen(where, closed), columns if len(self.findings.estimands) > 1 else closed

    def _wording(
        self, title: str | None, labels: Mapping[str, str] | None, digits: int | None = None
    ) -> Wording:
        check_count("digits", digits, words=[None], most=MOST_PLACES)
        if labels is not None:
            check_labels(labels)
            cells, findings = (cell.labels for cell in self.cells), self.findings
            check_labelled(labels, cells, findings.estimators, findings.terms)
        names = {} if self.findings.coefficients else {"term": "estimand"}
        names |= {**self._settings.get("labels", {}), **(labels or {})}
        title = self._settings["title"] if title is None else title
        return Wording(title, Labels(names), self._settings["notes"], digits)

    def _tables(self, columns: Names, where: Where, common: bool, wording: Wording) -> StudyTables:
        findings, chosen = self._columns(columns, where)
        notes = [*wording.notes, *(() if columns else self._own_table[1])]
        tables = StudyTables(findings, chosen, common, wording._replace(notes=notes))
        if not tables.columns:
            raise findings.lacking(chosen)
        return tables

    def table(
        self,
        columns: Names = None,
        format: str = "text",
        *,
        common: bool = False,
        where: Where = None,
        labels: Mapping[str, str] | None = None,
        title: str | None = None,
        digits: int | None = None,
    ) -> str:
        """``columns`` are written "measure:term", or "measure" for each estimand in turn.

        ``labels`` rename factors, estimators, terms, measures, columns and levels ("n:30").
        ``digits`` fixes the decimals, which otherwise follow each column's Monte Carlo errors.
        CSV is tidy and unrounded, keeps the study's names, and by default has every measure.
        """
        check_choice("format", format, FORMATS)
        wording = self._wording(title, labels, digits)
        if format != "csv":
            return self._tables(columns, where, common, wording).render(format)
        findings, chosen = self._columns(columns, where)
        if not columns:
            others = [c for c in chosen if c.baseline or c.measure == "time"]
            chosen = findings.columns(self._usual_measures, None) + others
        if not (table := tidy_table(findings, chosen, common)).rows:
            raise findings.lacking(chosen)
        return table.render("csv")

    def overview(
        self,
        columns: Names = None,
        *,
        common: bool = False,
        where: Where = None,
        labels: Mapping[str, str] | None = None,
        title: str | None = None,
        digits: int | None = None,
    ) -> str:
        """A compact text: the first column in every cell, then each column across the cells."""
        return self._tables(columns, where, common, self._wording(title, labels, digits)).overview()

    def plot(
        self,
        column: str | None = None,
        kind: str | None = None,
        *,
        x: str | None = None,
        y: str | None = None,
        common: bool = False,
        where: Where = None,
        labels: Mapping[str, str] | None = None,
        title: str | None = None,
        scale: str | None = None,
        x_scale: str | None = None,
        limits: Pair = None,
        free: bool = False,
        size: Pair = None,
        path: str | Path | None = None,
    ) -> "Figure":
        """``kind`` is "line", "lollipop", "zip", "heatmap" or "nested"; x and y are factors.

        ``scale`` is the measure's and ``x_scale`` the factor's: "linear", "log" or "symlog".
        ``limits`` bound the measure, and ``free`` gives each panel its own range of it. ``size``
        is in inches. ``labels`` are as in ``table``.
        """
        from manyfit.report import study_plots

        if column is None and kind == "zip":
            slope = self.findings.coefficients and "x1" in self.findings.terms
            column = "coverage:x1" if slope else "coverage"
        findings, (chosen, *_) = self._columns([column or str(self._own_table[0][0])], where)
        findings = self._chosen(where, True) if kind == "zip" else findings
        layout = study_plots.Layout(kind, x, y, scale, x_scale, limits, free, size)
        return study_plots.plot(
            findings, chosen, common, self._wording(title, labels), layout, path
        )

    def replay(self, replication: int, cell: Where = None, estimators: Names = None) -> Replay:
        """One replication's data and fits. ``cell`` is a position, or enough levels to tell."""
        found = select([each.labels for each in self.cells], cell, one=True)
        return replay(self._setup(self.cells[found[0]]), replication, estimators)

    def __str__(self) -> str:
        return self.table().rstrip("\n")

    def __repr__(self) -> str:
        return f"<study results: {len(self.cells):,} cells>"

    def _repr_html_(self) -> str:
        return self.table(format="html")


def open_folder(folder: str | Path) -> Any:
    """The manifest and the store of a stored study."""
    from manyfit.study.store.folder import Folder
    from manyfit.study.store.manifest import read_manifest

    root = Path(folder).expanduser()
    manifest = read_manifest(root) if root.is_dir() else None
    if manifest is None:
        raise ValueError(f"{root} holds no study. Give a folder that --out has written results to.")
    return manifest, Folder(root, manifest.inference, manifest.estimates)


def load_study(folder: str | Path) -> StudyResults:
    """The results stored in a folder, finished or not. None of the study's code is run."""
    manifest, store = open_folder(folder)
    return StudyResults(manifest.definition, manifest.cells, store)
