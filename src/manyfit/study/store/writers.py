"""Threads that pack and write chunks while the next ones are computed."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from manyfit.batch.backend import cores

_MOST_THREADS = 8


@contextmanager
def in_background(write: Callable[..., None]) -> Iterator[Callable[..., None]]:
    """``write``, but returning at once unless the disk is behind. Leaving waits for every call."""
    threads = min(cores(), _MOST_THREADS)
    pending: deque[Future[None]] = deque()

    def submit(*arguments: Any) -> None:
        pending.append(pool.submit(write, *arguments))
        while pending and (len(pending) > threads or pending[0].done()):
            pending.popleft().result()

    with ThreadPoolExecutor(threads, thread_name_prefix="manyfit-writer") as pool:
        yield submit
        for future in pending:
            future.result()
