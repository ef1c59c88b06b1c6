"""An array whose axes are stored in another order than its program believes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import lax

Axes = tuple[int, ...]


class Stored(NamedTuple):
    array: Any
    order: Axes  # which axis of the value each axis of the array is
    factors: tuple["Stored", ...] = ()  # of a product, which a sum can then do without

    @staticmethod
    def as_given(array: Any) -> "Stored":
        return Stored(array, tuple(range(np.ndim(array))))

    @property
    def shape(self) -> Axes:
        stored = np.shape(self.array)
        return tuple(stored[self.order.index(axis)] for axis in sorted(self.order))

    def read(self, order: Sequence[int] | None = None) -> Any:
        """The array with its axes in this order, by default the value's own."""
        order = sorted(self.order) if order is None else order
        if tuple(order) == self.order:
            return self.array
        return lax.transpose(self.array, [self.order.index(axis) for axis in order])

    def renamed(self, axes: Sequence[int]) -> "Stored":
        """The same array, with axis i of the value now called ``axes[i]``."""
        order = tuple(int(axes[axis]) for axis in self.order)
        return Stored(self.array, order, tuple(each.renamed(axes) for each in self.factors))

    def spread(self, shape: Axes, order: Axes) -> Any:
        """The array broadcast to a value of this shape, and stored in this order."""
        own = [axis for axis in order if axis in self.order]
        array, stored = self.read(own), tuple(shape[axis] for axis in order)
        if np.shape(array) == stored:
            return array
        return lax.broadcast_in_dim(array, stored, [order.index(axis) for axis in own])

    def at(self, axis: int, index: Any) -> "Stored":
        """One position along an axis, which keeps a length of 1."""
        if axis not in self.order or self.array.shape[place := self.order.index(axis)] == 1:
            return self
        if isinstance(index, int):
            return Stored(lax.slice_in_dim(self.array, index, index + 1, axis=place), self.order)
        part = lax.dynamic_slice_in_dim(self.array, index, 1, place, allow_negative_indices=False)
        return Stored(part, self.order)

    def without(self, axes: Sequence[int]) -> "Stored":
        """Drop axes of length 1."""
        kept = [axis for axis in self.order if axis not in axes]
        array = lax.squeeze(self.array, [self.order.index(axis) for axis in axes])
        return Stored(array, tuple(sorted(kept).index(axis) for axis in kept))

    def arranged(self, per_axis: Sequence[Any]) -> tuple[Any, ...]:
        """A setting for each axis of the value, in the order of the array."""
        return tuple(per_axis[axis] for axis in self.order)
