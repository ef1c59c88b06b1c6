"""How many data sets are fitted together, and where."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax

from manyfit.batch.workarounds.blas import one_blas_thread
from manyfit.batch.workarounds.forking import check_not_forked
from manyfit.batch.workarounds.lapack import GuardedCpu
from manyfit.core.limits import MOST_THREADS
from manyfit.numerics import kernels
from manyfit.numerics.kernels.gpu import Gpu
from manyfit.numerics.kernels.plain import Plain
from manyfit.numerics.keys import fixed_streams

_CPU_TILE_BYTES = 800_000  # a tile's working set should stay in a core's own cache
_CPU_MOST_PER_TILE = 64
_CPU_BLOCK_BYTES = 20_000_000  # enough work per call to hide the cost of dispatch
_CPU_MOST_TILES = 96  # even a single fit pays for clearing a whole block of results
_CPU_LEAST_TILES = 8  # each call maps its working memory afresh, which is slow for a large tile
_CPU_SPLIT_BYTES = 4_000_000  # on less, XLA's own threads only get in the way of ours
# A shared design makes a tile one matrix product, which wants width. Large data sets get less of
# it, because a part-filled tile costs as much as a full one.
_SHARED_LEAST_PER_TILE, _SHARED_MOST_PER_TILE = 32, 128
_SHARED_TILE_BYTES = 8_000_000  # but not so much that it outgrows the cache that cores share
_LARGEST_TILE_BYTES = 2**29
_WORTH_A_CALL_BYTES = 2_000_000


class Layout(NamedTuple):
    """A tile is one vmap. A block is the tiles of one call to the compiled program.

    Neither depends on the size of the batch, so a new batch size compiles nothing.
    """

    tile: int
    tiles: int
    split_operations: bool  # XLA may spread one operation over several cores

    @property
    def block(self) -> int:
        return self.tile * self.tiles

    def cuts(self, count: int, workers: int, row_bytes: int) -> list[int]:
        """Where to divide a batch between calls, so that every worker has an equal share.

        ``row_bytes`` is the size of one row's input.
        """
        tiles = divide_up(count, self.tile)
        # The tiles at the ends of an array must be copied to align them. The rest can be read in
        # place, which repays two more calls if there is enough of it.
        worthwhile = self.tiles > 1 and self.block * row_bytes > _WORTH_A_CALL_BYTES
        end_tiles = int(worthwhile and tiles > self.tiles + 2)
        inner_tiles = tiles - 2 * end_tiles
        calls = min(round_up(divide_up(inner_tiles, self.tiles), to=workers), inner_tiles)
        inner = (end_tiles + inner_tiles * k // calls for k in range(calls + 1))
        return sorted({0, count, *(min(cut * self.tile, count) for cut in inner)})


def layout_for(row_bytes: int, platform: str, shared_design: bool = False) -> Layout:
    most = max(1, _LARGEST_TILE_BYTES // row_bytes)
    if platform != "cpu":
        return Layout(power_of_two(most), 1, True)
    tile = power_of_two(min(_CPU_TILE_BYTES // row_bytes, _CPU_MOST_PER_TILE))
    if shared_design:
        width = max(_SHARED_LEAST_PER_TILE, 2 * _CPU_TILE_BYTES // row_bytes)
        tile = power_of_two(min(width, _SHARED_MOST_PER_TILE, _SHARED_TILE_BYTES // row_bytes))
    tiles = max(_CPU_BLOCK_BYTES // (tile * row_bytes), min(_CPU_LEAST_TILES, most // tile), 2)
    return Layout(tile, min(tiles, _CPU_MOST_TILES), row_bytes > _CPU_SPLIT_BYTES)


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, to: int) -> int:
    return divide_up(count, to) * to


def power_of_two(at_most: int) -> int:
    return 1 << (max(at_most, 1).bit_length() - 1)


def devices() -> list[Any]:
    """The device the caller has made JAX's default, else every local one."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def default_kernels() -> Plain:
    """Those that suit the devices in use."""
    return GuardedCpu() if devices()[0].platform == "cpu" else Gpu()


def cores() -> int:
    """The cores this process may use; ``MANYFIT_THREADS`` overrides the count."""
    setting = os.environ.get("MANYFIT_THREADS")
    if setting is None:
        available = hasattr(os, "sched_getaffinity")
        return len(os.sched_getaffinity(0)) if available else os.cpu_count() or 1
    if not setting.isdecimal() or not 1 <= int(setting) <= MOST_THREADS:
        raise ValueError(
            f"MANYFIT_THREADS must be a whole number from 1 to {MOST_THREADS}, not {setting!r}."
        )
    return int(setting)


@contextmanager
def engine_settings(chosen: Plain | None = None) -> Iterator[None]:
    """The settings our programs assume. They are put back, and JAX's are local to the thread."""
    check_not_forked()
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),  # a failed fit is NaN by design
        jax.debug_infs(False),
        fixed_streams(),
        kernels.using(chosen or kernels.current()),
        one_blas_thread(),
    ):
        yield
