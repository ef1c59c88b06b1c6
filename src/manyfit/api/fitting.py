"""``manyfit.fit`` on arrays."""

from typing import Any

from manyfit.api.result import Result, warn_of_failures
from manyfit.batch.arrays import Snapshot, batch_size, checked
from manyfit.batch.fitting import check_options, fit_batch, ready
from manyfit.batch.layout import engine_settings
from manyfit.core.estimator import Estimator

_MOST_COVARIANCES_KEPT = 2**18  # numbers; a larger batch computes them again if they are wanted


def fit(
    estimator: Estimator,
    X: Any,
    y: Any,
    weights: Any = None,
    offset: Any = None,
    *,
    dtype: Any = "float64",
    threads: int | None = None,
    on_device: bool = False,
) -> Result:
    """Fit one data set, a batch, or one design with many responses.

    ``X`` is the whole design, intercept included: ``(n, p)`` or ``(R, n, p)``. ``y``, ``weights``
    and ``offset`` are ``(n,)`` or ``(R, n)``. Whatever has no batch axis is shared, not copied.

    ``dtype="float32"`` trades accuracy for speed, and refits in float64 whatever it cannot vouch
    for. ``threads`` defaults to every core. ``on_device=True`` returns JAX arrays that stay on
    the device. A data set that fails has NaN estimates and a status, and one warning counts them.
    """
    options = check_options(dtype=dtype, threads=threads, on_device=on_device)
    with engine_settings():
        estimator, data = ready(estimator, checked(X, y, weights, offset, on_device))
        small = (batch_size(data) or 1) * data.x.shape[-1] ** 2 <= _MOST_COVARIANCES_KEPT
        fitted = fit_batch(estimator, data, with_cov=small, **options)
        result = Result(estimator, Snapshot(data), fitted, options)
    warn_of_failures(result.status)
    return result
