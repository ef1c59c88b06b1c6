"""Whether the hardware in use gives the answers of the plain kernels on the CPU."""

from typing import Any

import numpy as np

from manyfit.batch.arrays import checked
from manyfit.batch.backend import Backend, current_backend
from manyfit.batch.fitting import fit_batch, ready
from manyfit.batch.layout import engine_settings
from manyfit.batch.workarounds.lapack import GuardedPlain
from manyfit.benchmark.workload import workload
from manyfit.estimators.contract import Estimator

TOLERANCE = 1e-6  # far beyond rounding in float64, even for the data set that is nearly collinear
_DATA_SETS = 8


def disagreement(estimator: Estimator, family: str, shape: tuple[int, int]) -> float:
    """The largest gap in a coefficient or standard error, relative to the sizes of the two.

    It is infinite if a status differs, or only one of the answers is a number.
    """
    own, (x, y) = current_backend(), workload(family, _DATA_SETS, *shape)
    y[0, 0] = np.nan
    if own.platform != "cpu" and shape[1] > 1:
        x[1, :, 1] += 1e4  # for the careful pass, which calls the card's own linear algebra

    def answers(backend: Backend) -> tuple[Any, np.ndarray]:
        with engine_settings(backend):
            fit = fit_batch(*ready(estimator, checked(x, y, None, None)))
        return fit.status, np.stack([fit.coef, fit.se])

    status, found = answers(own)
    known, expected = answers(Backend.for_client_of("cpu")._replace(kernels=GuardedPlain()))
    if (status != known).any() or (np.isnan(found) != np.isnan(expected)).any():
        return np.inf
    sizes = np.nansum(np.abs(expected), axis=0)
    return float(np.nanmax(np.abs(found - expected) / np.where(sizes > 0, sizes, 1), initial=0))
