"""XLA's compiler frees hundreds of megabytes in small pieces, which glibc then holds on to."""

import ctypes
import sys
from contextlib import suppress


def release_freed_memory() -> None:
    """Or each further program, and each large array, would add to the process's peak."""
    if sys.platform == "linux":
        with suppress(AttributeError, OSError):  # another C library
            ctypes.CDLL(None).malloc_trim(0)
