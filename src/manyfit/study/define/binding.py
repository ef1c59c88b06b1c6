"""From a definition to a checked program for each cell. Nothing here compiles or draws."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from manyfit.batch.code.identity import Code, holds_code, is_users
from manyfit.batch.layout import devices, divide_up, engine_settings, layout_for, power_of_two
from manyfit.core.checks import check_choice
from manyfit.core.clusters import cluster_workload
from manyfit.core.value import cast
from manyfit.estimators.function import ESTIMATOR_INPUTS, Call, FunctionEstimator, pop_model
from manyfit.estimators.settings import construct, defaults_of, within
from manyfit.scenarios.base import Scenario
from manyfit.scenarios.function import SCENARIO_INPUTS, FunctionScenario
from manyfit.study.define.cells import Cell
from manyfit.study.define.columns_check import check_terms
from manyfit.study.define.definition import Definition, GridPoint, name_of
from manyfit.study.define.settings import describe, digest, fill
from manyfit.study.define.specs import Factors, as_table, class_and_settings
from manyfit.study.define.stamps import programs
from manyfit.study.define.tracing import Tracer
from manyfit.study.run.analysis import QUANTITIES, Analysis
from manyfit.study.run.replication import Replication, Sampler
from manyfit.study.run.statistics import STATISTIC_INPUTS, Statistic, built_in_statistic

MOST_BYTES = 2**31  # that the fits of one data set may work on
MOST_CHUNKS = 2_000_000
_CHUNK_NUMBERS = 2**26  # about a second's work for one core
_MOST_PER_CHUNK = 2**14


@dataclass(frozen=True)
class Setup:
    """A cell, ready to run."""

    cell: Cell
    source: Sampler
    analyses: dict[str, Analysis]
    row_numbers: int  # that one replication works on at a time; estimators take turns
    tracer: Tracer

    @property
    def ordinary(self) -> bool:
        """Whether any part is ordinary Python."""
        return False

    @property
    def paddable(self) -> bool:
        return (
            self.source.rows is None
            and self.source.scenario.nested
            and all(
                each.estimator.paddable and each.groups is None and not each.statistics
                for each in self.analyses.values()
            )
        )

    def padded(self, rows: int) -> "Setup":
        """The same results from a program for more rows, of which the later get weight zero."""
        scenario = self.source.scenario.replace(n=rows)
        source = self.source.replace(scenario=scenario, rows=float(self.cell.n))
        numbers = row_numbers(self.analyses, rows, self.cell.p)
        return dataclasses.replace(self, source=source, row_numbers=numbers)

    def task(self, names: Collection[str]) -> Replication:
        return Replication(self.source, tuple(self.analyses[name] for name in sorted(names)))

    def _own_code(self, name: str) -> Code:
        """Beyond the scenario's draws. A scenario can also add statistics to every fit."""
        if holds_code(self.analyses[name]) or is_users(type(self.source.scenario).statistics):
            return self.tracer.code(self.task([name]))
        return ()

    def code(self, names: Collection[str]) -> Code:
        """The user's code in ``task(names)``, traced once a run and not once a chunk."""
        return sum(map(self._own_code, sorted(names)), self.tracer.code(self.source))

    def stamps(self) -> dict[str, Any]:
        """What would compute the cell's results in this process."""
        stamp = self.tracer.stamp
        estimators = {name: stamp(a, self._own_code(name)) for name, a in self.analyses.items()}
        return {"scenario": stamp(self.source, self.code([])), "estimators": estimators}


def row_numbers(analyses: dict[str, Analysis], n: int, p: int) -> int:
    return n * p + max(analysis.workload(n, p) for analysis in analyses.values())


def key_from(*description: Any) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(digest(description)), ">u4").astype(np.uint32)


