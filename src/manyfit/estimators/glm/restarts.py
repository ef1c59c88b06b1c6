"""Further starts, for likelihoods that can have several maxima.

A row whose loss is not convex can make a maximum of its own, at which the fit passes close to it:
a tiny gamma response at the edge of the design, say. Most data sets have no such row.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from manyfit.core.status import Status, first
from manyfit.estimators.glm.starts import linked_response, null_intercept, null_mean
from manyfit.families.likelihood import Likelihood
from manyfit.numerics import tolerances
from manyfit.numerics.elementary import divide
from manyfit.numerics.sums import anywhere, total
from manyfit.solve.loop import Solution, at_root
from manyfit.solve.problem import Point, Problem
from manyfit.solve.workspace import Workspace

_RESTARTS = 3
# A row is suspect if its loss would pay this share of the cost, to the others, of fitting it.
_SUSPECT_SHARE = 0.5


def highest_maximum(
    work: Workspace, likelihood: Likelihood, problem: Problem, found: Solution
) -> Solution:
    """``found``, unless a start through one of the most suspect rows leads higher."""
    design, solver, rows = work.design, work.solver, work.rows
    eta, target = design.predict(found.coef), linked_response(likelihood)
    terms, leverage = likelihood.terms(eta), rows.weigh(work.factor.quadratic())
    pull = jnp.where(terms.observed < terms.expected / 2, terms.loss * leverage, 0)
    cost = terms.expected * (target - eta) ** 2 / 2
    suspect = anywhere(pull > _SUSPECT_SHARE * cost) & (found.status == Status.OK)
    # Suspects are set aside and packed together, so that they do not hold up the rest of a tile.
    waiting = solver.defer(suspect)
    searching = suspect & (waiting == Status.OK)

    def start_through(row: Array) -> tuple[Array, Array]:
        """The intercept-only fit, and that fit tilted to pass through this row."""
        mean, level = null_mean(likelihood), work.intercept.rough
        if likelihood.model.family.variance_power == 0 and likelihood.model.pole is None:
            mean /= 10  # its other maximum fits a few large responses, with the rest near zero
        flat = null_intercept(likelihood, mean) * level
        chosen = (jnp.arange(len(eta)) == row).astype(eta.dtype)
        tilt = work.factor.solve(chosen) - level / total(rows.weigh(design.ones))
        gap, reach = target - design.predict(flat), design.predict(tilt)
        return flat, flat + tilt * divide(total(chosen * gap), total(chosen * reach))

    def objective(coef: Array) -> Any:
        return problem.local(design.predict(coef), Point(coef)).objective

    def restart(state: tuple[Solution, Array, Array]) -> tuple[Solution, Array, Array]:
        best, untried, count = state
        row = jnp.argmax(untried)
        flat, tilted = start_through(row)
        skip = ~searching | (untried[row] == 0) | ~jnp.isfinite(objective(flat))
        other = work.minimise(problem, tilted, retreat=flat, skip=skip)
        before, after = objective(best.coef), objective(other.coef)
        higher = after < before - tolerances.DISTINCT(before) * jnp.abs(before)
        higher &= (other.status == Status.OK) & ~likelihood.outside(design.predict(other.coef))
        kept = jax.tree.map(lambda new, old: jnp.where(higher, new, old), other, best)
        kept = kept._replace(iterations=best.iterations + other.iterations)
        return lax.stop_gradient(
            (kept, jnp.where(jnp.arange(len(eta)) == row, 0, untried), count + 1)
        )

    wanted = solver.in_any(searching)
    best, _, _ = lax.while_loop(
        lambda state: wanted & (state[2] < _RESTARTS),
        restart,
        lax.stop_gradient((found, pull, jnp.int32(0))),
    )
    return best._replace(
        coef=at_root(problem, design, Point(best.coef)).coef,
        status=first(waiting, best.status),
    )
