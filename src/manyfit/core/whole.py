"""Settings that must be whole numbers."""

from collections.abc import Iterable
from typing import Any

import numpy as np


def check_count(
    argument: str, value: Any, *, least: int = 0, words: Iterable[str | None] = ()
) -> None:
    """Require a whole number of at least ``least``, or one of ``words``."""
    words = list(words)
    whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not ((whole and value >= least) or (isinstance(value, str | None) and value in words)):
        allowed = " or ".join([f"a whole number of at least {least}", *map(repr, words)])
        raise ValueError(f"{argument} must be {allowed}, not {value!r}.")
