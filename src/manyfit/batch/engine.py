"""Run a pure function of one data set over a batch: compiled, tiled, threaded, block by block."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, takewhile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.batch.code.identity import Code, Pinned, holds_code, identify, pin, unpinned
from manyfit.batch.layout import Layout, cores, devices, divide_up, engine_settings, layout_for
from manyfit.batch.parts import PackedParts
from manyfit.batch.stored.programs import program_for
from manyfit.batch.transfer import DeviceOutputs, HostOutputs, Numbers, Stager, Window, indexer
from manyfit.core.value import Value
from manyfit.numerics import kernels
from manyfit.solve.passes import DEFERRED, DOUBTFUL, Solver, most_urgent

# A careful pass over so few of the rows had better compile in half the time, and run slowly.
_RARE_DOUBTS = 0.01


class Task(Value):
    """The work for one row of a batch. Its fields hold what all the rows share."""

    def __call__(self, row: Any, solver: Solver) -> tuple[Any, Any]:
        """Return a pytree of results, and the status (or statuses) of the fits behind them.

        A row with a provisional status is run again, and only its last results are kept.
        """
        raise NotImplementedError


class _Packing(Task):
    task: Task

    def __call__(self, row: Any, solver: Solver) -> tuple[PackedParts, Any]:
        parts, statuses = self.task(row, solver)
        return PackedParts.pack(parts, statuses), statuses


def map_parts(task: Task, rows: Any, **options: Any) -> list[Any]:
    """``map_rows`` for a task that returns a list of results and a list of their statuses.

    Only a part in doubt takes the careful answer, so that none depends on the others.
    The rows lie along the last axis of the results.
    """
    return map_rows(_Packing(task), rows, in_parts=True, **options).unpack()


def worker_count() -> int:
    """A thread a core; or two a GPU, so that one block is copied while another is fitted."""
    places = devices()
    return max(cores(), len(places)) if places[0].platform == "cpu" else 2 * len(places)


def code_in(task: Task, rows: Any) -> Code:
    """What the user's code in a task now computes, for rows like these."""
    if not holds_code(task):
        return ()

    def shape(leaf: Any, leading: int) -> Any:
        if isinstance(leaf, Numbers):
            return jax.ShapeDtypeStruct(leaf.array.shape[leading:], np.float64)
        floating = jnp.issubdtype(dtype := jnp.result_type(leaf), jnp.floating)
        return jax.ShapeDtypeStruct(np.shape(leaf)[leading:], np.float64 if floating else dtype)

    with engine_settings():
        return identify(
            lambda task, row: task(row, Solver()),
            jax.tree.map(lambda leaf: shape(leaf, 0), task),
            jax.tree.map(lambda leaf: shape(leaf, 1), rows),
        )


