"""The program that runs a task over one block of rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.batch.code.identity import unpinned
from manyfit.batch.layout import Layout
from manyfit.batch.transfer import tile_of
from manyfit.batch.workarounds.lapack import GuardedLanes
from manyfit.numerics import kernels
from manyfit.solve.passes import Solver, most_urgent


class Outline(NamedTuple):
    """All that fixes the program, beside the shapes of its arguments."""

    task: Any  # the structure of the task
    rows: Any  # and of its rows
    shapes: tuple[tuple[int, ...], ...]  # of each array in one row
    layout: Layout
    careful: bool
    shared_design: bool


def controls(tiles_used: int, patient: bool, skips: Sequence[int]) -> np.ndarray:
    """As one argument, since each is a transfer."""
    return np.array([tiles_used, patient, *skips], np.int64)


def run_block(arguments: Sequence[Array], outline: Outline) -> tuple[Any, Array]:
    """The arguments are the task's leaves, a window on each array of rows, and the ``controls``.

    The count of tiles is traced, so a short block wastes nothing.
    """
    with kernels.using(GuardedLanes() if outline.layout.in_lanes else kernels.current()):
        return _tiles(arguments, outline)


def _tiles(arguments: Sequence[Array], outline: Outline) -> tuple[Any, Array]:
    count, layout = outline.task.num_leaves, outline.layout
    task, windows = jax.tree.unflatten(outline.task, arguments[:count]), arguments[count:-1]
    used, patient, *skips = arguments[-1]
    solver = Solver(outline.careful, outline.shared_design, "tile", patient > 0)

    def take(i: Array | int) -> Any:
        each = zip(windows, skips, outline.shapes, strict=True)
        tiles = [tile_of(window, skip, i, shape, layout) for window, skip, shape in each]
        return jax.tree.unflatten(outline.rows, tiles)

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
    results = lax.fori_loop(np.int64(0), used, step, blank(layout.tiles))
    return jax.tree.map(lambda a: a.reshape(layout.block, *a.shape[2:]), results)


@jax.jit
def _tile(task: Any, rows: Any, solver: Solver) -> tuple[Any, Array]:
    def one(row: Any) -> tuple[Any, Array]:
        results, status = unpinned(task, lambda own: own(row, solver))
        return results, most_urgent(status)

    return kernels.current().vmap(one, rows, solver.axis)
