"""What the models for a transformed, positive response share."""

import math

from jax import Array

from manyfit.core.data import Fit
from manyfit.core.numerics import anywhere, log, total
from manyfit.core.status import Status, first, when
from manyfit.core.workspace import Workspace
from manyfit.estimators.ols import least_squares


def log_response(work: Workspace) -> tuple[Array, Array]:
    """log y, zero in the rows that do not count, and the status of the data."""
    rows = work.rows
    invalid = when(anywhere(~(rows.y > 0)), Status.INVALID_DATA)
    return rows.mask(log(rows.y)), first(invalid, work.status)


def linear_fit(work: Workspace, target: Array) -> Fit:
    """Least squares of ``target``, which already allows for any offset."""
    return least_squares(Workspace(work.data.replace(y=target, offset=None), work.solver))


def normal_loglik(work: Workspace, squares: Array) -> Array:
    """The maximised log-likelihood of a linear model with this residual sum of squares."""
    rows = work.rows
    loglik = -rows.count / 2 * (log(squares / rows.count) + math.log(2 * math.pi) + 1)
    return loglik if rows.weights is None else loglik + total(log(rows.mask(rows.weights, 1))) / 2
