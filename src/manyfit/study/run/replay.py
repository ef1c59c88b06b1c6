"""One replication on its own."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from manyfit.batch.engine import Task, map_rows
from manyfit.core.checks import check_count
from manyfit.core.data import Data, Fit
from manyfit.core.status import Status
from manyfit.solve.passes import DOUBTFUL, Solver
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

    def __call__(self, number: Array, solver: Solver) -> tuple[Any, int]:
        return self.replication.outcomes(number, solver), 0


def replay(setup: Setup, number: int) -> Replay:
    check_count("replication", number, most=MOST_REPLICATIONS)
    names = sorted(setup.analyses)

    def attempt(careful: bool) -> Any:
        task, numbers = _Detail(setup.task(names)), np.array([number], np.uint64)
        size, code = setup.row_numbers, setup.code(names)
        results = map_rows(task, numbers, row_numbers=size, careful=careful, code=code)
        return jax.tree.map(lambda array: array[0], results)

    draw, outcomes = attempt(careful=False)
    if any(outcome.status == DOUBTFUL for outcome in outcomes):
        pairs = zip(outcomes, attempt(careful=True)[1], strict=True)
        outcomes = [again if quick.status == DOUBTFUL else quick for quick, again in pairs]
    ordered = {name: outcomes[names.index(name)] for name in setup.analyses}
    return Replay(
        setup.cell.labels,
        draw.data,
        draw.truth,
        {name: o.fit.replace(status=Status(int(o.status))) for name, o in ordered.items()},
        {name: {k: float(v) for k, v in o.quantities.items()} for name, o in ordered.items()},
    )
