"""A proximal Newton step: to the exact minimum of the local quadratic plus an elastic-net penalty.

The slopes that it drops are exactly zero, and near the solution it converges as Newton's does.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from manyfit.numerics import tolerances
from manyfit.numerics.elementary import divide
from manyfit.numerics.sums import anywhere, total
from manyfit.numerics.tolerances import epsilon, rounding
from manyfit.solve.design import Design
from manyfit.solve.passes import Solver
from manyfit.solve.problem import Direction, Further, Point, Step, Trial
from manyfit.solve.quadratic import ActiveSet, Hessian, Penalty, Pivoted, pivot, through_rows

_MOST_QUICK_SLOTS = 128  # every step pays for all the slots, so a larger support waits for care


def slots(n: int, p: int, careful: bool = True) -> int:
    """A lasso needs no more columns than rows, and one more while it makes an exchange."""
    return min(p, n + 1) if careful else min(p, n + 1, _MOST_QUICK_SLOTS)


class WarmStart(NamedTuple):
    """The last quadratic's minimum, from which the next search starts, under any penalty."""

    slopes: Array
    support: ActiveSet
    gram: Array | None
    ridge: Array  # the one in the support's inverse; NaN if that must be formed again
    df: Array  # of the slopes: the trace of their hat matrix


@dataclass(frozen=True)
class Proximal(Step):
    """The problem's objective includes ``penalty``. If it is ``quadratic``, one step solves it."""

    penalty: Penalty
    quadratic: bool = False

    def memory(self, design: Design, solver: Solver) -> WarmStart:
        (n, p), dtype = design.x.shape, design.x.dtype
        none, zero = jnp.zeros(p, dtype), jnp.zeros((), dtype)
        support = ActiveSet.empty(slots(n, p, solver.careful), none)
        gram = support.inverse if support.roomy else None
        return WarmStart(none, support, gram, zero + jnp.nan, zero)

    def direction(
        self, design: Design, solver: Solver, trial: Trial, memory: WarmStart
    ) -> tuple[Direction, WarmStart]:
        penalty, at = self.penalty, trial.local
        wanted, (lasso, ridge, intercept) = trial.running & trial.accepted, penalty
        weights = jnp.where(trial.safe, at.fallback, at.curvature)
        mass, pull = total(weights), total(at.score)
        hessian = Hessian(design, weights, jnp.where(intercept.any(), weights / mass, 0))
        memory, definite = self._refreshed(hessian, solver, wanted, memory)
        hessian = hessian._replace(gram=memory.gram)

        origin = penalty.slopes(trial.point.coef)
        score = design.moment(at.score - pull * hessian.shares)
        there = score - ridge * memory.slopes
        if not self.quadratic:  # whose steps are all taken whole, and end at the last minimum
            there -= hessian.times(memory.slopes - origin)
        noise = tolerances.RESOLVED(mass) * jnp.max(jnp.abs(score))
        noise += 4 * epsilon(mass) * jnp.sqrt(jnp.abs(mass)) * jnp.sqrt(at.size)
        fits = jnp.count_nonzero(memory.slopes) <= len(memory.support.columns)
        running, no = wanted & fits & definite, jnp.asarray(False)
        begun = Pivoted(memory.slopes, there, memory.support, jnp.int32(-1), running, no)
        found = pivot(hessian, penalty, begun, noise, solver)
        support, unmet = found.support, found.unmet(lasso)
        left = jnp.where(found.solved, jnp.abs(total(unmet * support.divide(unmet)[1])), 0)
        df = total(jnp.abs(support.signs)) - ridge * jnp.trace(support.inverse)
        slopes, solved = found.slopes, found.solved

        if len(origin) > len(weights):
            dual = wanted & ~solved & (ridge > 0) & ~anywhere(weights < 0)
            slopes, df, solved = lax.cond(
                solver.in_any(dual),
                lambda: _by_rows(hessian, penalty, origin, score, found, df, dual, solver),
                lambda: (slopes, df, solved),
            )

        step = slopes - origin
        level = jnp.where(intercept.any(), pull / mass, 0)
        gains = (score - ridge * origin) * step - lasso * (jnp.abs(slopes) - jnp.abs(origin))
        decrement = total(gains) + level * pull
        level -= total(hessian.shares * design.predict(step))
        solved &= (mass > 0) & (decrement >= -rounding(mass) * (total(jnp.abs(gains)) + at.unit))
        decrement, further = jnp.abs(decrement), None

        least = jnp.where(self.quadratic & found.solved, 0, tolerances.NEWTON_RATE(mass))
        rate = jnp.clip(jnp.maximum(least, divide(left, decrement)), rounding(mass) ** 2, 1)
        rate = jnp.where(trial.safe | (at.further is not None), 1, rate)
        if at.further is not None:
            further = _further_step(at.further)
            decrement += jnp.sum(further * at.further.score)

        # Rounding builds up in an inverse that is only ever updated.
        sound = ~wanted | (found.solved & (left <= tolerances.DECREMENT(mass) * at.unit))
        memory = WarmStart(
            jnp.where(solved, slopes, memory.slopes),
            support,
            memory.gram,
            jnp.where(sound, memory.ridge, jnp.nan),
            jnp.where(solved, df, memory.df),
        )
        point = Point(jnp.where(intercept, level, step), further)
        return Direction(point, decrement, rate, solved, jnp.full_like(step, mass)), memory

    def _refreshed(
        self, hessian: Hessian, solver: Solver, wanted: Array, memory: WarmStart
    ) -> tuple[WarmStart, Array]:
        """With the inverse of this Hessian on the support, and whether that is definite."""
        ridge = self.penalty.ridge

        def anew() -> tuple[WarmStart, Array]:
            gram = None if memory.gram is None else hessian.among(hessian.design.columns)
            support, definite = ActiveSet.of(
                memory.slopes, hessian._replace(gram=gram), ridge, len(memory.support.columns)
            )
            return memory._replace(support=support, gram=gram, ridge=ridge), definite

        if not self.quadratic:
            return anew()
        stale, kept = wanted & (memory.ridge != ridge), (memory, jnp.asarray(True))
        return lax.cond(
            solver.in_any(stale),
            lambda: jax.tree.map(partial(jnp.where, stale), anew(), kept),
            lambda: kept,
        )


def _by_rows(
    hessian: Hessian,
    penalty: Penalty,
    origin: Array,
    score: Array,
    found: Pivoted,
    df: Array,
    wanted: Array,
    solver: Solver,
) -> tuple[Array, Array, Array]:
    """Finish a search that ran out of slots."""
    dual = through_rows(hessian, penalty, origin, score, found.slopes, wanted, solver)
    solved = wanted & ~dual.running & jnp.isfinite(dual.slopes).all()
    return dual.slopes, jnp.where(wanted, dual.df, df), found.solved | solved


def _further_step(further: Further) -> Array:
    """Each on its own, by no more than a factor of e."""
    curvature = jnp.maximum(jnp.abs(jnp.diagonal(further.hessian)), jnp.abs(further.score))
    return divide(further.score, curvature)
