"""One replication on its own."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from manyfit.batch.engine import Task, map_parts
from manyfit.core.checks import check_count
from manyfit.core.data import Data, Fit
from manyfit.core.status import Status
from manyfit.solve.passes import Solver
from manyfit.study.define.binding import Setup
from manyfit.study.define.definition import MOST_REPLICATIONS
from manyfit.study.run.replication import Replication


class Replay(NamedTuple):
    """NumPy arrays. ``quantities`` has what else each estimator records, statistics included."""

    cell: dict[str, Any]
    data: Data
    truth: np.ndarray
    fits: dict[str, Fit]
    quantities: dict[str, dict[str, float]]


class _Detail(Task):
    replication: Replication

    def __call__(self, number: Array, solver: Solver) -> tuple[list[Any], list[Any]]:
        draw, outcomes = self.replication.outcomes(number, solver)
        return [draw, *outcomes], [Status.OK, *(outcome.status for outcome in outcomes)]


def replay(setup: Setup, number: int) -> Replay:
    check_count("replication", number, most=MOST_REPLICATIONS)
    names = sorted(setup.analyses)
    task, numbers = _Detail(setup.task(names)), np.array([number], np.uint64)
    parts = map_parts(task, numbers, row_numbers=setup.row_numbers, code=setup.code(names))
    draw, *outcomes = jax.tree.map(lambda array: array.take(0, axis=-1), parts)
    ordered = {name: outcomes[names.index(name)] for name in setup.analyses}
    return Replay(
        setup.cell.labels,
        draw.data,
        draw.truth,
        {name: o.fit.replace(status=Status(int(o.status))) for name, o in ordered.items()},
        {name: {k: float(v) for k, v in o.quantities.items()} for name, o in ordered.items()},
    )
