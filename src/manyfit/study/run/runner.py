"""Run a study's jobs until every cell has the replications it wants."""

import dataclasses
import math
from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path
from typing import Any, Protocol

from manyfit.core.checks import check_count
from manyfit.core.limits import check_memory
from manyfit.study.define.binding import Binder, Setup
from manyfit.study.define.cells import Cell
from manyfit.study.define.definition import Definition
from manyfit.study.measures.performance import Chunks, Measures, Performance, parse_column
from manyfit.study.measures.summary import Summary, WaldRule
from manyfit.study.run.cluster import connected, run_on_cluster
from manyfit.study.run.jobs import Done, Job, run_locally, share_programs, side_by_side
from manyfit.study.store.checkpoints import Checkpoints
from manyfit.study.store.memory import MemoryStore

_MOST_FOR_TARGET = 1_000_000
_MOST_GROWTH = 10  # an early estimate of the Monte Carlo error can itself be far off
_COPIES_OF_CHUNK = 3  # as computed, by estimator, and while it is summarised


class Store(Protocol):
    def jobs(self, cells: list[Cell]) -> list[Job]: ...
    def add(self, cell: Cell, job: Job, done: Done) -> None: ...
    def summary(self, cell: Cell) -> Summary | None: ...
    def chunks(self, cell: Cell) -> Chunks | None: ...


class Observer:
    """Told how a run goes. This one says nothing."""

    def planned(self, replications: int, disk: int | None) -> None:
        """More work lies ahead, which will write about ``disk`` bytes if it is stored."""

    def advanced(self, replications: int) -> None:
        """Some of it is done."""


def parse_shard(shard: Any) -> tuple[int, int]:
    parts = shard.split("/") if isinstance(shard, str) else shard
    try:
        index, count = (int(part) if isinstance(part, str) else part for part in parts)
        check_count("shard", index, least=1)
        check_count("shard", count, least=index)
    except (ValueError, TypeError):
        raise ValueError(f"shard must be i/N with i from 1 to N, not {shard!r}.") from None
    return index, count


def disk_bytes(cell: Cell, job: Job) -> int:
    """Roughly what a job's files take. Even a small one has a footer, and fills a disk block."""
    count, size, total = len(cell.estimators), job.stop - job.first, 0
    if job.summarise:
        total += 6000 + count * (40 * (count + 3) * (cell.p + 2) + 8 * min(size, 1500))
    if job.keep:
        total += len(job.estimators) * (3000 + cell.estimate_bytes(min(job.keep, size)) // count)
    return total


def run(
    definition: Definition,
    out: Path | None,
    keep: bool | None,
    shard: Any,
    client: Any,
    observer: Observer,
    checkpoints: Checkpoints,
) -> tuple[list[Cell], Store]:
    inference = definition.inference
    if shard is not None and (out is None or definition.target is not None):
        raise ValueError(
            "A shard sees only part of the study, so it needs a folder to share (--out), and a "
            "number of replications in place of a target."
        )
    shard = (1, 1) if shard is None else parse_shard(shard)
    binder = Binder(definition)
    setups = {setup.cell.id: setup for setup in binder.setups()}
    cells = {id: setup.cell for id, setup in setups.items()}

    store: Store
    register: Callable[[list[Cell]], None]
    if out is None:
        store, register = MemoryStore(keep), lambda _: None
        cells = checkpoints.resume(store, cells, [inference, definition.target, keep])
    else:
        from manyfit.batch.files import prepare
        from manyfit.study.store.folder import Folder
        from manyfit.study.store.manifest import Registrar, read_manifest

        stored = read_manifest(out)
        keep = (stored is None or stored.estimates) if keep is None else keep
        store = Folder(out, inference, keep, repair=True, shard=shard)
        registrar = Registrar(binder, list(setups.values()), store)
        cells = {id: registrar.adopt(cell) for id, cell in cells.items()}
        register = registrar.register
        prepare(out)

    with connected(client) as cluster:
        while True:
            jobs = store.jobs(list(cells.values()))
            if not jobs:
                wanted = {id: _grown(cell, store, definition) for id, cell in cells.items()}
                if wanted == cells:
                    break
                cells = wanted
                register(list(cells.values()))  # or a run stopped now would look finished
                continue
            _check_chunks(cells, jobs)
            disk = sum(disk_bytes(cells[job.cell], job) for job in jobs) if out else None
            observer.planned(sum(job.stop - job.first for job in jobs), disk)
            setups = share_programs(setups, jobs)
            with closing(_execute(cluster, setups, jobs, inference)) as results:
                for count, (job, done) in enumerate(results):
                    if count == 0:
                        register(list(cells.values()))
                    store.add(cells[job.cell], job, done)
                    checkpoints.advanced(cells[job.cell])
                    observer.advanced(job.stop - job.first)
    register(list(cells.values()))
    return list(cells.values()), store


def _check_chunks(cells: dict[str, Cell], jobs: list[Job]) -> None:
    size, count = max(
        (cells[j.cell].estimate_bytes(j.stop - j.first), j.stop - j.first) for j in jobs
    )
    check_memory(f"A chunk of {count:,} replications", _COPIES_OF_CHUNK * size)


def _execute(
    cluster: Any, setups: dict[str, Setup], jobs: list[Job], inference: WaldRule
) -> Generator[tuple[Job, Done], None, None]:
    # A job with no estimators only summarises estimates that are already stored.
    yield from ((job, Done({}, None)) for job in jobs if not job.estimators)
    if jobs := [job for job in jobs if job.estimators]:
        work = setups, side_by_side(setups, jobs), inference
        yield from run_locally(*work) if cluster is None else run_on_cluster(cluster, *work)


def shortfall(cell: Cell, summary: Summary, definition: Definition) -> float | None:
    """The largest Monte Carlo error as a multiple of its target, or None if there is none."""
    target = definition.target or {}
    column = parse_column(target["measure"], definition.estimators)
    measures = Measures(summary, definition.inference, common=False)

    def ratio(found: Performance) -> float:
        allowed = target["mcse"] if "mcse" in target else target["relative"] * abs(found.value)
        if math.isnan(found.mcse) or (found.mcse and not allowed):
            return math.inf
        return found.mcse / allowed if found.mcse else 0

    found = (measures.get(name, *column) for name in cell.estimators)
    return max(map(ratio, filter(None, found)), default=None)


def _grown(cell: Cell, store: Store, definition: Definition) -> Cell:
    """The cell with the replications that its target calls for, judging by those wanted so far.

    The steps depend on nothing else, so an interrupted run takes the same ones.
    """
    if definition.target is None or (summary := store.summary(cell)) is None:
        return cell
    ratio, step = shortfall(cell, summary, definition), definition.replications
    if ratio is None or ratio <= 1:
        return cell
    needed = cell.replications * min(1.05 * ratio * ratio, _MOST_GROWTH)
    most = int(definition.target.get("most", max(_MOST_FOR_TARGET, step)))
    return dataclasses.replace(cell, replications=min(math.ceil(needed / step) * step, most))
