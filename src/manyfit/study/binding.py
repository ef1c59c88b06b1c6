"""From a definition to a checked program for each cell. Nothing here compiles or draws."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Real
from typing import Any, TypeVar

import jax
import numpy as np

from manyfit.batch.layout import devices, engine_settings, layout_for
from manyfit.core.checks import check_choice, choose, nearest
from manyfit.core.estimator import Estimator, cast
from manyfit.core.loop import Solver
from manyfit.estimators.catalogue import method_class
from manyfit.scenarios.base import Draw, Scenario
from manyfit.scenarios.catalogue import scenario_class
from manyfit.study import functions
from manyfit.study.analysis import Analysis, BootstrapCoverage, FunctionStatistic, Rejection
from manyfit.study.cells import Cell
from manyfit.study.definition import Definition, Point, name_of
from manyfit.study.functions import Call, FunctionEstimator, FunctionScenario
from manyfit.study.replication import Replication, Source
from manyfit.study.settings import (
    construct,
    describe,
    digest,
    fill,
    hashable,
    mentions,
    references,
    within,
)

T = TypeVar("T")

MOST_BYTES = 2**31  # that the fits of one data set may work on
_CHUNK_NUMBERS = 2**26  # about a second's work for one core
_MOST_PER_CHUNK = 2**14


@dataclass(frozen=True)
class Setup:
    """A cell, ready to run."""

    cell: Cell
    source: Source
    analyses: dict[str, Analysis]

    def task(self, names: Collection[str]) -> Replication:
        return Replication(self.source, tuple(self.analyses[name] for name in sorted(names)))

    @property
    def row_numbers(self) -> int:
        """The numbers that one replication works on at a time. Estimators take turns."""
        n = self.cell.n if self.source.rows is None else self.source.scenario.n  # type: ignore[attr-defined]
        return n * self.cell.p + max(a.workload(n, self.cell.p) for a in self.analyses.values())


def signature(tree: Any) -> Any:
    """Equal for arguments that share a compiled program."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(map(np.shape, leaves))


def key_from(*description: Any) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(digest(description)), ">u4").astype(np.uint32)


def _table(spec: Any, head: str) -> dict[str, Any]:
    """A scenario, estimator or statistic as a table, in which ``head`` says what it is."""
    if isinstance(spec, Mapping):
        return dict(spec)
    if isinstance(spec, type):
        raise ValueError(f"Give {spec.__name__}(...), not the class itself.")
    return {"function": spec} if callable(spec) else {head: spec}


def _class_and_settings(table: dict[str, Any], head: str, default: str) -> tuple[Any, Any]:
    base, find = (Scenario, scenario_class) if head == "kind" else (Estimator, method_class)
    if head not in table and (
        close := [key for key in table if get_close_matches(key, [head, "function"], cutoff=0.8)]
    ):
        check_choice("key", close[0], [head, "function"])
    settings = dict(table)
    chosen = settings.pop(head, default)
    return (
        (type(chosen), vars(chosen) | settings)
        if isinstance(chosen, base)
        else (find(chosen), settings)
    )


