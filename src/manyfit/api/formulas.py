"""One fit of a formula."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from manyfit.api.labels import Labels
from manyfit.api.result import FitWarning, Result
from manyfit.batch.fitting import fit_batch, ready
from manyfit.batch.layout import engine_settings
from manyfit.batch.snapshot import Snapshot
from manyfit.core.data import Data
from manyfit.core.status import Status
from manyfit.core.text import printable
from manyfit.estimators.contract import Estimator
from manyfit.frames.causes import explain, too_few
from manyfit.frames.expressions import caller_namespace
from manyfit.frames.model import ModelFrame


def model_frame(
    estimator: Estimator,
    formula: str,
    data: Any,
    weights: Any = None,
    offset: Any = None,
    by: str | Sequence[str] | None = None,
    namespace: Mapping[str, Any] | None = None,
    clusters: Any = None,
) -> ModelFrame:
    names = list(by) if isinstance(by, list | tuple) else [by]
    if by is not None and not (names and all(isinstance(name, str) for name in names)):
        raise ValueError("by must be the name of a column, or a list of names.")
    return ModelFrame(
        formula,
        data,
        caller_namespace() if namespace is None else namespace,
        weights=weights,
        offset=offset,
        groups=estimator.row_labels,
        clusters=clusters,
        by=[] if by is None else list(dict.fromkeys(map(str, names))),
    )


def adapt(estimator: Estimator, frame: ModelFrame, n: int) -> tuple[Estimator, str, np.ndarray]:
    """The estimator, checked, with its settings as arrays need them; and its named response."""
    if estimator.row_labels is not None:
        estimator = estimator.replace(groups="data")
    estimator = estimator.for_terms(frame.encoder.terms)
    p = len(frame.encoder.columns)
    shape = (max(n, 2 * p + 10), p)  # too few rows is a fault of the data, which is judged apart
    ready(estimator, Data(np.broadcast_to(0.0, shape), np.broadcast_to(0.0, shape[:1])))
    model = estimator.model
    return estimator, *frame.outcome(model is not None and model.family.proportion)


def enough_rows(estimator: Estimator, n: int, p: int) -> bool:
    """Ask the estimator, because a sparse one needs fewer rows than columns."""
    try:
        estimator.check(n, p)
    except ValueError:
        return False
    return n > 0


def fit_frame(estimator: Estimator, frame: ModelFrame, options: dict[str, Any]) -> Result:
    n, terms = len(frame.rows), frame.encoder.terms
    with engine_settings():
        estimator, response, y = adapt(estimator, frame, n)
        if n < len(terms) + estimator.spare_rows and not enough_rows(estimator, n, len(terms)):
            raise ValueError(
                f"The data have {too_few(n, len(terms))}, and {frame.dropped:,} with missing "
                "values. Use fewer terms or more rows."
            )
        estimator, data = ready(estimator, frame.arrays(y))
        if data.clusters is not None:
            data.clusters.check_several()
        fitted = fit_batch(estimator, data, with_cov=True, **options)
        status, cause = Status(int(fitted.status[0])), None
        if status != Status.OK:
            cause = explain(frame, y, np.arange(n), status, estimator)
        rows = frame.rows.positions
        labels = Labels(terms, response, frame.dropped, rows, frame.encoder, frame.formula, cause)
        result = Result(estimator, Snapshot(data), fitted, options, labels)
    if cause:
        warnings.warn(
            f"The fit failed with {status.name}: {printable(cause)}.", FitWarning, stacklevel=3
        )
    return result