class Binder:
    """``stored`` are a folder's cells, whose draws must not change. Chunks suit ``platform``."""

    def __init__(
        self, definition: Definition, stored: Sequence[Cell] = (), platform: str | None = None
    ) -> None:
        self._stored, self._platform = {cell.id: cell for cell in stored}, platform
        for cls in definition.imports:
            cls.register()  # another study's file may since have taken its name
        self.definition, self.points = definition, definition.points()
        self._factors = Factors(self.points)
        self._tracer = Tracer(self._factors.varying)

    def setups(self) -> list[Setup]:
        self._factors.check_used(self.definition)
        setups = [self.bind(point) for point in self.points]
        chunks = sum(divide_up(each.cell.replications, each.cell.chunk) for each in setups)
        if chunks > MOST_CHUNKS:
            raise ValueError(
                f"The study has {chunks:,} chunks of work, and the limit is {MOST_CHUNKS:,}. "
                "Use fewer replications, or set a larger chunk."
            )
        check_terms(self.definition, self._terms(setups))
        return setups

    def bind_again(self, cell: Cell) -> Setup:
        """A cell that has results, if the code is still that which gave them."""
        self._tracer.forget()
        points = (point for point in self.points if point.id == cell.id)
        setup = self.bind(next(points, GridPoint(cell.values, cell.labels)))
        if programs(setup.cell.stamps) != programs(cell.stamps):
            raise ValueError(
                "The study's code, or a value that it reads, has changed since these results were "
                "made. Run the study again, or undo the change."
            )
        return setup

    def _terms(self, setups: list[Setup]) -> Iterator[str]:
        p = max(setup.cell.p for setup in setups)
        yield from ("intercept", *QUANTITIES, *(f"x{j}" for j in range(p)))
        for task in (setup.task([name]) for setup in setups for name in setup.analyses):
            yield from self._tracer.probe(task)[1].quantities

    def bind(self, point: GridPoint) -> Setup:
        study = self.definition
        where = f" in the cell [{name_of(point.labels)}]" if point.labels else ""
        with engine_settings():
            with within(f"scenario{where}"):
                source, scenario = self._source(point)
                shapes = self._tracer.probe(source)
            analyses, estimators = {}, {}
            for name, spec in study.estimators.items():
                with within(f"estimators.{name}{where}"):
                    table = as_table(spec, "method", point)
                    if self._factors.applies(table.pop("only", {}), point):
                        analyses[name], estimators[name] = self._analysis(
                            name, table, point, source
                        )
        if not analyses:
            raise ValueError(f"No estimator applies{where}.")

        n, p = shapes.data.x.shape
        numbers = row_numbers(analyses, n, p) + cluster_workload(shapes.data.clusters, p)
        if 8 * numbers > MOST_BYTES:
            raise ValueError(
                f"One data set{where} needs about {8 * numbers / 2**30:,.1f} GiB, and the limit is "
                f"{MOST_BYTES // 2**30} GiB. Use fewer rows or columns."
            )
        work = n * p + sum(analysis.workload(n, p) for analysis in analyses.values())
        chunk = min(power_of_two(_CHUNK_NUMBERS // work), _MOST_PER_CHUNK)
        if (platform := self._platform or devices()[0].platform) != "cpu":
            chunk = max(chunk, layout_for(8 * numbers, platform).block)
        sizes = n, p, study.chunk or chunk, study.replications
        values = describe(point.values)
        cell = Cell(point.id, point.labels, values, *sizes, study.seed, scenario, estimators)
        setup = Setup(cell, source, analyses, numbers, self._tracer)
        return dataclasses.replace(setup, cell=dataclasses.replace(cell, stamps=setup.stamps()))

    def _source(self, point: GridPoint) -> tuple[Sampler, Any]:
        study = self.definition
        table = as_table(study.scenario, "kind", point)

        def source(scenario: Scenario) -> Sampler:
            keys = key_from(study.seed, describe(point.values)), key_from(study.seed)
            return Sampler(cast(scenario, np.float64), *keys)

        if "function" in table:
            call = self._tracer.call(
                table, point, SCENARIO_INPUTS, lambda call: source(FunctionScenario(call))
            )
            return source(FunctionScenario(call)), describe(table)
        cls, settings = class_and_settings(table, "kind", "regression")
        own = {name: f"${name}" for name in defaults_of(cls) if name in point.values}
        scenario = construct(cls, fill(settings | own, point.values))
        scenario.check()
        return source(scenario), describe(scenario)

    def _analysis(
        self, name: str, table: dict[str, Any], point: GridPoint, source: Sampler
    ) -> tuple[Analysis, Any]:
        def task(analysis: Analysis) -> Replication:
            return Replication(source, (cast(analysis, np.float64),))

        se, data = table.pop("se", None), self._tracer.probe(source).data
        if "function" in table:
            described, model = describe(table), pop_model(table)

            def analysis_of(call: Call, se: Any = None) -> Analysis:
                settings = {"function": call, "in_study": True} | model
                return Analysis(construct(FunctionEstimator, settings), se=se)

            call = self._tracer.call(table, point, ESTIMATOR_INPUTS, lambda c: task(analysis_of(c)))
            analysis = analysis_of(call, se)
        else:
            cls, settings = class_and_settings(table, "method", name)
            estimator = construct(cls, fill(settings, point.values))
            estimator.check(*data.x.shape)
            described = describe(estimator)
            estimator, given = estimator.prepare(data)
            analysis = Analysis(estimator, None if given is data else given.groups, se)
        if se is not None:
            described["se"] = describe(se)

        def task_with(label: str, call: Call) -> Replication:
            return task(analysis.replace(statistics={label: Statistic(call)}))

        statistics, level = {}, self.definition.level
        for label, spec in self.definition.statistics.items():
            with within(f"statistics.{label}"):
                own = as_table(spec, "test", point)
                if name not in self._chosen(own.pop("estimators", [*self.definition.estimators])):
                    continue
                if "function" in own:
                    use = partial(task_with, label)
                    statistic = Statistic(self._tracer.call(own, point, STATISTIC_INPUTS, use))
                else:
                    statistic, own = built_in_statistic(own, level), {"level": level} | own
                statistics[label] = statistic
                described.setdefault("statistics", {})[label] = describe(own)
        analysis = analysis.replace(statistics=statistics)
        if se is not None or statistics or holds_code(analysis):
            self._tracer.probe(task(analysis))
        return cast(analysis, np.float64), described

    def _chosen(self, estimators: str | list[str]) -> list[str]:
        names = [estimators] if isinstance(estimators, str) else estimators
        for name in names:
            check_choice("estimator", name, self.definition.estimators)
        return names
