"""From linear predictors to means and their intervals, for blocks of data sets and rows."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from manyfit.batch.code.identity import holds_code
from manyfit.batch.host import HostFunction
from manyfit.core.data import Fit
from manyfit.core.each import attached, detached
from manyfit.core.value import cast
from manyfit.families.links import LINKS, Link
from manyfit.inference.prediction import MeanFunction

_BUILT_IN: dict[Any, HostFunction] = {}  # tracing takes longer than a small fit


class Means:
    """``fit`` has a row per data set. The user's code is traced once, when it is first needed."""

    def __init__(
        self, function: MeanFunction, fit: Fit, unchanged: Callable[[], Any] | None = None
    ) -> None:
        """``unchanged`` raises if that code is no longer what was fitted."""
        self.function, self.fit, self._unchanged = function, fit, unchanged
        shared, settings = detached(function)
        own = settings, None if isinstance(function.source, Link) else fit
        shared = cast(shared, np.float64)
        self._shared = [np.asarray(leaf)[..., None, None] for leaf in jax.tree.leaves(shared)]
        self._own = [np.moveaxis(leaf, 0, -1)[..., None] for leaf in jax.tree.leaves(own)]
        self._example = shared, jax.tree.map(lambda leaf: leaf[0], own)
        self._traced: dict[Any, HostFunction] = {}

    def __call__(self, method: Callable[..., Any], sets: slice, *blocks: np.ndarray) -> list[Any]:
        """A method of ``MeanFunction``, for these data sets and arrays of (data sets, rows)."""
        if method not in self._traced:
            self._traced[method] = self._trace(method, len(blocks))
        own = [leaf[..., sets, :] for leaf in self._own]
        return self._traced[method](*self._shared, *own, *(block[None] for block in blocks))

    def _trace(self, method: Callable[..., Any], arrays: int) -> HostFunction:
        def call(shared: MeanFunction, own: Any, *values: Any) -> Any:
            settings, fit = own
            return method(attached(shared, settings), fit, *values)

        arguments = *self._example, *[np.zeros(1)] * arrays
        if holds_code(self.function):
            if self._unchanged:
                self._unchanged()
            return HostFunction(call, *arguments)
        leaves, structure = jax.tree.flatten(arguments)
        key = method, structure, *((leaf.shape, leaf.dtype) for leaf in leaves)
        if key not in _BUILT_IN:
            _BUILT_IN[key] = HostFunction(call, *arguments)
        return _BUILT_IN[key]

    def __getstate__(self) -> tuple[Any, ...]:
        """Neither a trace nor the functions of our links can be pickled."""
        function, source = self.function, self.function.source
        if isinstance(source, Link) and source in LINKS.values():
            function = function.replace(source=source.name)
        return function, self.fit, self._unchanged

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        function, *rest = state
        if isinstance(function.source, str):
            function = function.replace(source=LINKS[function.source])
        Means.__init__(self, function, *rest)
