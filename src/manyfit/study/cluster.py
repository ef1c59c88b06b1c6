"""The same jobs on a Dask cluster. Results come back over the network, so no disk is shared."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import lru_cache, partial
from importlib.metadata import version
from typing import Any

from manyfit.study.binding import Setup
from manyfit.study.jobs import Done, Job, in_window, perform
from manyfit.study.summary import Inference


@contextmanager
def connected(client: Any) -> Iterator[Any]:
    """``client`` is a Dask client, a scheduler's address, or None."""
    if not isinstance(client, str):
        if client is not None and not hasattr(client, "nthreads"):
            raise ValueError(f"client must be a Dask Client or an address, not {client!r}.")
        yield client
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("A scheduler needs Dask: pip install distributed.") from None
    with Client(client, set_as_default=False) as own:
        yield own


@lru_cache(maxsize=4)
def _unpack(packed: bytes) -> tuple[dict[str, Setup], Inference]:
    # A function unpickled afresh for each job would be a new function, and compile again.
    import cloudpickle

    return cloudpickle.loads(packed)


def _perform(packed: bytes, job: tuple[Any, ...]) -> Done:
    setups, inference = _unpack(packed)
    return perform(setups[job[0]], Job(*job), inference, threads=1)


def run_on_cluster(
    client: Any, setups: dict[str, Setup], jobs: list[Job], inference: Inference
) -> Iterator[tuple[Job, Done]]:
    import cloudpickle
    from distributed import KilledWorker

    for worker, theirs in client.run(partial(version, "manyfit"), on_error="ignore").items():
        if theirs != (ours := version("manyfit")):
            raise ValueError(f"The worker {worker} has manyfit {theirs}, but this is {ours}.")
    # As a task and not scattered data, it can be made again if the worker that holds it dies.
    packed = client.submit(bytes, cloudpickle.dumps((setups, inference)), pure=False)
    try:
        yield from in_window(
            jobs,
            lambda job: client.submit(_perform, packed, tuple(job), pure=False),
            lambda: 2 * max(sum(client.nthreads().values()), 1),
        )
    except (CancelledError, KilledWorker) as error:
        raise ConnectionError(
            f"The cluster gave up a chunk: {error} Stored chunks are kept: run again to resume."
        ) from error
