"""A quick pass over a data set, and a careful one where the quick one cannot vouch for it."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from manyfit.core.status import Status, first, when
from manyfit.core.value import Value

T = TypeVar("T")

# Provisional statuses, which ask for another pass. Estimators pass them on like any other.
DEFERRED = -1  # it was holding up its tile: fit it again among the other slow ones
DOUBTFUL = -2  # fit it again with care


class Solver(Value):
    """How one pass over the data works.

    A quick pass uses the normal equations. A careful pass uses QR and a longer budget, and its
    verdict is final. ``axis`` names the vmap over a tile; unless ``patient``, the last few data
    sets of a tile are deferred. With ``to_limits``, a search whose estimate is known to be infinite
    goes on until the deviance and the other coefficients have settled.
    """

    careful: bool = False
    shared_design: bool = False
    axis: str | None = None
    patient: Any = None
    to_limits: bool = False

    def failure(self, condition: ArrayLike, code: Status, sure: ArrayLike = False) -> Array:
        """``code`` where the condition holds, once a careful pass agrees or if it is ``sure``."""
        return when(condition, code if self.careful else jnp.where(sure, code, DOUBTFUL))

    def needs_care(self, condition: ArrayLike) -> Array:
        """Ask for a careful pass where the condition holds, unless this is one."""
        return self.failure(condition, Status.OK)

    def defer(self, condition: Array) -> Array:
        """Set aside a data set that has far more work ahead than its neighbours, if it has any."""
        return when(condition & (self.axis is not None and ~self.patient), DEFERRED)

    def in_any(self, condition: Array) -> Array:
        """Whether it holds for some data set of the tile, which can then branch as one."""
        return condition if self.axis is None else self.count(condition) > 0

    def count(self, condition: Array) -> Array:
        return lax.psum(condition.astype(jnp.int32), self.axis)


def deferred(status: Array) -> Array:
    """The status if it defers the fit, whose numbers then say nothing; otherwise OK."""
    return when(status == DEFERRED, status)


def provisional(status: Array) -> Array:
    """The status if it asks for another pass; otherwise OK."""
    return when(status < 0, status)


def most_urgent(statuses: ArrayLike) -> Array:
    """Of several statuses, the one that asks for the earliest pass, if any does."""
    codes = jnp.asarray(statuses, jnp.int32)
    if codes.ndim == 0:
        return codes
    return first(when((codes == DEFERRED).any(), DEFERRED), provisional(codes.min()), codes.max())


def only_if(condition: Array, change: Callable[[T], T], value: T) -> T:
    """``change(value)`` if the condition holds, and otherwise the value.

    Under vmap a cond would run both branches for everyone. A loop that ends after one iteration
    runs only if some data set needs it.
    """
    return lax.while_loop(
        lambda state: state[0],
        lambda state: (jnp.asarray(False), change(state[1])),
        (condition, value),
    )[1]


def in_passes(attempt: Callable[[Solver], tuple[T, Array]]) -> T:
    """Run the passes inside one program. ``attempt`` returns its results and their status."""
    found = attempt(Solver())
    return only_if(found[1] == DOUBTFUL, lambda _: _careful(attempt), found)[0]


def in_careful_pass(attempt: Callable[[Solver], tuple[T, Array]]) -> T:
    """The results of ``in_passes``, in a form that has a derivative."""
    return _careful(attempt)[0]


def _careful(attempt: Callable[[Solver], tuple[T, Array]]) -> tuple[T, Array]:
    found = attempt(Solver(careful=True))
    # Under vmap the loop batches every field, constants too, and the derivative must match.
    return jax.tree.map(lambda v: jnp.where(found[1] == DOUBTFUL, jnp.zeros_like(v), v), found)
