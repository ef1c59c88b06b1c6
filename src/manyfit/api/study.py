"""Simulation studies: define one, run it, and look at one replication."""

import dataclasses
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

from manyfit.api.study_file import locate, read_table
from manyfit.api.study_results import StudyResults, load_study
from manyfit.estimators.settings import within
from manyfit.report.progress import Progress
from manyfit.report.stderr import on_terminal, say
from manyfit.study.define.binding import Binder
from manyfit.study.define.definition import Definition, name_of, select
from manyfit.study.run import runner
from manyfit.study.run.planning import Plan, plan
from manyfit.study.run.replay import Replay, replay
from manyfit.study.store.checkpoints import Checkpoints

__all__ = ["Study", "StudyResults", "load_study"]


class Study(Definition):
    """A scenario and named estimators, over the cells of a grid.

    ``scenario`` is a ``scenarios.Regression``, or a function that returns ``(x, y, truth)`` or two
    dicts, ``(columns, truths)``. ``estimators`` maps names to estimators, to functions, or to
    tables such as ``{"method": OLS(), "formula": "y ~ dose", "estimands": {"effect": "dose"}}``.
    Functions are compiled, except that a scenario of ``rng`` and an estimator of ``frame`` are
    ordinary Python, and run in worker processes.

    ``statistics`` maps names to functions of ``fit``. ``grid`` maps factors to their levels, and
    ``cells`` lists cells one by one. A factor sets the scenario's setting or a function's parameter
    of the same name, and any setting written "$factor".

    ``test_set`` is the number of fresh rows on which to score predictions. ``timing`` records the
    time of compiled fits too.

    ``level`` and ``alternative`` are those of the intervals and tests. ``target``, such as
    ``{"measure": "mse:slopes", "relative": 0.01}``, adds replications until it is met. ``table``
    lists the default table's columns, and ``labels`` says how tables and plots show names.
    """

    @classmethod
    def load(cls, study: str | Path) -> Self:
        """A built-in study by its name, or a TOML file."""
        path = locate(study)
        with within(str(study)):
            return cls(**read_table(path))

    def replace(self, **changes: Any) -> Self:
        """A copy with some of its arguments changed."""
        return dataclasses.replace(self, **changes)

    def run(
        self,
        out: str | Path | None = None,
        *,
        keep_estimates: bool | None = None,
        shard: str | tuple[int, int] | None = None,
        client: Any = None,
        progress: bool | None = None,
        redo: bool = False,
    ) -> StudyResults:
        """Run whatever ``out`` does not hold yet, or everything in memory.

        A folder keeps every estimate unless ``keep_estimates`` is false. Memory keeps them while
        they are few. ``shard="2/8"`` runs one of eight shares of the work, and ``client``, a Dask
        client or a scheduler's address, runs it on a cluster. ``progress`` is by default shown on a
        terminal, and whenever results are stored.

        A folder refuses a study that has changed. ``redo=True`` runs again just what has, and keeps
        the old results in the folder's "set-aside".

        A run in memory that lasts more than some seconds keeps checkpoints until it returns, and
        the same study resumes from them.
        """
        folder = None if out is None else Path(out).expanduser()
        options = runner.Options(folder, keep_estimates, shard, client, redo)
        with self._running(options, progress) as results:
            self._warn_of_shortfall(results)
            return results

    @contextmanager
    def _running(self, options: runner.Options, progress: bool | None) -> Iterator[StudyResults]:
        """The results, whose checkpoints are kept unless the block ends without an error."""
        shown = (options.out is not None or on_terminal()) if progress is None else progress
        with Checkpoints((lambda _: None) if progress is False else say) as checkpoints:
            with Progress(options.out) if shown else nullcontext(runner.Observer()) as observer:
                cells, store = runner.run(self, options, observer, checkpoints, say)
            yield StudyResults(vars(self), cells, store, self)

    def _warn_of_shortfall(self, results: StudyResults) -> None:
        if self.target is None:
            return
        each, measure = results.findings.results, self.target["measure"]
        ratios = [(runner.shortfall(cell, summary, self), cell) for cell, summary, _ in each]
        if all(ratio is None for ratio, _ in ratios):
            raise ValueError(
                f"target: no estimator has the measure {measure!r} in its summaries. "
                f"The terms are {', '.join(results.findings.terms)}."
            )
        if short := [cell for ratio, cell in ratios if ratio and ratio > 1]:
            warnings.warn(
                f"{len(short)} cell(s) reached the most replications allowed before the target, "
                f"first [{name_of(short[0].labels)}]. Raise target.most to go on.",
                stacklevel=3,
            )

    def plan(self, keep_estimates: bool = True) -> Plan:
        """Check the study, and estimate its time, memory and disk from a short trial."""
        return plan(self, keep_estimates)

    def replay(
        self,
        replication: int,
        cell: Mapping[str, Any] | int | None = None,
        estimators: str | Sequence[str] | None = None,
    ) -> Replay:
        """One replication's data and fits. ``cell`` is a position, or enough levels to tell.

        Ordinary Python runs in this process, so an exception is raised again, for a debugger.
        """
        binder = Binder(self)
        found = select([point.labels for point in binder.points], cell, one=True)
        return replay(binder.bind(binder.points[found[0]], trial=False), replication, estimators)
