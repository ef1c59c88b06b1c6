"""Which estimator and data made a ``Fit`` that a user's function returns."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from manyfit.core.data import Data, Fit


class Origin(NamedTuple):
    estimator: Any
    data: Data
    fit: Fit


_made: ContextVar[list[Origin] | None] = ContextVar("made", default=None)


@contextmanager
def noting() -> Iterator[list[Origin]]:
    """Gather the fits that ``Estimator.fit`` makes within the block."""
    made: list[Origin] = []
    token = _made.set(made)
    try:
        yield made
    finally:
        _made.reset(token)


def noted(estimator: Any, data: Data, fit: Fit) -> Fit:
    if (made := _made.get()) is not None:
        made.append(Origin(estimator, data, fit))
    return fit
