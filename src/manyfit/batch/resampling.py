"""The resamples of each data set, as a batch over that one data set."""

from typing import Any

import jax
import numpy as np
from jax import Array

from manyfit.batch.arrays import split
from manyfit.batch.engine import Task, map_rows
from manyfit.batch.statistics import data_set_key, seed_words
from manyfit.batch.transfer import Numbers
from manyfit.core.data import Data, Fit
from manyfit.core.estimator import Estimator, cast
from manyfit.core.limits import check_memory
from manyfit.core.linalg import keeps_products
from manyfit.core.loop import Solver
from manyfit.core.status import first
from manyfit.core.workspace import Workspace
from manyfit.inference.fitted import Fitted
from manyfit.inference.kinds import kind_of
from manyfit.scenarios.resamples import Resampling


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
    (n, p), (shared, rows) = data.x.shape[-2:], split(data)
    count = len(fit.coef) * len(numbers)
    check_memory(f"Keeping {count:,} resamples", 2 * 8 * count)  # they are stacked from parts
    shared_design = resampling.scheme.shares_design(kind_of(estimator))
    copied = n if shared_design and keeps_products(n, p) else n * p
    estimator, words = cast(estimator, np.float64), seed_words(seed)
    fit = jax.tree.map(np.asarray, fit.replace(cov=None, weights=None))

    def resamples_of(i: int) -> tuple[np.ndarray, np.ndarray]:
        def own(part: Any) -> Any:
            return Numbers(part.array[i]) if isinstance(part, Numbers) else part[i]

        own_rows, own_fit = jax.tree.map(own, (rows, fit))
        return map_rows(
            _ResampleTask(estimator, resampling, words, np.uint32(i), shared | own_rows, own_fit),
            np.arange(numbers.start, numbers.stop, dtype=np.uint32),
            row_numbers=estimator.workload(n, p) + p * p + copied,
            shared_design=shared_design,
            threads=threads,
        )

    values, status = zip(*map(resamples_of, range(len(fit.coef))), strict=True)
    return np.stack(values), np.stack(status)
