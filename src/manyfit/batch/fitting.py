"""One estimator over a batch of arrays."""

from typing import Any

import numpy as np
from jax import Array

from manyfit.batch.arrays import batch_size, split
from manyfit.batch.direct import check_room, code_of
from manyfit.batch.engine import Task, map_rows
from manyfit.core.checks import check_choice, check_count
from manyfit.core.clusters import cluster_workload
from manyfit.core.data import Data, Fit
from manyfit.core.limits import MOST_THREADS
from manyfit.core.value import cast
from manyfit.estimators.contract import Estimator
from manyfit.solve.design import keeps_products
from manyfit.solve.passes import Solver
from manyfit.solve.workspace import Workspace


class _FitTask(Task):
    estimator: Estimator
    shared: dict[str, Any]
    with_weights: bool

    def __call__(self, row: dict[str, Any], solver: Solver) -> tuple[Fit, Array]:
        fit = self.estimator.run(Workspace(Data(**self.shared, **row), solver))
        return (fit if self.with_weights else fit.replace(weights=None)), fit.status


def check_options(
    dtype: Any = "float64", threads: int | None = None, on_device: bool = False
) -> dict[str, Any]:
    """The options of ``map_rows`` that users can set."""
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    check_choice("dtype", name, ["float64", "float32"])
    check_count("threads", threads, least=1, words=[None], most=MOST_THREADS)
    return {"dtype": np.dtype(name), "threads": threads, "on_device": on_device}


def ready(estimator: Estimator, data: Data) -> tuple[Estimator, Data]:
    """Check an estimator against checked data, and hand its per-row settings to the data."""
    estimator.check(*data.x.shape[-2:])
    count = batch_size(data)
    estimator, data = estimator.prepare(data)
    if data.groups is not None and data.groups.ndim == 2 and count not in (None, len(data.groups)):
        raise ValueError(f"groups has labels for {len(data.groups)} data sets, not {count}.")
    return estimator, data


def fit_batch(
    estimator: Estimator,
    data: Data,
    *,
    with_cov: bool = False,
    with_weights: bool = False,
    **options: Any,
) -> Fit:
    """A ``Fit`` with a row per data set. ``options`` go to ``map_rows``."""
    n, p = data.x.shape[-2:]
    check_room(estimator, n, p, data.clusters)
    shared, rows = split(data)
    copied = 0 if "x" in shared and keeps_products(n, p) else n * p
    return map_rows(
        _FitTask(cast(estimator, np.float64), shared, with_weights),
        rows,
        row_numbers=estimator.workload(n, p) + p * p + copied + cluster_workload(data.clusters, p),
        shared_design="x" in shared,
        code=code_of(estimator, data),
        select=None if with_cov else lambda fit: fit.replace(cov=None),
        **options,
    )
