"""Measures, tables and plots for estimates that were made elsewhere."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NoReturn

from manyfit.api.study_results import Names, StudyResults, Where
from manyfit.core.checks import check_choice
from manyfit.scenarios.base import check_range
from manyfit.study.define.cells import Cell
from manyfit.study.measures.intervals import WaldRule
from manyfit.study.measures.summary import summarise as summary_of
from manyfit.study.store.memory import Held, MemoryStore

Name = str | Literal[False] | None


class _Summarised(StudyResults):
    def replay(self, replication: int, cell: Where = None, estimators: Names = None) -> NoReturn:
        raise ValueError("These estimates were made elsewhere, so there is nothing to replay.")


def summarise(
    frame: Any,
    truth: float | str | Mapping[Any, float] | None = None,
    estimate: str = "estimate",
    se: Name = None,
    estimator: Name = None,
    replication: Name = None,
    by: str | Sequence[str] | None = None,
    *,
    term: Name = None,
    df: float | Name = None,
    lower: Name = None,
    upper: Name = None,
    p_value: Name = None,
    seconds: Name = None,
    error: Name = None,
    warning: Name = None,
    level: float = 0.95,
    alternative: str = "two-sided",
) -> StudyResults:
    """A study's results from a table with a row for each replication, estimator and estimand.

    ``frame`` is a data frame or a file's path. The other arguments name its columns. One left out
    is looked for under its own name (``df`` as "df_interval"), and False says there is none.

    ``by`` names the factors, whose levels make the cells. ``truth`` is a number, a column, or a
    mapping from the estimands in ``term`` or from one factor's levels. ``df`` may be a number; with
    none, Wald intervals and tests use the normal distribution. ``lower``, ``upper`` and ``p_value``
    take their place where they are given. A missing estimate counts as a failure.

    >>> results = summarise("from_r.csv", truth=0.5, estimate="b", estimator="method", by="n")
    >>> print(results.table(["bias", "coverage"]))
    """
    from manyfit.api.outside.table import EstimatesTable

    check_range("level", level, 0.5, 1 - 1e-6)
    check_choice("alternative", alternative, ["two-sided", "greater", "less"])
    columns = {
        "truth": truth, "estimate": estimate, "se": se, "estimator": estimator,
        "replication": replication, "term": term, "df": df, "lower": lower, "upper": upper,
        "p_value": p_value, "seconds": seconds, "error": error, "warning": warning,
    }  # fmt: skip
    table = EstimatesTable(frame, columns, [by] if isinstance(by, str) else list(by or ()))
    rule, store, cells = WaldRule(level, alternative), MemoryStore(True), list[Cell]()
    for labels, estimates, assumed in table.cells():
        count = len(next(iter(estimates.values())).status)
        cell = Cell(
            id=str(len(cells)), labels=labels, values=labels, n=0, p=len(table.estimands),
            chunk=count, replications=count, seed=0, scenario=None,
            estimators={name: {} for name in estimates}, estimands=table.estimands,
            degrees=dict.fromkeys(assumed, "the normal distribution"),
        )  # fmt: skip
        store.restore(cell, Held(summary_of(estimates, rule), {0: estimates}))
        cells.append(cell)
    settings = {"level": level, "alternative": alternative, "title": "", "table": ()}
    return _Summarised(settings | {"notes": table.notes}, cells, store)
