"""Collect the results of a batch's blocks. A later result for a row replaces an earlier one."""

import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.batch.transfer import Part, indexer
from manyfit.core.limits import check_memory


class HostOutputs:
    """In NumPy arrays."""

    def __init__(self, count: int) -> None:
        self._count, self._lock = count, threading.Lock()
        self._arrays: list[np.ndarray] | None = None

    def put(self, part: Part, results: Any) -> None:
        leaves, self._structure = jax.tree.flatten(results)
        blocks = list(map(np.asarray, leaves))
        with self._lock:
            if self._arrays is None:
                size = self._count * sum(a.nbytes for a in blocks) // len(blocks[0])
                check_memory(f"Keeping {self._count:,} results of this size", size)
                self._arrays = [np.empty((self._count, *a.shape[1:]), a.dtype) for a in blocks]
        rows, count = indexer(part), len(part)
        for array, block in zip(self._arrays, blocks, strict=True):
            array[rows] = block[:count]

    def finish(self) -> Any:
        return jax.tree.unflatten(self._structure, self._arrays or [])


class DeviceOutputs:
    """In JAX arrays on the device ``home``, which never visit the host."""

    def __init__(self, count: int, home: Any) -> None:
        self._home, self._lock = home, threading.Lock()
        self._blocks: list[Any] = []
        self._position, self._stored = np.empty(count, np.int64), 0

    def put(self, part: Part, results: Any) -> None:
        results = jax.device_put(results, self._home)
        with self._lock:
            self._position[indexer(part)] = np.arange(self._stored, self._stored + len(part))
            self._stored += len(jax.tree.leaves(results)[0])
            self._blocks.append(results)

    def finish(self) -> Any:
        return _join(self._blocks, self._position)


@jax.jit
def _join(blocks: list[Any], position: Array) -> Any:
    """One program for all the fields. They keep the precision of the first pass."""

    def join(*parts: Array) -> Array:
        return jnp.concatenate(parts, dtype=parts[0].dtype)[position]

    return jax.tree.map(join, *blocks)