class Binder:
    def __init__(self, definition: Definition) -> None:
        self.definition, self.points = definition, definition.points()
        levels: dict[str, set[Any]] = {}
        for point in self.points:
            for name, value in point.values.items():
                levels.setdefault(name, set()).update([value] if isinstance(value, Real) else [])
        self._factors = list(levels)
        self._varying = [name for name in levels if len(levels[name]) > 1]
        self._traced: dict[Any, list[str]] = {}
        self._shapes: dict[Any, Any] = {}

    def setups(self) -> list[Setup]:
        self._check_factors()
        return [self.bind(point) for point in self.points]

    def _check_factors(self) -> None:
        """A misspelt factor would otherwise give cells that differ in name alone."""
        study, used = self.definition, set()
        specs = [study.scenario, *study.estimators.values(), *study.statistics.values()]
        for name in references([specs, [point.values for point in self.points]]):
            if name not in self._factors:
                raise ValueError(f"No factor supplies '${name}'.{nearest(name, self._factors)}")
            used.add(name)
        for point in self.points:
            for spec in specs if used < {*self._factors} else ():
                spec = fill({"": spec}, point.values).get("")
                function = spec.get("function") if isinstance(spec, Mapping) else spec
                used |= {*functions.parameters(function)} if callable(function) else set()
            with within("scenario"):
                if "function" not in (table := self._spec(study.scenario, "kind", point)):
                    cls = _class_and_settings(table, "kind", "regression")[0]
                    used |= {field.name for field in dataclasses.fields(cls)}
        for name in self._factors:
            if name not in used:
                raise ValueError(
                    f"grid: nothing uses the factor {name!r}.{nearest(name, used)} Name it after a "
                    f"setting of the scenario, or write '${name}' where its value belongs."
                )

    def _spec(self, spec: Any, head: str, point: Point) -> dict[str, Any]:
        if isinstance(spec, Scenario | Estimator):
            spec = {head: spec}
        if isinstance(spec, Mapping) and isinstance(spec.get(head), Scenario | Estimator):
            # Its settings are filled in as a table, since the grid may yet supply some.
            return {head: spec[head]} | fill(_without(spec, head), point.values)
        return _table(fill({"": spec}, point.values).get(""), head)

    def bind(self, point: Point) -> Setup:
        study = self.definition
        where = f" in the cell [{name_of(point.labels)}]" if point.labels else ""
        with engine_settings():
            with within(f"scenario{where}"):
                source, scenario = self._source(point)
                shapes = self._probe(source)
            analyses, estimators = {}, {}
            for name, spec in study.estimators.items():
                with within(f"estimators.{name}{where}"):
                    table = self._spec(spec, "method", point)
                    if self._applies(table.pop("only", {}), point):
                        analyses[name], estimators[name] = self._analysis(
                            name, table, point, source
                        )
        if not analyses:
            raise ValueError(f"No estimator applies{where}.")

        n, p = shapes.data.x.shape
        values = describe(point.values)
        cell = Cell(point.id, point.labels, values, n, p, 0, 0, study.seed, scenario, estimators)
        numbers = Setup(cell, source, analyses).row_numbers
        if 8 * numbers > MOST_BYTES:
            raise ValueError(
                f"One data set{where} needs about {8 * numbers / 2**30:,.1f} GiB, and the limit is "
                f"{MOST_BYTES // 2**30} GiB. Use fewer rows or columns."
            )
        work = n * p + sum(analysis.workload(n, p) for analysis in analyses.values())
        chunk = min(1 << max(_CHUNK_NUMBERS // work, 1).bit_length() - 1, _MOST_PER_CHUNK)
        if (platform := devices()[0].platform) != "cpu":
            chunk = max(chunk, layout_for(8 * numbers, platform).block)
        cell = dataclasses.replace(
            cell, chunk=study.chunk or chunk, replications=study.replications
        )
        return Setup(cell, source, analyses)

    def _source(self, point: Point) -> tuple[Source, Any]:
        study = self.definition
        table = self._spec(study.scenario, "kind", point)

        def source(scenario: Scenario) -> Source:
            keys = key_from(study.seed, describe(point.values)), key_from(study.seed)
            return Source(cast(scenario, np.float64), *keys)

        if "function" in table:
            inputs = functions.SCENARIO_INPUTS
            call = self._call(table, point, inputs, lambda call: source(FunctionScenario(call)))
            return source(FunctionScenario(call)), describe(table)
        cls, settings = _class_and_settings(table, "kind", "regression")
        own = {f.name: f"${f.name}" for f in dataclasses.fields(cls) if f.name in point.values}
        scenario = construct(cls, fill(settings | own, point.values))
        scenario.check()
        return source(scenario), describe(scenario)

    def _applies(self, only: Any, point: Point) -> bool:
        if not isinstance(only, Mapping):
            raise ValueError('only must be a table of factors, such as { family = ["gamma"] }.')

        def levels(point: Point, factor: str) -> list[Any]:
            return [describe(side[factor]) for side in point if factor in side]

        applies = True
        for factor, wanted in only.items():
            if (factor, "levels") not in self._shapes:
                check_choice(
                    "factor in only", factor, {f: 0 for p in self.points for s in p for f in s}
                )
                self._shapes[factor, "levels"] = [x for p in self.points for x in levels(p, factor)]
            wanted = describe(wanted if isinstance(wanted, list | tuple) else [wanted])
            for level in wanted:
                if level not in (known := self._shapes[factor, "levels"]):
                    hint = nearest(level, map(str, known))
                    raise ValueError(f"only: no cell has {factor} = {level!r}.{hint}")
            applies &= any(level in wanted for level in levels(point, factor))
        return applies

    def _analysis(
        self, name: str, table: dict[str, Any], point: Point, source: Source
    ) -> tuple[Analysis, Any]:
        def task(analysis: Analysis) -> Replication:
            return Replication(source, (cast(analysis, np.float64),))

        se, data = table.pop("se", None), self._probe(source).data
        if "function" in table:
            inputs = functions.ESTIMATOR_INPUTS
            call = self._call(table, point, inputs, lambda c: task(Analysis(FunctionEstimator(c))))
            analysis, described = Analysis(FunctionEstimator(call), se=se), describe(table)
        else:
            cls, settings = _class_and_settings(table, "method", name)
            estimator = construct(cls, fill(settings, point.values))
            estimator.check(*data.x.shape)
            described = describe(estimator)
            estimator, given = estimator.prepare(data)
            analysis = Analysis(estimator, None if given is data else given.groups, se)
        if se is not None:
            described["se"] = describe(se)

        statistics = {}
        for label, spec in self.definition.statistics.items():
            with within(f"statistics.{label}"):
                own = self._spec(spec, "test", point)
                chosen = own.pop("estimators", list(self.definition.estimators))
                for each in (chosen := [chosen] if isinstance(chosen, str) else chosen):
                    check_choice("estimator", each, self.definition.estimators)
                if name in chosen:
                    alone = lambda s, label=label: task(analysis.replace(statistics={label: s}))  # noqa: E731
                    statistics[label] = self._statistic(own, point, alone)
                    level = {} if "function" in own else {"level": self.definition.level}
                    described.setdefault("statistics", {})[label] = describe(level | own)
        analysis = analysis.replace(statistics=statistics or None)
        if se is not None or statistics or mentions(described, "code"):
            self._probe(task(analysis))
        return cast(analysis, np.float64), described

    def _statistic(self, table: dict[str, Any], point: Point, task: Callable[[Any], Any]) -> Any:
        if "function" in table:
            inputs = functions.STATISTIC_INPUTS
            call = self._call(table, point, inputs, lambda call: task(FunctionStatistic(call)))
            return FunctionStatistic(call)
        from manyfit.scenarios.analyses import TESTS, bootstrap_interval

        settings = {"level": self.definition.level} | {k: hashable(v) for k, v in table.items()}
        if "bootstrap" in settings:
            settings["method"] = settings.pop("bootstrap")
            _check_settings(settings, bootstrap_interval)
            return BootstrapCoverage(tuple(settings.items()))
        if "test" not in settings:
            hint = max(nearest(key, ["function", "test", "bootstrap"]) for key in ["", *table])
            raise ValueError(f"Give a function, a test or a bootstrap.{hint}")
        test, level = settings.pop("test"), settings.pop("level")
        _check_settings(settings, choose("test", test, TESTS))
        return Rejection(test, level, tuple(settings.items()))

    def _call(
        self, table: dict[str, Any], point: Point, inputs: Any, use: Callable[[Call], Any]
    ) -> Call:
        """Trace every number that varies and that the function can take traced.

        Cells then share a program unless a number, such as n, fixes a shape or picks a branch.
        """
        function = table["function"]
        values = {name: fill(value, point.values) for name, value in point.values.items()}

        def works(traced: list[str]) -> bool:
            try:
                self._probe(use(Call.of(table, values, inputs, traced)))
            except ValueError:
                return False
            return True

        if function not in self._traced or not works(self._traced[function]):
            self._probe(use(Call.of(table, values, inputs, [])))
            self._traced[function] = traced = []
            for name in functions.parameters(function):
                if (name in self._varying or name in table) and works([*traced, name]):
                    traced.append(name)
        return Call.of(table, values, inputs, self._traced[function])

    def _probe(self, subject: Source | Replication) -> Any:
        """Trace it once, for its shapes and for any mistake in the user's code."""

        def run(subject: Any, number: Any) -> Draw | None:
            if isinstance(subject, Source):
                return subject.draw(number)
            subject(number, Solver())
            return None

        key = signature(subject)
        if key not in self._shapes:
            try:
                self._shapes[key] = jax.eval_shape(run, subject, np.uint64(0))
            except ValueError:
                raise
            except Exception as error:
                raise ValueError(f"{type(error).__name__}: {error}") from error
        return self._shapes[key]


def _without(table: Mapping[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in table.items() if name != key}


def _check_settings(settings: Mapping[str, Any], function: Callable[..., Any]) -> None:
    for name in settings:
        check_choice("setting", name, list(inspect.signature(function).parameters)[1:])
