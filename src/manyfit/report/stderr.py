"""Standard error, which only informs: work goes on when nobody is there to read it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from manyfit.core.text import printable

_ITEM = "\n  "  # what starts each line of a message that lists several things


@contextmanager
def stderr_optional() -> Iterator[None]:
    """Run code that only writes to standard error, which may be missing, closed or broken.

    A dead stream is replaced. Python would otherwise fail to flush it at exit, and change the
    exit status to 120.
    """
    if sys.stderr is None:
        _silence()
    try:
        yield
    except (OSError, ValueError):
        _silence()


def _silence() -> None:
    sys.stderr = open(os.devnull, "w", errors="backslashreplace")  # noqa: SIM115


def say(message: object) -> None:
    with stderr_optional():
        print(_ITEM.join(map(printable, str(message).split(_ITEM))), file=sys.stderr, flush=True)


def on_terminal() -> bool:
    with stderr_optional():
        return sys.stderr.isatty()
    return False
