"""Keep BLAS to one thread while ours run.

JAX borrows SciPy's LAPACK, and studies are summarised by NumPy. After any call of moderate size
their idle threads spin, which can make two cores slower than one.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

# The limit belongs to the process, so the first caller sets it and the last puts it back.
_lock, _limit, _callers = threading.Lock(), ExitStack(), 0


@cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401, only a loaded library can be found
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    global _callers
    with _lock:
        if not _callers:
            _limit.enter_context(_libraries().limit(limits=1))
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers:
                _limit.close()
