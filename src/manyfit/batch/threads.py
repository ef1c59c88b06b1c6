"""Host threads that work under the settings of the one that starts them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, takewhile
from typing import Any, TypeVar

from manyfit.batch.backend import cores, current_backend
from manyfit.batch.layout import engine_settings

T = TypeVar("T")


def share_out(work: Callable[[int, Iterator[T]], None], items: Sequence[T], workers: int) -> None:
    """Each worker takes the item of its own number, and then draws from one queue.

    The first worker is the calling thread, which must be under ``engine_settings``.
    """
    if (workers := min(workers, len(items))) <= 1:
        return work(0, iter(items))
    backend, rest, stop = current_backend(), iter(items[workers:]), threading.Event()

    def guarded(worker: int) -> None:
        try:
            with engine_settings(backend):
                work(worker, takewhile(lambda _: not stop.is_set(), chain([items[worker]], rest)))
        except BaseException:
            stop.set()
            raise

    with ThreadPoolExecutor(workers - 1, thread_name_prefix="manyfit") as pool:
        others = [pool.submit(guarded, worker) for worker in range(1, workers)]
        guarded(0)  # Ctrl-C lands here, and stops the others after their current item
        for other in others:
            other.result()


def side_by_side(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """``function`` of each item, a thread a core, so that their programs compile at once."""
    results: dict[int, T] = {}

    def work(_: int, queue: Iterator[int]) -> None:
        for i in queue:
            results[i] = function(items[i])

    with engine_settings():
        share_out(work, range(len(items)), cores())
    return [results[i] for i in range(len(items))]
