"""The data that each estimator of a replication fits, made once for those that share them."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from manyfit.core.data import Data
from manyfit.numerics.sums import anywhere
from manyfit.scenarios.base import Draw
from manyfit.solve.passes import Solver
from manyfit.solve.workspace import Workspace
from manyfit.study.run.recipes import Evaluation, Recipe
from manyfit.study.run.sources import Sampler


class Design(NamedTuple):
    work: Workspace
    test: Data | None
    gaps: Any = False  # whether a row is incomplete, and still counts
    irregular: Any = False  # whether the formula gives these data other columns than planned


class Designs:
    """Lives for one trace."""

    def __init__(self, source: Sampler, draw: Draw, solver: Solver) -> None:
        self.source, self.draw, self._solver = source, draw, solver
        self.named = not isinstance(draw.data, Data)
        self._made: dict[Any, Design] = {}

    def get(self, recipe: Recipe | None, masked: bool) -> Design:
        """With ``masked``, incomplete rows have weight zero."""
        if (recipe, masked) not in self._made:
            design = self._as_drawn(masked) if recipe is None else self._of(recipe, masked)
            self._made[recipe, masked] = design
        return self._made[recipe, masked]

    def _as_drawn(self, masked: bool) -> Design:
        data, test = self.draw.data, self.draw.test
        if self.named:  # a function reads the columns itself, and needs only a stand-in
            rows = len(next(iter(data.values())))
            return Design(Workspace(Data(jnp.ones((rows, 1)), jnp.zeros(rows)), self._solver), None)
        gaps = self.source.scenario.incomplete and not masked and anywhere(_missing(data))
        work = Workspace(_complete_cases(data) if masked else data, self._solver)
        return Design(work, None if test is None else _complete_cases(test.data), gaps)

    def _of(self, recipe: Recipe, masked: bool) -> Design:
        evaluation = Evaluation(recipe)

        def prepare(draw: Draw, masked: bool) -> Any:
            return evaluation(self.source.columns(draw), None if self.named else draw.data, masked)

        data, gaps, irregular = prepare(self.draw, masked)
        work = Workspace(data, self._solver)
        if self.draw.test is None:
            return Design(work, None, gaps, irregular)
        test = prepare(self.draw.test, True)
        return Design(work, test.data, gaps, irregular | test.irregular)


def _missing(data: Data) -> Any:
    return jnp.isnan(data.x).any(axis=1) | jnp.isnan(data.y)


def _complete_cases(data: Data) -> Data:
    weights = 1.0 if data.weights is None else data.weights
    return data.replace(weights=jnp.where(_missing(data), 0.0, weights))
