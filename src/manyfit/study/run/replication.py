"""Run every compiled estimator on a replication's data, inside one program."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.batch.engine import Task
from manyfit.core.status import Status
from manyfit.numerics.sums import anywhere
from manyfit.solve.passes import Solver
from manyfit.study.run.analysis import Analysis, Outcome
from manyfit.study.run.designs import Designs
from manyfit.study.run.records import Replicates
from manyfit.study.run.sources import FITTING, Sampler


class Truth(NamedTuple):
    vector: Array  # empty if the truths have names
    named: dict[str, Array]
    has_intercept: Any


class Replication(Task):
    source: Sampler
    analyses: tuple[Analysis, ...]
    with_fits: bool = False

    def __call__(self, row: Any, solver: Solver) -> tuple[list[Any], list[Any]]:
        draw, key = self.source.draw(row), self.source.key(row, FITTING)
        designs = Designs(self.source, draw, solver)
        outcomes = [analysis.run(designs, key) for analysis in self.analyses]
        if isinstance(draw.truth, Mapping):
            truth = Truth(jnp.zeros(0), self.source.truths(draw), False)
        else:
            truth = Truth(draw.truth, draw.extra, ~anywhere(draw.data.x[:, 0] != 1))
        kept = outcomes if self.with_fits else [each.replace(fit=None) for each in outcomes]
        return [truth, *kept], [Status.OK, *(each.status for each in outcomes)]


def as_replicates(source: Sampler, truth: Truth, outcome: Outcome, first: int) -> Replicates:
    """From a batch's results, whose replications lie along the last axis."""
    count, quantities = len(outcome.status), outcome.quantities
    coefficients = source.truth_names(len(truth.vector), bool(truth.has_intercept.all()))
    names = coefficients
    if outcome.estimands is not None:
        # The first of a vector goes by this name until the data say whether it is an intercept.
        spelling = dict(zip(source.truth_names(len(coefficients))[:1], names, strict=False))
        names = tuple(spelling.get(name, name) for name in outcome.estimands)
    elif clash := {*names, "all", "slopes"} & {*quantities}:
        raise ValueError(f"{min(clash)!r} names coefficients: rename the statistic.")
    truths = dict(zip(coefficients, truth.vector, strict=True)) | truth.named
    terms, unknown = (*names, *quantities), np.full(count, np.nan)
    return Replicates(
        first,
        terms,
        np.vstack([outcome.estimate, *quantities.values()]),
        np.vstack([truths.get(term, unknown) for term in terms]),
        outcome.se,
        outcome.df.astype(float),
        outcome.status.astype(np.int8),
        outcome.lower,
        outcome.upper,
        outcome.p_value,
        vector=bool(names) and names == coefficients,
    )
