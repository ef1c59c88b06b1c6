"""The results of a task with several parts, each of which has its own status."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.core.value import Value, static


class PackedParts(Value):
    """As one vector, because every output of a program is another kernel to compile.

    The vector holds each part's status, and then each part's numbers.
    """

    values: Any
    structure: Any = static()
    leaves: tuple[jax.ShapeDtypeStruct, ...] = static()

    @staticmethod
    def pack(parts: list[Any], statuses: list[Array | int]) -> "PackedParts":
        leaves, structure = jax.tree.flatten(parts)
        arrays = [jnp.asarray(leaf) for leaf in leaves]
        values = jnp.concatenate([jnp.asarray(each, float).ravel() for each in statuses + arrays])
        shapes = tuple(jax.ShapeDtypeStruct(each.shape, each.dtype) for each in arrays)
        return PackedParts(values, structure, shapes)

    def unpack(self) -> list[Any]:
        """The parts of a batch, whose rows lie along the last axis of every array."""
        xp = np if isinstance(self.values, np.ndarray) else jnp
        sizes = [len(self.structure.children()), *(leaf.size for leaf in self.leaves)]
        _, *pieces = xp.split(self.values.T.copy(), np.cumsum(sizes)[:-1])
        arrays = [
            piece.reshape(*leaf.shape, len(self.values)).astype(leaf.dtype, copy=False)
            for piece, leaf in zip(pieces, self.leaves, strict=True)
        ]
        return jax.tree.unflatten(self.structure, arrays)

    def settled(self, rows: np.ndarray, careful: "PackedParts") -> "PackedParts":
        """These rows of a batch, with the careful answer in place of each provisional one."""
        parts = jax.tree.unflatten(self.structure, self.leaves)
        sizes = [sum(leaf.size for leaf in jax.tree.leaves(part)) for part in parts]
        quick = np.asarray(self.values[rows])
        provisional = quick[:, : len(parts)] < 0
        wanted = np.hstack([provisional, provisional.repeat(sizes, axis=1)])
        return self.replace(values=np.where(wanted, np.asarray(careful.values)[: len(rows)], quick))
