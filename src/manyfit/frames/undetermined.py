"""Say what a partial fit leaves undetermined, and what would mend it. This needs no frame."""

from collections.abc import Sequence

import numpy as np

from manyfit.core.status import Status
from manyfit.estimators.contract import Estimator
from manyfit.estimators.glm.firth import Firth

_MOST_NAMED = 12


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def finite_remedy(estimator: Estimator) -> str:
    if Firth.covers(estimator.model) and estimator.fixed_dispersion:
        return "the method Firth gives finite estimates"
    return "merge such levels with others, or fit PenalisedGLM, for finite estimates"


def partial_cause(
    estimator: Estimator,
    status: Status,
    terms: Sequence[str],
    coef: np.ndarray,
    aside: np.ndarray,
    aliasing: str | None = None,
    levels: str | None = None,
) -> str:
    """``aliasing`` says why the columns are dependent, and ``levels`` which rows are aside."""
    parts, remedies = [], []
    if status != Status.NO_FINITE_MLE:
        parts.append(aliasing or Status.RANK_DEFICIENT.explanation)
        remedies.append("leave out a term or merge levels to estimate the rest")
    if count := np.count_nonzero(aside):
        rows = "1 row is" if count == 1 else f"{count:,} rows are"
        which = f", among them all with {levels}" if levels else ""
        parts.append(f"{Status.NO_FINITE_MLE.explanation}: {rows} fitted perfectly{which}")
        remedies.append(finite_remedy(estimator))
    unknown = [terms[j] for j in np.flatnonzero(np.isnan(coef)).tolist()]
    parts.append(f"there is no estimate of {listed(unknown)}")
    return "; ".join(parts + remedies)
