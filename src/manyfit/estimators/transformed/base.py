"""What the models for a transformed, positive response share."""

import math

from jax import Array

from manyfit.core.data import Fit
from manyfit.core.status import Status, first, when
from manyfit.estimators.contract import Kind
from manyfit.estimators.equations import Equations
from manyfit.estimators.fitted import Fitted
from manyfit.estimators.glm.ols import LinearEstimator, least_squares
from manyfit.numerics.elementary import log
from manyfit.numerics.sums import anywhere, total
from manyfit.solve.redesign import with_rows
from manyfit.solve.workspace import Workspace


class TransformedEstimator(LinearEstimator, abstract=True):
    """Least squares on a transformation of y. Its fit reports ``loglik``, Jacobian included."""

    kind = Kind.TRANSFORMED

    def equations(self, fitted: Fitted) -> Equations:
        return fitted.score_equations

    def final_weights(self, fitted: Fitted) -> Array:
        return fitted.terms.expected

    def parameters(self, fitted: Fitted) -> Array:
        return fitted.model_parameters

    def log_likelihood(self, fitted: Fitted) -> Array:
        return fitted.fit.extra["loglik"]


def log_response(work: Workspace) -> tuple[Array, Array]:
    """log y, zero in the rows that do not count, and the status of the data."""
    rows = work.rows
    invalid = when(anywhere(~(rows.y > 0)), Status.INVALID_DATA)
    return rows.mask(log(rows.y)), first(invalid, work.status)


def linear_fit(work: Workspace, target: Array) -> Fit:
    """Least squares of ``target``, which already allows for any offset."""
    return least_squares(with_rows(work, y=target, offset=None))


def normal_loglik(work: Workspace, squares: Array) -> Array:
    """The maximised log-likelihood of a linear model with this residual sum of squares."""
    rows = work.rows
    loglik = -rows.count / 2 * (log(squares / rows.count) + math.log(2 * math.pi) + 1)
    return loglik if rows.weights is None else loglik + total(log(rows.mask(rows.weights, 1))) / 2
