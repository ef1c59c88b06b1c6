"""Keep BLAS to one thread while ours run.

JAX borrows SciPy's LAPACK, and studies are summarised by NumPy. After any call of moderate size
their idle threads spin, which can make two cores slower than one.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

# The limit belongs to the process, so the first caller sets it and the last puts it back.
_lock, _callers = threading.Lock(), 0
_held: dict[str, tuple[Any, int]] = {}  # each library by its file, with its own number of threads


@cache
def _libraries(with_scipy: bool) -> list[Any]:
    """Only a loaded library can be found, and most fits have no need to load SciPy's."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def hold_new_libraries() -> None:
    """Call it after whatever may have loaded SciPy's LAPACK."""
    with _lock:
        for library in _libraries("scipy.linalg.cython_lapack" in sys.modules) if _callers else ():
            if library.filepath not in _held:
                _held[library.filepath] = library, library.get_num_threads()
                library.set_num_threads(1)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    global _callers
    with _lock:
        _callers += 1
    try:
        hold_new_libraries()
        yield
    finally:
        with _lock:
            _callers -= 1
            while _held and not _callers:
                library, threads = _held.popitem()[1]
                library.set_num_threads(threads)
