"""Move blocks of a batch to the device, and their results back."""

import math
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from manyfit.batch.layout import Layout
from manyfit.core.estimator import unseen

_ALIGNMENT = 64  # JAX on a CPU reads an array in place only if it starts on such a boundary


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    skip = -raw.ctypes.data % _ALIGNMENT
    return raw[skip : skip + size].view(dtype).reshape(shape)


class Numbers:
    """Marks an array of any numeric type as one to be converted to floats, block by block."""

    def __init__(self, array: Any) -> None:
        self.array = array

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
        """The rows in ``part``. The last one is repeated to fill its tile."""
        return jax.tree.unflatten(
            self._structure, [self._stage(i, part) for i in range(len(self._sources))]
        )

    def _stage(self, i: int, part: np.ndarray | range) -> Any:
        (source, dtype), (tile, _), block = self._sources[i], self._layout, self._layout.block
        if not isinstance(source, jax.Array) and self._device.platform != "cpu":
            # Pad on the device, so that a small batch is a small transfer.
            chosen = source[part.start : part.stop] if isinstance(part, range) else source[part]
            source, part = jax.device_put(np.asarray(chosen, dtype), self._device), range(len(part))
        if isinstance(source, jax.Array):
            if not (isinstance(part, range) and len(part) == len(source) == block):
                source = jnp.take(source, np.pad(part, (0, block - len(part)), "edge"), axis=0)
            source = source.astype(dtype)
            return source if self._implicit else jax.device_put(source, self._device)
        if i not in self._buffers:
            self._buffers[i] = _aligned((block, *source.shape[1:]), dtype)
        buffer, count = self._buffers[i], len(part)
        with np.errstate(over="ignore"):  # too large for float32: that fit is redone in float64
            buffer[:count] = (
                source[part.start : part.stop] if isinstance(part, range) else source[part]
            )
        buffer[count : count + -count % tile] = buffer[count - 1]
        return buffer if self._implicit else jax.device_put(buffer, self._device)


class HostOutputs:
    """Collects results in NumPy arrays."""

    def __init__(self, count: int) -> None:
        self._count, self._lock = count, threading.Lock()
        self._arrays: list[np.ndarray] | None = None

    def put(self, where: slice | np.ndarray, count: int, results: Any) -> None:
        leaves, self._structure = jax.tree.flatten(results)
        with self._lock:
            if self._arrays is None:
                self._arrays = [np.empty((self._count, *a.shape[1:]), a.dtype) for a in leaves]
        for array, leaf in zip(self._arrays, leaves, strict=True):
            array[where] = np.asarray(leaf)[:count]

    def finish(self) -> Any:
        return jax.tree.unflatten(self._structure, self._arrays or [])


class DeviceOutputs:
    """Collects results in JAX arrays, which never visit the host."""

    def __init__(self, count: int) -> None:
        self._lock = threading.Lock()
        self._blocks: list[Any] = []
        self._position, self._stored = np.empty(count, np.int64), 0

    def put(self, where: slice | np.ndarray, count: int, results: Any) -> None:
        with self._lock:
            self._position[where] = np.arange(self._stored, self._stored + count)
            self._stored += len(jax.tree.leaves(results)[0])
            self._blocks.append(results)

    def finish(self) -> Any:
        def join(*parts: jax.Array) -> jax.Array:
            home = parts[0]
            parts = tuple(jax.device_put(part.astype(home.dtype), home.device) for part in parts)
            return jnp.take(jnp.concatenate(parts), self._position, axis=0)

        return jax.tree.map(join, *self._blocks)
