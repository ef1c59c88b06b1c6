"""The code that called this package, however many of our own calls lie between."""

import sys
import warnings
from typing import Any


def caller_frame() -> tuple[Any, int]:
    """Its frame, and its ``stacklevel`` for a warning."""
    frame, depth = sys._getframe(), 0
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "manyfit":
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """At the caller's own line."""
    warnings.warn(message, category, stacklevel=caller_frame()[1])
