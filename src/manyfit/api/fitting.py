"""``manyfit.fit``."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, overload

from manyfit.api.labels import Labels
from manyfit.api.result import Result, warn_of_failures
from manyfit.batch.arrays import batch_size, checked
from manyfit.batch.direct import per_row
from manyfit.batch.fitting import check_options, ready
from manyfit.batch.layout import engine_settings
from manyfit.batch.partial import fit_partially
from manyfit.batch.snapshot import Snapshot
from manyfit.core.checks import check_level
from manyfit.core.data import Data
from manyfit.core.each import check_order
from manyfit.core.habits import refusing_habits
from manyfit.core.indexes import axes_of, index_of, shared_index
from manyfit.estimators.contract import Estimator
from manyfit.estimators.function import as_estimator

if TYPE_CHECKING:
    import pandas as pd

Method = Estimator | Callable[..., Any]
_MOST_COVARIANCES_KEPT = 2**18  # numbers; a larger batch computes them again if they are wanted


@overload
def fit(estimator: Method, *args: Any, by: None = None, **options: Any) -> Result: ...
@overload
def fit(
    estimator: Method, *args: Any, by: str | Sequence[str], **options: Any
) -> "pd.DataFrame": ...
@refusing_habits  # type: ignore[misc]
def fit(
    estimator: Method,
    X: Any = None,
    y: Any = None,
    weights: Any = None,
    offset: Any = None,
    *,
    formula: str | None = None,
    data: Any = None,
    clusters: Any = None,
    by: str | Sequence[str] | None = None,
    level: float | None = None,
    dtype: Any = "float64",
    threads: int | None = None,
    on_device: bool = False,
) -> "Result | pd.DataFrame":
    """Fit arrays, ``fit(estimator, X, y)``, or a formula, ``fit(estimator, "y ~ a + b", data)``.

    ``estimator`` can be a plain JAX function of ``x`` and ``y`` that returns the coefficients.
    ``X`` is the whole design, intercept included: ``(n, p)`` or ``(R, n, p)``. ``y``, ``weights``
    and ``offset`` are ``(n,)`` or ``(R, n)``. Whatever has no batch axis is shared, not copied.

    A formula is evaluated as Python code, on a pandas or Polars frame or a file. ``weights`` and
    ``offset`` can then name columns. ``by`` names the columns whose groups are fitted apart, and
    the result is a frame with a row per group and term, with intervals at ``level`` (0.95).
    ``fit_groups`` gives their predictions, residuals and sandwiches too.

    ``clusters`` holds a label for each row, ``(n,)`` or ``(R, n)``, or names a column. Standard
    errors, tests and intervals then allow for any correlation within clusters.

    ``dtype="float32"`` trades accuracy for speed, and refits in float64 whatever it cannot vouch
    for. ``threads`` defaults to every core. ``on_device=True`` returns JAX arrays that stay on
    the device. A data set that fails has a status and NaN for whatever it does not determine, and
    one warning counts them.
    """
    estimator = as_estimator(estimator)
    options = check_options(dtype=dtype, threads=threads, on_device=on_device)
    if level is not None and by is None:
        raise ValueError("level goes with by. For one fit, call conf_int(level) on the result.")
    if isinstance(X, str) and formula is None:
        formula, X = X, None
        if data is None:
            data, y = y, None
    if formula is None and data is None and by is None and X is not None and y is not None:
        index = shared_index(
            index_of(X), per_row(estimator, Data(X, y, weights, offset, clusters=clusters))
        )
        if len(axes_of(y)) == 2:
            check_order(estimator, index_of(y), "the rows of y")
        with engine_settings():
            estimator, arrays = ready(
                estimator, checked(X, y, weights, offset, on_device, clusters)
            )
            small = (batch_size(arrays) or 1) * arrays.x.shape[-1] ** 2 <= _MOST_COVARIANCES_KEPT
            fitted = fit_partially(estimator, arrays, with_cov=small, **options)
            result = Result(
                estimator, Snapshot(arrays, threads), fitted, options, Labels.of_design(X, y)
            )
        result._index = index
        warn_of_failures(result.status, partial=result.partial)
        return result
    if not isinstance(formula, str) or data is None or X is not None or y is not None:
        raise ValueError(
            "Give either the arrays X and y, or a formula and its data, as in "
            'fit(estimator, "y ~ a + b", data). Only a formula can be fitted with by.'
        )

    from manyfit.api.formulas import fit_frame, model_frame

    frame = model_frame(estimator, formula, data, weights, offset, by, clusters=clusters)
    if by is None:
        result = fit_frame(estimator, frame, options)
        result._index = index_of(data)
        return result
    from manyfit.api.groups import Groups

    level = check_level(0.95 if level is None else level)
    return Groups(estimator, frame, options).tidy(level)
