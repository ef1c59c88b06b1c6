"""Say why a fit failed, in terms of the user's columns and rows."""

from typing import Any

import numpy as np

from manyfit.core.status import Status
from manyfit.estimators.contract import Estimator, Kind
from manyfit.estimators.glm.firth import Firth
from manyfit.frames.model import ModelFrame
from manyfit.frames.transforms import SCALINGS
from manyfit.frames.undetermined import finite_remedy, listed, partial_cause
from manyfit.frames.variables import Variable

_ALIASED = 1e-7  # the share of a column's length left once the earlier columns are taken out
_MOST_WORK = 2**28  # n p²: a dense QR that takes about a tenth of a second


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
            messages[0] += " (the baseline)" if variable.contrasts is None else ""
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
        cause = _aliased(frame, rows)
    if cause is None and status == Status.NO_FINITE_MLE and Firth.covers(estimator.model):
        cause = f"{status.explanation}; {finite_remedy(estimator)}"
    return cause or status.explanation


def explain_partial(
    frame: ModelFrame,
    rows: np.ndarray,
    status: Status,
    estimator: Estimator,
    coef: np.ndarray,
    aside: np.ndarray,
    aliasing: str | None = None,
) -> str:
    """``aside`` has a value for each of the ``rows``. ``aliasing`` is its cause, if it is known."""
    if status != Status.NO_FINITE_MLE:
        aliasing = aliasing or _aliased(frame, rows)
    levels = _levels_aside(frame, rows, aside) if aside.any() else None
    return partial_cause(estimator, status, frame.encoder.terms, coef, aside, aliasing, levels)


def _levels_aside(frame: ModelFrame, rows: np.ndarray, aside: np.ndarray) -> str:
    """The levels of which every row is set aside, and on the same side."""
    found = []
    for variable, values in zip(frame.encoder.variables, frame.values, strict=True):
        if variable.levels is not None:
            codes = values[0][rows]
            counts = np.bincount(codes)
            whole = np.flatnonzero((counts > 0) & (np.abs(np.bincount(codes, aside)) == counts))
            if len(whole):
                names = [_level(variable, code) for code in whole.tolist()]
                found.append(f"{variable.expression.text} {listed(names)}")
    return " or ".join(found)


def _level(variable: Variable, code: int) -> str:
    assert variable.levels is not None
    name = repr(variable.levels[code : code + 1].tolist()[0])
    return f"{name} (the baseline)" if code == 0 and variable.contrasts is None else name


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


def _aliased(frame: ModelFrame, rows: np.ndarray) -> str | None:
    """Name the first column that the earlier ones determine, and those that do."""
    terms = frame.encoder.terms
    if len(rows) * len(terms) ** 2 > _MOST_WORK:
        return None
    x = frame.encoder.matrix(frame.values, rows)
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
    return f"{terms[j]} is aliased with {listed(partners)}"
