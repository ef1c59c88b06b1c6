"""A study's measures as rows, from whichever store holds it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from manyfit.core.checks import check_choice
from manyfit.study.define.cells import Cell
from manyfit.study.measures.performance import (
    OVERALL,
    PAIRED,
    Chunks,
    Column,
    Measures,
    Performance,
)
from manyfit.study.measures.summary import Summary, WaldRule


class Finding(NamedTuple):
    cell: Cell
    estimator: str
    column: Column
    measured: Performance


class CellResults(NamedTuple):
    cell: Cell
    summary: Summary
    chunks: Chunks | None  # of its estimates, if they were kept


class Findings:
    """``cells`` lists all the study's cells, and ``results`` those that have any."""

    def __init__(self, cells: list[Cell], results: list[CellResults], inference: WaldRule) -> None:
        self.cells, self.results, self.inference = cells, results, inference
        self.factors = list({factor: None for cell in cells for factor in cell.labels})
        self.estimators = list({name: None for cell in cells for name in cell.estimators})
        each = (terms for result in results for terms in result.summary.terms.values())
        self.terms = list({term: None for terms in each for term in terms})

    @property
    def missing(self) -> int:
        """Replications that are wanted and not yet done."""
        done = {result.cell.id: result.summary.replications for result in self.results}
        return sum(max(cell.replications - done.get(cell.id, 0), 0) for cell in self.cells)

    @property
    def unfinished(self) -> dict[str, int]:
        """The column that a tidy table gains while replications are missing."""
        return {"INCOMPLETE": missing} if (missing := self.missing) else {}

    @property
    def warning(self) -> str:
        """The same in words, or nothing."""
        missing = self.missing
        return f"INCOMPLETE: {missing:,} replications are still to be run." if missing else ""

    def columns(
        self, measures: Iterable[str], terms: Sequence[str] | None, baseline: str = ""
    ) -> list[Column]:
        for term in terms or ():
            check_choice("term", term, self.terms)
        return [
            Column(measure, term, baseline if measure in PAIRED else "")
            for measure in measures
            for term in ([""] if measure in OVERALL else terms or self.terms)
        ]

    def measures(self, result: CellResults, common: bool) -> Measures:
        return Measures(result.summary, self.inference, common, result.chunks)

    def find(self, columns: Sequence[Column], common: bool = False) -> Iterator[Finding]:
        """Those of the columns that are defined, for every cell and estimator."""
        for result in self.results:
            measures = self.measures(result, common)
            for name in result.cell.estimators:
                for column in columns:
                    if (measured := measures.get(name, *column)) is not None:
                        yield Finding(result.cell, name, column, measured)
