"""Say why a fit failed, in terms of the user's columns and rows."""

from typing import Any

import numpy as np

from manyfit.core.status import Status
from manyfit.estimators.contract import Estimator, Kind
from manyfit.estimators.glm.firth import Firth
from manyfit.frames.model import ModelFrame
from manyfit.frames.transforms import SCALINGS
from manyfit.frames.variables import Variable

_ALIASED = 1e-7  # the share of a column's length left once the earlier columns are taken out


def too_few(n: int, p: int) -> str:
    return f"{n:,} usable row{'s' * (n != 1)} for {p:,} coefficient{'s' * (p != 1)}"


def lacking_levels(frame: ModelFrame) -> dict[int, str]:
    """The groups that lack a level of some factor, each with the first it lacks."""
    assert frame.grouping is not None
    count, causes = len(frame.grouping.keys), {}
    for variable, values in reversed(list(zip(frame.encoder.variables, frame.values, strict=True))):
        if variable.levels is not None:
            seen = np.zeros((count, len(variable.levels) + 1), bool)
            seen[frame.grouping.codes, values[0]] = True
            # A group with missing codes has invalid data, which is the cause to give.
            lacking = np.flatnonzero(~seen[:, :-1].all(axis=1) & ~seen[:, -1])
            text = variable.expression.text
            messages = [f"no row has level {level!r} of {text}" for level in variable.levels]
            for group, level in zip(lacking, seen[lacking].argmin(axis=1), strict=True):
                causes[int(group)] = messages[level]
    return causes


def explain(
    frame: ModelFrame, y: np.ndarray, rows: np.ndarray, status: Status, estimator: Estimator
) -> str:
    cause = None
    if status != Status.OK:
        cause = _not_finite(frame, y, rows)
    if cause is None and status == Status.INVALID_DATA and estimator.model is not None:
        family = None if estimator.kind is Kind.TRANSFORMED else estimator.model.family
        cause = _out_of_range(frame, y, rows, family)
    if cause is None and status == Status.RANK_DEFICIENT:
        cause = _aliased(frame.encoder.matrix(frame.values, rows), frame.encoder.terms)
    if cause is None and status == Status.NO_FINITE_MLE and Firth.covers(estimator.model):
        cause = f"{status.explanation}; the method Firth gives finite estimates"
    return cause or status.explanation


def _not_finite(frame: ModelFrame, y: np.ndarray, rows: np.ndarray) -> str | None:
    checks = [(frame.response, y), *frame.offsets]
    if frame.weighting and frame.weights is not None:
        checks.append((frame.weighting, frame.weights))
    for variable, arrays in zip(frame.encoder.variables, frame.values, strict=True):
        checks += [(variable, array) for array in arrays]
    for variable, array in checks:
        bad = ~np.isfinite(array[rows]) if array.dtype.kind == "f" else array[rows] < 0
        if bad.any():
            return _outside_domain(frame, variable, rows[np.argmax(bad)], bad.all())
    return None


def _outside_domain(frame: ModelFrame, variable: Variable, row: int, everywhere: bool) -> str:
    expression = variable.expression
    if everywhere and expression.calls & SCALINGS.keys():
        return f"{expression.text} cannot be scaled: it is constant, or has no finite value"
    inputs = {
        name: column.iloc[row : row + 1].tolist()[0]
        for (name, _), column in zip(expression.columns, frame.rows.of(expression), strict=True)
        if name.rstrip("=") != expression.text and expression.rowwise
    }
    values = " and ".join(f"{name} is {value!r}" for name, value in inputs.items())
    cause = f"{expression.text} is not finite in {frame.rows.where(row)}"
    return f"{cause}, where {values}" if values else cause


def _out_of_range(frame: ModelFrame, y: np.ndarray, rows: np.ndarray, family: Any) -> str | None:
    """Without a ``family``, the response is transformed and must be positive."""
    low, high = (0, np.inf) if family is None else family.mean_range
    closed = family is not None and family.reaches_edge
    own = y[rows]
    bad = (own < low) | (own > high) if closed else (own <= low) | (own >= high)
    if not bad.any():
        return None
    row = rows[np.argmax(bad)]
    needs = "the method" if family is None else f"the {family.name} family"
    allowed = f"{'at least' if closed else 'above'} {low:g}"
    allowed = allowed if high == np.inf else f"between {low:g} and {high:g}"
    return (
        f"{frame.response.expression.text} is {y[row]:g} in {frame.rows.where(row)}, but {needs} "
        f"needs a response {allowed}"
    )


def _aliased(x: np.ndarray, terms: tuple[str, ...]) -> str | None:
    """Name the first column that the earlier ones determine, and those that do."""
    largest = np.abs(x).max(axis=0)
    if not largest.all():
        return f"{terms[np.argmin(largest)]} is zero in every row"
    x = x / largest
    upper: Any = np.linalg.qr(x / np.linalg.norm(x, axis=0), mode="r")
    left = np.abs(np.diagonal(upper))
    if left.min() > _ALIASED:
        return None
    # A design can be ill-conditioned and of full rank, so an exact dependence comes first.
    j = int(np.argmax(left <= max(left.min(), 1e-13)))
    shares = np.abs(np.linalg.solve(upper[:j, :j], upper[:j, j]))
    partners = [terms[i] for i in np.flatnonzero(shares > 1e-6 * shares.max())]
    listed = ", ".join(partners[:6]) + (", ..." if len(partners) > 6 else "")
    return f"{terms[j]} is aliased with {listed}"
