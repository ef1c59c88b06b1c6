"""The code that called this package, however many of our own calls lie between."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_RAISED_BY = "Raised by "


def caller_frame() -> tuple[Any, int]:
    """Its frame, and its ``stacklevel`` for a warning."""
    frame, depth = sys._getframe(), 0
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "manyfit":
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """At the caller's own line."""
    warnings.warn(message, category, stacklevel=caller_frame()[1])


@contextmanager
def raised_by(whom: str) -> Iterator[None]:
    """Around a call of the user's own code, whose exceptions get a note that says so."""
    try:
        yield
    except Exception as error:
        error.add_note(f"{_RAISED_BY}{whom}.")
        raise


def from_users_code(error: Exception) -> bool:
    return any(note.startswith(_RAISED_BY) for note in getattr(error, "__notes__", ()))
