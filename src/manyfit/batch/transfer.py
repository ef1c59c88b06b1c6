"""Move blocks of a batch to the device, and their results back."""

import math
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from manyfit.batch.layout import Layout, round_up
from manyfit.batch.workarounds.programs import unseen
from manyfit.core.limits import check_memory
from manyfit.core.value import Value, static

_ALIGNMENT = 64  # JAX on a CPU reads an array in place only if it starts on such a boundary


def _aligned(length: int, dtype: np.dtype) -> np.ndarray:
    size = length * dtype.itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    skip = -raw.ctypes.data % _ALIGNMENT
    return raw[skip : skip + size].view(dtype)


def indexer(part: np.ndarray | range) -> np.ndarray | slice:
    return slice(part.start, part.stop) if isinstance(part, range) else part


class Window(Value):
    """One array's rows for a block. They begin ``skip`` numbers in, and each has ``shape``."""

    numbers: Any
    skip: Any
    shape: tuple[int, ...] = static()

    def tile(self, i: jax.Array | int, layout: Layout) -> jax.Array:
        size, numbers = layout.tile * math.prod(self.shape), self.numbers.ravel()
        if numbers.size > size:
            numbers = lax.dynamic_slice(numbers, [self.skip + i * np.int64(size)], [size])
        return numbers.reshape(layout.tile, *self.shape)


class Numbers:
    """Marks an array of any numeric type as one to be converted to floats, block by block."""

    def __init__(self, array: Any) -> None:
        self.array, self.nbytes = array, array.nbytes

    def __len__(self) -> int:
        return len(self.array)


class Stager:
    """One thread's supply of blocks, which all have one shape."""

    def __init__(self, rows: Any, layout: Layout, precision: np.dtype, device: Any) -> None:
        leaves, self._structure = jax.tree.flatten(rows)
        self._layout, self._precision, self._device = layout, precision, device
        self._sources = [self._unwrap(leaf) for leaf in leaves]
        self._buffers: dict[int, np.ndarray] = {}
        # With one CPU device there is nowhere else to go, and jit's own transfer is the quicker.
        self._implicit = device.platform == "cpu" and jax.local_device_count() == 1

    def _unwrap(self, leaf: Any) -> tuple[Any, np.dtype]:
        if isinstance(leaf, Numbers):
            return leaf.array, self._precision
        leaf = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
        return leaf, self._precision if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf.dtype

    def place(self, shared: Any) -> Any:
        """Put what every row shares on the device, once."""

        def convert(leaf: Any) -> Any:
            array, dtype = self._unwrap(leaf)
            array = unseen(array) if array.dtype == dtype else array.astype(dtype)
            if self._implicit and array.size < 1000:
                return array
            return jax.device_put(array, None if self._implicit else self._device)

        return jax.tree.map(convert, shared)

    def block(self, part: np.ndarray | range) -> Any:
        """A ``Window`` on each array's rows in ``part``. The last is repeated to fill its tile."""
        return jax.tree.unflatten(
            self._structure, [self._stage(i, part) for i in range(len(self._sources))]
        )

    def _stage(self, i: int, part: np.ndarray | range) -> Window:
        source, dtype = self._sources[i]
        numbers: Any
        if isinstance(source, jax.Array) or self._device.platform != "cpu":
            numbers, skip = self._gathered(source, dtype, part), 0
        else:
            numbers, skip = self._in_place(source, dtype, part) or (self._copied(i, part), 0)
        numbers = numbers if self._implicit else jax.device_put(numbers, self._device)
        return Window(numbers, np.int64(skip), source.shape[1:])

    def _gathered(self, source: Any, dtype: np.dtype, part: np.ndarray | range) -> jax.Array:
        """A block put together on the device, so that a small batch is a small transfer."""
        block = self._layout.block
        if not isinstance(source, jax.Array):
            chosen = np.asarray(source[indexer(part)], dtype)
            source, part = jax.device_put(chosen, self._device), range(len(part))
        if not (isinstance(part, range) and len(part) == len(source) == block):
            source = jnp.take(source, np.pad(part, (0, block - len(part)), "edge"), axis=0)
        return source.astype(dtype)

    def _length(self, source: np.ndarray) -> int:
        return self._layout.block * source[0].size + _ALIGNMENT

    def _in_place(
        self, source: np.ndarray, dtype: np.dtype, part: np.ndarray | range
    ) -> tuple[np.ndarray, int] | None:
        """An aligned stretch of the caller's own array that holds these tiles, if there is one."""
        length = self._length(source)
        plain = source.flags.c_contiguous and source.flags.aligned
        whole_tiles = isinstance(part, range) and not len(part) % self._layout.tile
        if not (whole_tiles and source.dtype == dtype and plain):
            return None
        first, last = part[0] * source[0].size, (part[-1] + 1) * source[0].size
        start = min(first, source.size - length)
        start -= (source.ctypes.data // dtype.itemsize + start) % (_ALIGNMENT // dtype.itemsize)
        if start < 0 or last > start + length:
            return None
        return source.reshape(-1)[start : start + length], first - start

    def _copied(self, i: int, part: np.ndarray | range) -> np.ndarray:
        (source, dtype), count = self._sources[i], len(part)
        if i not in self._buffers:
            self._buffers[i] = _aligned(self._length(source), dtype)
        rows = self._buffers[i][:-_ALIGNMENT].reshape(self._layout.block, *source.shape[1:])
        with np.errstate(over="ignore"):  # too large for float32: that fit is redone in float64
            rows[:count] = source[indexer(part)]
        rows[count : round_up(count, to=self._layout.tile)] = rows[count - 1]
        return self._buffers[i]


class HostOutputs:
    """Collects results in NumPy arrays."""

    def __init__(self, count: int) -> None:
        self._count, self._lock = count, threading.Lock()
        self._arrays: list[np.ndarray] | None = None

    def put(self, part: np.ndarray | range, results: Any) -> None:
        leaves, self._structure = jax.tree.flatten(results)
        with self._lock:
            if self._arrays is None:
                size = self._count * sum(a.nbytes // len(a) for a in leaves)
                check_memory(f"Keeping {self._count:,} results of this size", size)
                self._arrays = [np.empty((self._count, *a.shape[1:]), a.dtype) for a in leaves]
        for array, leaf in zip(self._arrays, leaves, strict=True):
            array[indexer(part)] = np.asarray(leaf)[: len(part)]

    def finish(self) -> Any:
        return jax.tree.unflatten(self._structure, self._arrays or [])


class DeviceOutputs:
    """Collects results in JAX arrays, which never visit the host."""

    def __init__(self, count: int) -> None:
        self._lock = threading.Lock()
        self._blocks: list[Any] = []
        self._position, self._stored = np.empty(count, np.int64), 0

    def put(self, part: np.ndarray | range, results: Any) -> None:
        with self._lock:
            self._position[indexer(part)] = np.arange(self._stored, self._stored + len(part))
            self._stored += len(jax.tree.leaves(results)[0])
            self._blocks.append(results)

    def finish(self) -> Any:
        def join(*parts: jax.Array) -> jax.Array:
            home = parts[0]
            parts = tuple(jax.device_put(part.astype(home.dtype), home.device) for part in parts)
            return jnp.take(jnp.concatenate(parts), self._position, axis=0)

        return jax.tree.map(join, *self._blocks)
