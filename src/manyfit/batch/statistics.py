"""One statistic over a batch of fits."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import jax
import numpy as np
from jax import Array

from manyfit.batch.engine import Task, map_rows
from manyfit.batch.layout import engine_settings
from manyfit.batch.padding import arranged, as_given, has_rows, with_zeros
from manyfit.core.checks import check_count
from manyfit.core.clusters import cluster_workload
from manyfit.core.data import Data, Fit
from manyfit.core.each import attached, detached, select
from manyfit.core.padding import PADDABLE
from manyfit.core.sparse import SparseMatrix, numbers_in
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
    (n, p), one, (common, own) = data.x.shape[-2:], select(estimator, 0), detached(estimator)
    arrays = {k: v for k, v in arguments.items() if isinstance(v, float | np.ndarray | jax.Array)}
    settings = tuple((name, value) for name, value in arguments.items() if name not in arrays)
    # A statistic that holds values of its own is no key, and has made no promise.
    by_row = PADDABLE.get(statistic) if isinstance(statistic, FunctionType) else None
    with engine_settings():
        pads = by_row is not None and not has_rows((fit.extra, fit.partial), n)
        given = arranged(one, data) if pads else as_given(data)
        if given.padded and fit.weights is not None:
            fit = fit.replace(weights=with_zeros(fit.weights, given.n, 1))
        held = given.n * p if given.padded else numbers_in(data.x)
        numbers = one.workload(given.n, p) + held + p * p + cluster_workload(given.clusters, p)
        common, words = cast(common, np.float64), seed_words(seed)
        options["dtype"] = np.float64
        values = map_rows(
            _StatisticTask(statistic, common, given.shared, arrays, words, settings),
            (np.arange(len(fit.coef), dtype=np.uint32), given.rows, fit, batched, own),
            row_numbers=numbers + more_numbers,
            columns=None if isinstance(data.x, SparseMatrix) else p,
            shared_design=given.shares_design and not more_numbers,
            small=given.padded,
            one_tile=isinstance(data.x, SparseMatrix),
            **options,
        )
        return jax.tree.map(lambda a: a[..., :n], values) if given.padded and by_row else values
