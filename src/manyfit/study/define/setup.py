"""A cell, ready to run."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from manyfit.batch.code.identity import Code, holds_code, is_users
from manyfit.batch.layout import engine_settings
from manyfit.study.define.cells import Cell
from manyfit.study.define.stamps import Stamp
from manyfit.study.define.tracing import Tracer
from manyfit.study.ordinary.program import Finished, Method, Program
from manyfit.study.ordinary.samples import Sample
from manyfit.study.ordinary.workers import run_in_worker
from manyfit.study.run.analysis import Analysis
from manyfit.study.run.replication import Replication
from manyfit.study.run.sources import Sampler
from manyfit.study.run.supply import Packer, drawn


@dataclass(frozen=True)
class Supply:
    """How a cell gets its data."""

    source: Sampler
    program: Program  # its ordinary Python, without the estimators
    packer: Packer
    tracer: Tracer
    n: int
    width: int  # the number of its columns
    data_numbers: int  # in one replication, with any test set

    def drawn(self, numbers: Sequence[Any]) -> list[Sample]:
        """By a compiled scenario."""
        code = self.tracer.code(self.source)
        with engine_settings():
            return drawn(self.source, numbers, row_numbers=self.data_numbers, code=code, threads=1)

    def run(
        self,
        methods: Mapping[str, Method],
        numbers: Sequence[int],
        samples: Sequence[Sample] | None = None,
        keep: bool = False,
    ) -> list[Finished]:
        """Ordinary Python, in a worker process."""
        program = self.program._replace(methods=dict(methods))
        return run_in_worker(self.tracer.run, program, numbers, samples, keep)

    def samples(self, numbers: Sequence[int]) -> list[Any]:
        """By either kind of scenario, with None where it fails."""
        if not self.source.supplied:
            return self.drawn(numbers)
        return [each.drawn.value for each in self.run({}, numbers, keep=True)]

    def truths(self, sample: Sample) -> dict[str, float]:
        return self.source.truths(sample)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Setup(Supply):
    cell: Cell
    analyses: dict[str, Analysis | Method]
    row_numbers: int  # that one replication works on at a time; estimators take turns
    named_truths: bool = False
    timing: bool = False
    # Of its ordinary Python, which another process is sent whole, and so need not read again.
    scenario_stamp: Stamp | None = None
    method_stamps: dict[str, Stamp] = field(default_factory=dict)

    @property
    def compiled(self) -> dict[str, Analysis]:
        return {name: each for name, each in self.analyses.items() if isinstance(each, Analysis)}

    @property
    def methods(self) -> dict[str, Method]:
        return {name: each for name, each in self.analyses.items() if isinstance(each, Method)}

    @property
    def ordinary(self) -> bool:
        """Whether any part is ordinary Python."""
        return self.source.supplied or bool(self.methods)

    @property
    def paddable(self) -> bool:
        source = self.source
        plain = not (self.ordinary or self.timing) and source.rows is None and source.tested is None
        return (
            plain
            and source.scenario.nested
            and all(
                each.estimator.paddable and each.groups is None and not each.statistics
                for each in self.compiled.values()
            )
        )

    def padded(self, rows: int) -> "Setup":
        """The same results from a program for more rows, of which the later get weight zero."""
        scenario = self.source.scenario.replace(n=rows)
        source = self.source.replace(scenario=scenario, rows=float(self.cell.n))
        numbers = row_numbers(self.compiled, rows, self.width)
        return dataclasses.replace(self, source=source, row_numbers=numbers)

    def task(self, names: Collection[str]) -> Replication:
        """The program of those that are compiled."""
        compiled = self.compiled
        return Replication(self.source, tuple(compiled[n] for n in sorted(names) if n in compiled))

    def _own_code(self, name: str) -> Code:
        """Beyond the scenario's draws. A scenario can also add statistics to every fit."""
        if holds_code(self.analyses[name]) or is_users(type(self.source.scenario).statistics):
            return self.tracer.code(self.task([name]))
        return ()

    def code(self, names: Collection[str]) -> Code:
        """The user's code in ``task(names)``, traced once a run and not once a chunk."""
        chosen = sorted(self.compiled.keys() & set(names))
        return sum(map(self._own_code, chosen), self.tracer.code(self.source))

    def stamps(self) -> dict[str, Any]:
        """What would compute the cell's results in this process."""
        stamp = self.tracer.stamp
        estimators = {name: stamp(a, self._own_code(name)) for name, a in self.compiled.items()}
        estimators |= {name: s for name, s in self.method_stamps.items() if name in self.analyses}
        scenario = self.scenario_stamp or stamp(self.source, self.code([]))
        return {"scenario": scenario, "estimators": estimators}


def row_numbers(analyses: Mapping[str, Any], n: int, p: int) -> int:
    compiled = (each for each in analyses.values() if isinstance(each, Analysis))
    return n * p + max((analysis.workload(n, p) for analysis in compiled), default=0)
