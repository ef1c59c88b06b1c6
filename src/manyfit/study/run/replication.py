"""Draw a replication's data and run every estimator on them, inside one compiled program."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.batch.engine import Task, map_parts
from manyfit.core.clusters import Clusters
from manyfit.core.data import Data, check_shapes
from manyfit.core.status import Status
from manyfit.core.value import Value
from manyfit.numerics.keys import key_of
from manyfit.numerics.samplers import subkey
from manyfit.numerics.sums import anywhere
from manyfit.scenarios.base import Draw, Scenario
from manyfit.solve.passes import Solver
from manyfit.solve.workspace import Workspace
from manyfit.study.run.analysis import Analysis, Outcome
from manyfit.study.run.records import Replicates


class Truth(NamedTuple):
    coef: Array
    quantities: dict[str, Array]
    has_intercept: Array


class Record(NamedTuple):
    """What is kept of an estimator's outcome."""

    coef: Array
    se: Array
    df: Array
    quantities: dict[str, Array]
    status: Array


class Sampler(Value):
    """A cell's data sets. With ``rows``, the scenario's later rows get weight zero."""

    scenario: Scenario
    cell_key: Any
    fixed_key: Any
    rows: Any = None

    supplied = False  # whether ordinary Python draws them, outside the program

    def key(self, number: Array, purpose: int) -> Array:
        return subkey(subkey(key_of(self.cell_key), number), purpose)

    def draw(self, number: Array) -> Draw:
        draw = self.scenario.draw(self.key(number, 0), key_of(self.fixed_key))
        data = Data(
            **{
                name: jnp.asarray(part, jnp.int32 if name == "groups" else float)
                for name, part in vars(draw.data.replace(clusters=None)).items()
                if part is not None
            }
        )
        if draw.data.clusters is not None:
            clusters = Clusters.of(draw.data.clusters)
            clusters.check_several()
            data = data.replace(clusters=jax.tree.map(jnp.asarray, clusters))
        check_shapes(data)
        if self.rows is not None:
            weights = 1.0 if data.weights is None else data.weights
            data = data.replace(weights=jnp.where(jnp.arange(len(data.y)) < self.rows, weights, 0))
        return Draw(data, jnp.atleast_1d(jnp.asarray(draw.truth, float)), draw.extra)


class Replication(Task):
    source: Sampler
    analyses: tuple[Analysis, ...]

    def outcomes(self, number: Array, solver: Solver) -> tuple[Draw, list[Outcome]]:
        draw, key = self.source.draw(number), self.source.key(number, 1)
        work = Workspace(draw.data, solver)
        return draw, [each.run(self.source.scenario, draw, work, key) for each in self.analyses]

    def __call__(self, number: Array, solver: Solver) -> tuple[list[Any], list[Any]]:
        draw, outcomes = self.outcomes(number, solver)
        truth = Truth(draw.truth, draw.extra, ~anywhere(draw.data.x[:, 0] != 1))
        records = [Record(o.fit.coef, o.fit.se, o.df, o.quantities, o.status) for o in outcomes]
        return [truth, *records], [Status.OK, *(record.status for record in records)]


def replicate(
    task: Replication, first: int, stop: int, *, on_device: bool = False, **options: Any
) -> list[Replicates]:
    """Each analysis over a range of replications. ``options`` go to ``map_rows``."""
    options["shared_design"] = task.source.scenario.shares_design
    numbers = np.arange(first, stop, dtype=np.uint64)
    truth, *records = map_parts(task, numbers, on_device=on_device, **options)
    xp = jnp if on_device else np
    slopes = (f"x{j}" for j in range(1, len(truth.coef)))
    names = ("intercept" if truth.has_intercept.all() else "x0", *slopes)
    unknown = xp.full(len(numbers), np.nan)

    def replicates(record: Record) -> Replicates:
        quantities = record.quantities
        if clash := {*names, "all", "slopes"} & {*quantities}:
            raise ValueError(f"{min(clash)!r} names coefficients: rename the statistic.")
        estimate = xp.vstack([record.coef, *quantities.values()])
        true = xp.vstack([truth.coef, *(truth.quantities.get(q, unknown) for q in quantities)])
        df, status = record.df.astype(float), record.status.astype(np.int8)
        return Replicates(first, (*names, *quantities), estimate, true, record.se, df, status)

    return list(map(replicates, records))
