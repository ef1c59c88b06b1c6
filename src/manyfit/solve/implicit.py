"""Designs that hold their structure, and not their matrix."""

from typing import ClassVar

from jax import Array

from manyfit.solve.design import Design


class ImplicitDesign(Design):
    """``x`` and ``columns`` make the dense design, for whatever cannot use the structure."""

    # None of a dense design's arrays is a field of this one.
    x: ClassVar[Array]  # type: ignore[misc]
    columns: ClassVar[Array]  # type: ignore[misc]
    parts: ClassVar[tuple[Array, ...]] = ()  # type: ignore[misc]
    products: ClassVar[None] = None  # type: ignore[misc]
    shared: ClassVar[bool] = False  # type: ignore[misc]

    cheap_gram = True

    def in_full(self) -> Array:
        """(p, n)."""
        raise NotImplementedError

    @property  # type: ignore[no-redef]
    def columns(self) -> Array:
        return self.in_full()

    @property  # type: ignore[no-redef]
    def x(self) -> Array:
        return self.in_full().T
