"""One statistic over a batch of fits."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from manyfit.batch.arrays import split
from manyfit.batch.engine import Task, map_rows
from manyfit.batch.transfer import Numbers
from manyfit.core.checks import check_count
from manyfit.core.clusters import cluster_workload
from manyfit.core.data import Data, Fit
from manyfit.core.each import attached, detached, select
from manyfit.core.sparse import numbers_in
from manyfit.core.value import cast, static
from manyfit.estimators.contract import Estimator
from manyfit.estimators.fitted import Fitted
from manyfit.numerics.keys import key_of
from manyfit.solve.passes import Solver
from manyfit.solve.workspace import Workspace


def seed_words(seed: int) -> np.ndarray:
    check_count("seed", seed)
    return np.random.SeedSequence(int(seed)).generate_state(2)


def data_set_key(words: Array, number: Array) -> Array:
    return jax.random.fold_in(key_of(words), number)


class _StatisticTask(Task):
    statistic: Callable[..., Any]
    estimator: Estimator
    data: dict[str, Any]
    arrays: dict[str, Any]
    seed: Any
    settings: tuple[tuple[str, Any], ...] = static()

    def __call__(self, row: Any, solver: Solver) -> tuple[Any, Array]:
        number, data, fit, arrays, settings = row
        work = Workspace(Data(**self.data, **data), solver)
        estimator = attached(self.estimator, settings)
        fitted = Fitted(estimator, work, fit, data_set_key(self.seed, number))
        values = self.statistic(fitted, **dict(self.settings), **self.arrays, **arrays)
        return values, fitted.status


def map_statistic(
    statistic: Callable[..., Any],
    estimator: Estimator,
    data: Data,
    fit: Fit,
    arguments: dict[str, Any],
    *,
    batched: dict[str, Any],
    seed: int = 0,
    more_numbers: int = 0,
    **options: Any,
) -> Any:
    """``statistic(fitted, **arguments, **batched)`` with a row per data set, in float64.

    Arrays and floats among the ``arguments`` are traced, and the rest choose code. ``batched`` has
    arrays with a row per data set. ``more_numbers`` is the statistic's own working space.
    """
    n, p = data.x.shape[-2:]
    shared, rows = split(data)
    arrays = {k: v for k, v in arguments.items() if isinstance(v, float | np.ndarray | jax.Array)}
    settings = tuple((name, value) for name, value in arguments.items() if name not in arrays)
    common, own = detached(estimator)
    common, options["dtype"] = cast(common, np.float64), np.float64
    return map_rows(
        _StatisticTask(statistic, common, shared, arrays, seed_words(seed), settings),
        (np.arange(len(fit.coef), dtype=np.uint32), rows, fit, batched, own),
        row_numbers=select(estimator, 0).workload(n, p)
        + numbers_in(data.x)
        + p * p
        + more_numbers
        + cluster_workload(data.clusters, p),
        shared_design=isinstance(shared.get("x"), Numbers) and not more_numbers,
        **options,
    )