def map_rows(
    task: Task,
    rows: Any,
    *,
    row_numbers: int,
    shared_design: bool = False,
    dtype: Any = np.float64,
    threads: int | None = None,
    on_device: bool = False,
    select: Callable[[Any], Any] | None = None,
    in_parts: bool = False,
    code: Code | None = None,
) -> Any:
    """Apply ``task`` along the first axis of every array in the pytree ``rows``.

    ``row_numbers`` is roughly how many numbers one row works on. Floating arrays are converted to
    ``dtype`` block by block. ``select`` prunes each block's results before they are kept.

    A quick pass fits everything but the stragglers, a second finishes those packed together, and a
    careful pass in float64, compiled only if needed, takes what is left in doubt.
    ``code`` identifies the user's code in the task, if the caller has just traced it.
    """
    pinned = pin(task, code_in(task, rows) if code is None else code)
    count = len(jax.tree.leaves(rows)[0])
    input_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(rows)) // count
    places, chosen = devices(), kernels.current()
    workers = threads or worker_count()
    outputs = DeviceOutputs(count) if on_device else HostOutputs(count)
    codes = np.zeros(count, np.int8)

    def sweep(index: Any, careful: bool, patient: bool, quick: PackedParts | None = None) -> None:
        precision = np.dtype(np.float64 if careful else dtype)
        layout = layout_for(row_numbers * precision.itemsize, places[0].platform, shared_design)
        brief = quick is not None and len(index) <= _RARE_DOUBTS * count
        options = _compiler_options(brief, layout.split_operations)
        solver = Solver(
            careful, shared_design, "tile", np.bool_(patient or len(index) <= layout.tile)
        )
        cuts = layout.cuts(len(index), workers, input_bytes)
        parts = [index[a:b] for a, b in pairwise(cuts)]

        def work(worker: int, queue: Iterator[Any]) -> None:
            device = places[worker % len(places)]
            stager = Stager(rows, layout, precision, device)
            with engine_settings(chosen):
                placed, block = stager.place(pinned), None
                for part in queue:
                    used = np.int32(divide_up(len(part), layout.tile))
                    arguments = placed, stager.block(part), used, solver
                    block = block or program_for(_block, arguments, layout, device, options)
                    results, status = block(*arguments)
                    codes[indexer(part)] = np.asarray(status)[: len(part)]
                    if quick is not None:
                        results = quick.settled(part, results)
                    outputs.put(part, results if select is None else select(results))

        _share_out(work, parts, min(workers, len(parts)))

    sweep(range(count), careful=False, patient=False)
    if len(slow := np.flatnonzero(codes == DEFERRED)):
        sweep(slow, careful=False, patient=True)
    # In float32 a failure may be the fault of the precision.
    doubtful = codes == DOUBTFUL if np.dtype(dtype) == np.float64 else codes != 0
    with engine_settings():
        if len(hard := np.flatnonzero(doubtful)):
            sweep(hard, careful=True, patient=True, quick=outputs.finish() if in_parts else None)
        return outputs.finish()


def _share_out(work: Callable[[int, Iterator[Any]], None], items: list[Any], workers: int) -> None:
    """Let threads draw from one queue."""
    if workers == 1:
        return work(0, iter(items))
    source, stop = iter(items), threading.Event()

    def guarded(worker: int) -> None:
        try:
            work(worker, takewhile(lambda _: not stop.is_set(), source))
        except BaseException:
            stop.set()
            raise

    with ThreadPoolExecutor(workers - 1, thread_name_prefix="manyfit") as pool:
        others = [pool.submit(guarded, worker) for worker in range(1, workers)]
        guarded(0)  # Ctrl-C lands here, and stops the others after their current block
        for other in others:
            other.result()


@jax.jit
def _tile(task: Task | Pinned, rows: Any, solver: Solver) -> tuple[Any, Array]:
    def one(row: Any) -> tuple[Any, Array]:
        results, status = unpinned(task, lambda own: own(row, solver))
        return results, most_urgent(status)

    return kernels.current().vmap(one, rows, solver.axis)


def _block(task: Task | Pinned, rows: Any, used: Array, solver: Solver, layout: Layout) -> Any:
    """Run the first ``used`` tiles. The count is traced, so a short block wastes nothing."""

    def take(i: Array | int) -> Any:
        return jax.tree.map(lambda a: a.tile(i, layout), rows, is_leaf=lambda a: type(a) is Window)

    if layout.tiles == 1:
        return _tile(task, take(0), solver)

    def blank(*leading: int) -> Any:
        return jax.tree.map(lambda s: jnp.zeros((*leading, *s.shape), s.dtype), shapes)

    def step(i: Array, results: Any) -> Any:
        # The branch is always taken. It makes XLA copy the tile out once, instead of indexing the
        # block anew in every operation that reads it.
        tile = take(i)
        done = lax.cond(i < used, lambda: _tile(task, tile, solver), blank)
        return jax.tree.map(lambda a, b: lax.dynamic_update_index_in_dim(a, b, i, 0), results, done)

    shapes = _tile.eval_shape(task, take(0), solver)
    results = lax.fori_loop(np.int32(0), used, step, blank(layout.tiles))
    return jax.tree.map(lambda a: a.reshape(layout.block, *a.shape[2:]), results)


def _compiler_options(brief: bool, split_operations: bool) -> dict[str, Any]:
    options: dict[str, Any] = {"xla_backend_optimization_level": 0} if brief else {}
    if not split_operations:
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return options
