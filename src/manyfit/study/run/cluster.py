"""The same jobs on a Dask cluster. Results come back over the network, so no disk is shared."""

import pickle
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from importlib.metadata import version
from typing import Any

from manyfit.estimators.settings import within
from manyfit.study.define.binding import Setup
from manyfit.study.define.stamps import programs
from manyfit.study.measures.summary import WaldRule
from manyfit.study.run.jobs import Done, Job, in_window, perform

_Work = tuple[dict[str, Setup], dict[str, Any], WaldRule]  # with each cell's stamps in between
_REMEDY = (
    "Install the current copy of your modules on every worker, and restart those that have "
    "imported an older one: client.restart()."
)


@contextmanager
def connected(client: Any) -> Iterator[Any]:
    """``client`` is a Dask client, a scheduler's address, or None."""
    if client is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("A scheduler needs Dask: pip install distributed.") from None
    if not isinstance(client, str | Client):
        raise ValueError(f"client must be a Dask Client or an address, not {client!r}.")
    opened = (
        Client(client, set_as_default=False) if isinstance(client, str) else nullcontext(client)
    )
    with opened as own:
        yield own


@lru_cache(maxsize=4)
def _unpack(packed: bytes) -> _Work:
    # Once a run on each worker, which then traces the user's code once, and not for every job.
    import cloudpickle

    release, _, content = pickle.loads(packed)
    if release != (own := version("manyfit")):
        raise ValueError(f"The worker {_address()} has manyfit {own}, but the run has {release}.")
    try:
        return cloudpickle.loads(content)
    except (ImportError, AttributeError) as error:
        raise ValueError(
            f"The worker {_address()} lacks some of the study's code: {error}. {_REMEDY}"
        ) from error


def _address() -> str:
    from distributed import get_worker

    return get_worker().address


def _perform(packed: bytes, job: tuple[Any, ...]) -> Done:
    """Every job checks its own worker, so one that joins late or restarts is checked too."""
    setups, stamps, inference = _unpack(packed)
    setup, wanted = setups[job[0]], stamps[job[0]]
    with within(f"The worker {_address()}"):
        found = setup.stamps()
    if differing := programs(found).items() ^ programs(wanted).items():
        own, theirs = found["scenario"]["jax"], wanted["scenario"]["jax"]
        raise ValueError(
            f"The worker {_address()} has other code for {min(differing)[0]}. "
            + (_REMEDY if own == theirs else f"It has JAX {own}: install {theirs} there.")
        )
    return perform(setup, Job(*job), inference, threads=1)


def run_on_cluster(
    client: Any, setups: dict[str, Setup], jobs: list[Job], inference: WaldRule
) -> Iterator[tuple[Job, Done]]:
    import cloudpickle
    from distributed import KilledWorker

    work = setups, {id: setup.stamps() for id, setup in setups.items()}, inference
    # The run's own number keeps a worker from reusing what it unpacked for an earlier one.
    content = pickle.dumps((version("manyfit"), uuid.uuid4(), cloudpickle.dumps(work)))
    # As a task and not scattered data, it can be made again if the worker that holds it dies.
    packed = client.submit(bytes, content, pure=False)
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
