"""What a study gives back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from manyfit.core.checks import check_choice
from manyfit.core.status import Status
from manyfit.report.study_tables import StudyTables
from manyfit.report.tables import FORMATS
from manyfit.study.define.binding import Binder
from manyfit.study.define.cells import Cell
from manyfit.study.define.definition import Definition, select
from manyfit.study.define.settings import mentions
from manyfit.study.measures.performance import (
    ALIASES,
    MEASURES,
    PAIRED,
    Column,
    Performance,
    parse_column,
)
from manyfit.study.measures.results import CellResults, Findings
from manyfit.study.measures.summary import WaldRule
from manyfit.study.run.jobs import Job, perform
from manyfit.study.run.replay import Replay, replay
from manyfit.study.run.replication import Replicates
from manyfit.study.run.runner import Store

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from manyfit.study.store.folder import Folder

Names = str | Sequence[str] | None
Where = Mapping[str, Any] | int | None
_SECOND_PASS = "bias_eliminated_coverage"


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

    def _chosen(self, where: Where, need_estimates: bool = False) -> Findings:
        """Estimates that were not kept are computed again, since the draws never change."""
        cells = [self.cells[i] for i in select([cell.labels for cell in self.cells], where)]
        wanted, results = {cell.id for cell in cells}, []
        for cell, summary, chunks in self.findings.results:
            if chunks is None and need_estimates:
                chunks = partial(self._recomputed, cell, summary.replications)
            if cell.id in wanted:
                results.append(CellResults(cell, summary, chunks))
        if not results:
            raise ValueError("Those cells have no finished chunk yet.")
        return Findings(cells, results, self._inference)

    def _frame(
        self, chosen: Findings, rows: Iterable[tuple[Cell, Sequence[Any]]], names: Sequence[str]
    ) -> "pd.DataFrame":
        import pandas as pd

        factors = self.findings.factors
        records = [(*map(cell.labels.get, factors), *rest) for cell, rest in rows]
        return pd.DataFrame(records, columns=[*factors, *names]).assign(**chosen.unfinished)

    def summary(
        self,
        measures: Names = None,
        terms: Names = None,
        *,
        common: bool = False,
        where: Where = None,
    ) -> "pd.DataFrame":
        """A row per cell, estimator, term and measure, with its Monte Carlo error."""
        asked = _listed(measures)
        for measure in asked or ():
            check_choice("measure", measure, [*MEASURES, *ALIASES])
        findings = self._chosen(where, _SECOND_PASS in (asked or ()))
        found = findings.find(findings.columns(asked or MEASURES, _listed(terms)), common)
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
        """The number of failed fits by cell, estimator and cause."""
        rows = (
            (cell, (name, Status(code).name, count, summary.replications))
            for cell, summary, _ in self.findings.results
            for name in cell.estimators
            for code, count in summary.failures(name).items()
        )
        return self._frame(self.findings, rows, ["estimator", "cause", "failures", "replications"])

    def estimates(self, terms: Names = None, *, where: Where = None) -> "pd.DataFrame":
        """A row per cell, estimator, replication and term."""
        import pandas as pd

        from manyfit.study.store.parquet import long_form

        findings, frames, asked = self._chosen(where, True), [], _listed(terms)
        findings.columns([], asked)
        causes = np.array([status.name for status in Status], object)
        for cell, _, chunks in findings.results:
            levels = {factor: cell.labels.get(factor) for factor in self.findings.factors}
            for chunk in chunks() if chunks else ():
                for name in cell.estimators:
                    columns = long_form(chunk[name])
                    columns["term"] = np.array(chunk[name].terms, object)[columns["term"]]
                    columns["status"] = causes[columns["status"]]
                    frame = pd.DataFrame(levels | {"estimator": name} | columns)
                    frames.append(frame if asked is None else frame[frame["term"].isin(asked)])
        return pd.concat(frames, ignore_index=True).assign(**findings.unfinished)

    def _columns(
        self, texts: Sequence[str], where: Where, strict: bool = True
    ) -> tuple[Findings, list[Column]]:
        columns = [parse_column(text, self.findings.estimators) for text in texts]
        self.findings.columns([], [c.term for c in columns if c.term and strict])
        return self._chosen(where, any(c.measure == _SECOND_PASS for c in columns)), columns

    def table(
        self,
        columns: Names = None,
        format: str = "text",
        *,
        common: bool = False,
        where: Where = None,
    ) -> str:
        """``columns`` are written "measure:term". CSV is tidy, and by default has every measure."""
        check_choice("format", format, FORMATS)
        texts = _listed(columns) or self._settings["table"]
        findings, chosen = self._columns(texts, where, strict=bool(columns))
        if format == "csv" and not columns:
            paired = [column for column in chosen if column.baseline]
            chosen = findings.columns(MEASURES, None) + paired
        tables = StudyTables(
            findings, chosen, common, self._settings["title"], self._settings["notes"]
        )
        if not tables.columns:
            raise ValueError(f"No estimator has the measure {' or '.join(texts)}.")
        return tables.render(format)

    def plot(
        self,
        column: str | None = None,
        kind: str = "line",
        *,
        x: str | None = None,
        y: str | None = None,
        common: bool = False,
        where: Where = None,
        path: str | Path | None = None,
    ) -> "Figure":
        """``kind`` is "line", "lollipop", "zip", "heatmap" or "nested"; x and y are factors."""
        from manyfit.report import study_plots

        if column is None:
            column = self._settings["table"][0]
            column = "coverage:x1" if "x1" in self.findings.terms and kind == "zip" else column
        findings, (chosen,) = self._columns([column], where)
        findings = self._chosen(where, True) if kind == "zip" else findings
        return study_plots.plot(findings, chosen, kind, x, y, common, self._settings["title"], path)

    def replay(self, replication: int, cell: Where = None) -> Replay:
        """One replication's data and fits. ``cell`` is a position, or enough levels to tell."""
        found = select([each.labels for each in self.cells], cell, one=True)
        return replay(self._setup(self.cells[found[0]]), replication)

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
    inference = WaldRule(manifest.definition["level"], manifest.definition["alternative"])
    return manifest, Folder(root, inference, manifest.estimates)


def load_study(folder: str | Path) -> StudyResults:
    """The results stored in a folder, finished or not. None of the study's code is run."""
    manifest, store = open_folder(folder)
    return StudyResults(manifest.definition, manifest.cells, store)
