"""The resamples of each data set, as a batch over that one data set."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from manyfit.batch.arrays import split
from manyfit.batch.engine import Task, code_in, map_rows
from manyfit.batch.statistics import data_set_key, seed_words
from manyfit.batch.transfer import Numbers
from manyfit.core.data import Data, Fit
from manyfit.core.each import select
from manyfit.core.limits import check_memory
from manyfit.core.sparse import SparseMatrix
from manyfit.core.status import first
from manyfit.core.value import cast
from manyfit.estimators.contract import Estimator
from manyfit.estimators.fitted import Fitted
from manyfit.inference.resampling.schemes import Resampling
from manyfit.solve.design import keeps_products
from manyfit.solve.passes import Solver
from manyfit.solve.workspace import Workspace


class _ResampleTask(Task):
    estimator: Estimator
    resampling: Resampling
    seed: Any
    data_set: Any
    data: dict[str, Any]
    fit: Fit

    def __call__(self, number: Array, solver: Solver) -> tuple[Any, Array]:
        work = Workspace(Data(**self.data), Solver(solver.careful))
        fitted = Fitted(self.estimator, work, self.fit, data_set_key(self.seed, self.data_set))
        values, status = self.resampling.refitter(fitted)(number, solver)
        status = first(fitted.status, status)
        return (values, status.astype(np.int8)), status


def _tasks(
    resampling: Resampling, estimator: Estimator, data: Data, fit: Fit, seed: int
) -> Callable[[int], Task]:
    """The task of each data set, by its number."""
    if isinstance(data.x, SparseMatrix):  # resamples gather and permute whole rows and columns
        data = data.replace(x=np.asarray(data.x))
    words, (shared, rows) = seed_words(seed), split(data)
    fit = jax.tree.map(np.asarray, fit.replace(cov=None, weights=None))

    def task(i: int) -> Task:
        def own(part: Any) -> Any:
            return Numbers(part.array[i]) if isinstance(part, Numbers) else part[i]

        own_rows, own_fit = jax.tree.map(own, (rows, fit))
        one = cast(select(estimator, i), np.float64)
        return _ResampleTask(one, resampling, words, np.uint32(i), shared | own_rows, own_fit)

    return task


def code_digests(resampling: Resampling, estimator: Estimator, data: Data, fit: Fit) -> list[str]:
    """What the user's code now computes for the resamples of this fit."""
    task = _tasks(resampling, estimator, data, fit, 0)(0)
    return [each.digest for each in code_in(task, np.zeros(1, np.uint32))]


def map_resamples(
    resampling: Resampling,
    estimator: Estimator,
    data: Data,
    fit: Fit,
    numbers: range,
    seed: int,
    threads: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The values and status for each data set and each resample in ``numbers``."""
    task, estimator = _tasks(resampling, estimator, data, fit, seed), select(estimator, 0)
    n, p = resampling.scheme.rows(estimator, data), data.x.shape[-1]
    count = len(fit.coef) * len(numbers)
    check_memory(f"Keeping {count:,} resamples", 2 * 8 * count)  # they are stacked from parts
    shared_design = resampling.scheme.shares_design(estimator)
    copied = n if shared_design and keeps_products(n, p) else n * p
    resamples = np.arange(numbers.start, numbers.stop, dtype=np.uint32)
    options: dict[str, Any] = {
        "row_numbers": estimator.workload(n, p) + p * p + copied,
        "columns": p,
        "shared_design": shared_design,
        "threads": threads,
        "code": code_in(task(0), resamples),
    }
    each = (map_rows(task(i), resamples, **options) for i in range(len(fit.coef)))
    values, status = zip(*each, strict=True)
    return np.stack(values), np.stack(status)
