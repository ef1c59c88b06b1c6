"""Draw a replication's data and run every estimator on them, inside one compiled program."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.batch.engine import Task, map_rows
from manyfit.core.data import Data, check_shapes
from manyfit.core.status import when
from manyfit.core.value import Value, static
from manyfit.numerics.keys import key_of
from manyfit.numerics.samplers import subkey
from manyfit.numerics.sums import anywhere
from manyfit.scenarios.base import Draw, Scenario
from manyfit.solve.passes import DEFERRED, DOUBTFUL, Solver
from manyfit.solve.workspace import Workspace
from manyfit.study.run.analysis import Analysis, Outcome


@dataclass(frozen=True)
class Replicates:
    """One estimator over consecutive replications, which lie along the last axis.

    ``terms`` names the coefficients, and then the other quantities. ``se`` covers only the first.
    """

    first: int
    terms: tuple[str, ...]
    estimate: Any
    truth: Any
    se: Any
    df: Any
    status: Any

    @property
    def stop(self) -> int:
        return self.first + len(self.status)

    @property
    def arrays(self) -> tuple[Any, ...]:
        return self.estimate, self.truth, self.se, self.df, self.status

    def between(self, first: int, stop: int) -> "Replicates":
        first = max(first, self.first)
        part = slice(first - self.first, stop - self.first)
        return Replicates(first, self.terms, *(array[..., part] for array in self.arrays))

    def on_host(self) -> "Replicates":
        return Replicates(self.first, self.terms, *map(np.array, self.arrays))

    @staticmethod
    def join(parts: list["Replicates"]) -> "Replicates":
        columns = zip(*(part.arrays for part in parts), strict=True)
        return Replicates(parts[0].first, parts[0].terms, *(np.hstack(c) for c in columns))


class _Packed(Value):
    """A replication's numbers as one vector, because every output is another kernel to compile."""

    values: Array
    p: int = static()
    known: tuple[str, ...] = static()  # the quantities that have a true value
    quantities: tuple[tuple[str, ...], ...] = static()


class Sampler(Value):
    """A cell's data sets. With ``rows``, the scenario's later rows get weight zero."""

    scenario: Scenario
    cell_key: Any
    fixed_key: Any
    rows: Any = None

    def key(self, number: Array, purpose: int) -> Array:
        return subkey(subkey(key_of(self.cell_key), number), purpose)

    def draw(self, number: Array) -> Draw:
        draw = self.scenario.draw(self.key(number, 0), key_of(self.fixed_key))
        data = Data(
            **{
                name: jnp.asarray(part, jnp.int32 if name == "groups" else float)
                for name, part in vars(draw.data).items()
                if part is not None
            }
        )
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

    def __call__(self, number: Array, solver: Solver) -> tuple[_Packed, Array]:
        draw, outcomes = self.outcomes(number, solver)
        parts = [~anywhere(draw.data.x[:, 0] != 1), draw.truth, *draw.extra.values()]
        for fit, df, quantities, status in outcomes:
            parts += [status, df, fit.se, fit.coef, *quantities.values()]
        values = jnp.concatenate([jnp.asarray(part, float).ravel() for part in parts])
        names = tuple(tuple(outcome.quantities) for outcome in outcomes)
        deferred = jnp.any(jnp.stack([outcome.status for outcome in outcomes]) == DEFERRED)
        return _Packed(values, len(draw.truth), tuple(draw.extra), names), when(deferred, DEFERRED)


def replicate(
    task: Replication, first: int, stop: int, *, on_device: bool = False, **options: Any
) -> list[Replicates]:
    """Each analysis over a range of replications. ``options`` go to ``map_rows``."""
    options["shared_design"] = task.source.scenario.shares_design
    numbers = np.arange(first, stop, dtype=np.uint64)
    packed = map_rows(task, numbers, on_device=on_device, **options)
    xp, p, values = (jnp if on_device else np), packed.p, packed.values.T
    start = 1 + p + len(packed.known)
    edges = np.cumsum([start, *(2 + 2 * p + len(names) for names in packed.quantities)])

    # Only a fit in doubt takes the careful answer, so no estimator's results depend on another's.
    doubtful = np.asarray(values[edges[:-1]] == DOUBTFUL)
    if len(again := np.flatnonzero(doubtful.any(axis=0))):
        options |= {"careful": True, "brief": 100 * len(again) <= len(numbers)}
        careful = map_rows(task, numbers[again], **options).values.T
        wanted = np.pad(np.repeat(doubtful[:, again], np.diff(edges), axis=0), ((start, 0), (0, 0)))
        mended = xp.where(wanted, careful, values[:, again])
        if on_device:
            values = values.at[:, again].set(mended)
        else:
            values[:, again] = mended

    names = ("intercept" if values[0].all() else "x0", *(f"x{j}" for j in range(1, p)))
    known = dict(zip(packed.known, values[1 + p : start], strict=True))
    unknown, results = xp.full(len(numbers), np.nan), []
    for begin, end, quantities in zip(edges, edges[1:], packed.quantities, strict=False):
        if clash := {*names, "all", "slopes"} & {*quantities}:
            raise ValueError(f"{min(clash)!r} names coefficients: rename the statistic.")
        truth = xp.vstack([values[1 : 1 + p], *(known.get(name, unknown) for name in quantities)])
        own = values[begin:end].copy()
        status = own[0].astype(np.int8)
        results.append(
            Replicates(
                first, names + quantities, own[2 + p :], truth, own[2 : 2 + p], own[1], status
            )
        )
    return results
