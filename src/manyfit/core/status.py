"""Why a fit has no answer."""

from enum import IntEnum

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class Status(IntEnum):
    """The outcome for one data set. The numbers are stored in results and never change."""

    OK = 0
    NOT_CONVERGED = 1
    RANK_DEFICIENT = 2
    NO_FINITE_MLE = 3
    BOUNDARY = 4
    INVALID_DATA = 5
    TOO_FEW_OBSERVATIONS = 6
    INVALID_START = 7
    DEGENERATE = 8
    NOT_UNIQUE = 9
    RAISED = 10
    CRASHED = 11

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    Status.OK: "the fit converged",
    Status.NOT_CONVERGED: "the iteration did not settle",
    Status.RANK_DEFICIENT: "the columns of X are linearly dependent",
    Status.NO_FINITE_MLE: "an estimate runs off to infinity, as under separation",
    Status.BOUNDARY: "the best fit lies on the edge of the valid range",
    Status.INVALID_DATA: "a value is not finite, or a response is outside the family's range",
    Status.TOO_FEW_OBSERVATIONS: "there are no more usable rows than coefficients, or one cluster",
    Status.INVALID_START: "the starting fit has a mean outside the family's range",
    Status.DEGENERATE: "a quantity the estimator divides by is zero or negative for these data",
    Status.NOT_UNIQUE: "other values of some coefficient fit these data equally well",
    Status.RAISED: "a function in ordinary Python raised an exception",
    Status.CRASHED: "a function in ordinary Python ended its process",
}


def when(condition: ArrayLike, code: ArrayLike) -> Array:
    """``code`` where the condition holds, else OK."""
    return jnp.where(condition, jnp.asarray(code, jnp.int32), jnp.int32(0))


def first(*codes: ArrayLike) -> Array:
    """The first code that is not OK: list causes before their symptoms."""
    result = jnp.asarray(codes[-1], jnp.int32)
    for code in reversed(codes[:-1]):
        result = jnp.where(code != 0, jnp.asarray(code, jnp.int32), result)
    return result
