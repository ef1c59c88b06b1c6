"""Trace a study's parts without compiling them, to learn their shapes and find mistakes."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import numpy as np

from manyfit.core.loop import Solver
from manyfit.study import functions
from manyfit.study.definition import Point
from manyfit.study.functions import Call
from manyfit.study.replication import Replication, Source
from manyfit.study.settings import fill


def signature(tree: Any) -> Any:
    """Equal for arguments that share a compiled program."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(map(np.shape, leaves))


class Tracer:
    """``varying`` names the factors that take more than one number."""

    def __init__(self, varying: Collection[str]) -> None:
        self._varying = varying
        self._traced: dict[Any, list[str]] = {}
        self._shapes: dict[Any, Any] = {}

    def call(
        self, table: dict[str, Any], point: Point, inputs: Any, use: Callable[[Call], Any]
    ) -> Call:
        """Trace every number that varies and that the function can take traced.

        Cells then share a program unless a number, such as n, fixes a shape or picks a branch.
        """
        function = table["function"]
        values = {name: fill(value, point.values) for name, value in point.values.items()}

        def works(traced: list[str]) -> bool:
            try:
                self.probe(use(Call.of(table, values, inputs, traced)))
            except ValueError:
                return False
            return True

        if function not in self._traced or not works(self._traced[function]):
            self.probe(use(Call.of(table, values, inputs, [])))
            traced: list[str] = []
            self._traced[function] = traced
            for name in functions.parameters(function):
                if (name in self._varying or name in table) and works([*traced, name]):
                    traced.append(name)
        return Call.of(table, values, inputs, self._traced[function])

    def probe(self, subject: Source | Replication) -> Any:
        """Trace it once, for its shapes and for any mistake in the user's code."""

        def run(subject: Any, number: Any) -> Any:
            if isinstance(subject, Source):
                return subject.draw(number)
            return subject(number, Solver())[0]

        key = signature(subject)
        if key not in self._shapes:
            try:
                self._shapes[key] = jax.eval_shape(run, subject, np.uint64(0))
            except ValueError:
                raise
            except Exception as error:
                raise ValueError(f"{type(error).__name__}: {error}") from error
        return self._shapes[key]
