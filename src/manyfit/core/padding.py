"""Statistics declare here that rows of weight zero after the data change nothing.

Data sets of different lengths can then share their compiled program.
"""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

PADDABLE: dict[Callable[..., Any], bool] = {}  # and whether the results have a value per row


def paddable(statistic: F) -> F:
    """For a statistic with no argument or result that has a value per row."""
    PADDABLE[statistic] = False
    return statistic


def paddable_by_row(statistic: F) -> F:
    """For one whose results all have the rows along their last axis."""
    PADDABLE[statistic] = True
    return statistic
