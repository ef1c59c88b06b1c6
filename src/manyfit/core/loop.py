"""The one reweighting loop. It alone owns stepping, stopping and the verdict on convergence."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from manyfit.core.linalg import Design, Factor
from manyfit.core.numerics import epsilon, rounding
from manyfit.core.status import DEFERRED, DOUBTFUL, Status, first, when
from manyfit.core.value import Value

_QUICK_TURNS = 100
_CAREFUL_TURNS = 1000
_LEAST_COLUMNS_TO_REUSE = 9  # with fewer, forming the curvature is a small part of a turn
_COLUMNS_PER_TURN = 6  # forming it costs one cheap turn for every so many columns
_LONGEST_NUISANCE_STEP = 3.0  # nuisances are logarithms, and their curvature can vanish


class Solver(Value):
    """How one pass over the data works.

    A quick pass uses the normal equations and marks what it cannot vouch for as ``DOUBTFUL``. A
    careful pass uses QR and a longer budget, and its verdict is final. ``axis`` names the vmap
    over a tile; unless ``patient``, the last few data sets of a tile are ``DEFERRED``.
    """

    careful: bool = False
    shared_design: bool = False
    axis: str | None = None
    patient: Any = None

    def unless_sure(self, code: Status) -> int:
        """``code`` from a careful pass, and a request for one from a quick pass."""
        return code if self.careful else DOUBTFUL


class Nuisance(NamedTuple):
    """Derivatives of the objective in one further parameter, such as a log dispersion."""

    score: Array  # minus the first derivative
    curvature: Array
    cross: Array  # (n,): the mixed derivative with each linear predictor


class Local(NamedTuple):
    """What a problem hands the loop at one point. Derivatives are in the linear predictor."""

    objective: Array | None  # not finite at an invalid point; None for bare estimating equations
    score: Array  # (n,): minus the first derivative
    curvature: Array  # (n,): the second derivative
    fallback: Array  # (n,): a positive curvature, used where the true one is not definite
    unit: Array | float  # the fall in the objective that a step of one standard error is worth
    size: Array | float  # Σ curvature · (response on the predictor's scale)², which sets rounding
    nuisance: Nuisance | None = None
    penalty_score: Array | None = None  # (p,): added to X' score
    penalty_curvature: Array | None = None  # (p, p): added to X' diag(curvature) X
    # (left, right), each (n,): (X' left)(X' right)' joins the curvature, as a profiled scale's does
    feedback: tuple[Array, Array] | None = None
    hopeless: Array | None = None  # stop now: the caller can already name the failure


class Problem(Value):
    """An objective as a function of the linear predictor. Every array in it must be a field."""

    @property
    def newton(self) -> bool:
        """Whether ``curvature`` is exact. If not, convergence is linear and the loop runs on."""
        return True

    @property
    def reach(self) -> float:
        """The largest decrement, in units, after which a step may reuse the old curvature.

        Where there can be several solutions, longer steps would change which of them is found.
        """
        return 1.0

    def local(self, eta: Array, coef: Array, nuisance: Array | None) -> Local:
        """``eta`` is X @ coef, without any offset."""
        raise NotImplementedError


class Solution(NamedTuple):
    coef: Array
    nuisance: Array | None
    step: Array  # the last step in the coefficients, already applied if the loop converged
    iterations: Array
    status: Array


class _State(NamedTuple):
    point: Array  # the coefficients, then the nuisance if there is one
    step: Array
    objective: Array
    slope: Array  # the fall in the objective that the gradient promises for the step
    slack: Array  # a rise in the objective that rounding can explain
    safe: Array  # the next turn uses the fallback curvature
    outcome: Array
    turns: Array
    stale: Any  # the next turn reuses the last curvature; None if no turn ever does


_RUNNING, _CONVERGED, _STUCK = range(3)


def minimise(
    problem: Problem,
    design: Design,
    solver: Solver,
    start: Array,
    *,
    nuisance: Array | None = None,
    retreat: Array | None = None,
    skip: Array | bool = False,
) -> Solution:
    """Guarded Newton steps from ``start``, or from nearer ``retreat`` if the start is invalid.

    ``skip`` marks a data set that has already failed, so that it holds up nobody. Derivatives of
    the solution come from the implicit function theorem, not from the iterations.
    """
    retreat = start if retreat is None else retreat
    p = len(start)
    if nuisance is not None:
        start, retreat = (jnp.append(coef, nuisance) for coef in (start, retreat))
    fixed = lax.stop_gradient((problem, design, solver, start, retreat, jnp.asarray(skip)))
    point, step, turns, status = _solve(*fixed)
    point = at_root(problem, design, point)
    return Solution(point[:p], None if nuisance is None else point[p], step[:p], turns, status)


def _local(problem: Problem, design: Design, point: Array) -> Local:
    p = design.columns.shape[0]
    return problem.local(design.predict(point[:p]), point[:p], point[p] if len(point) > p else None)


def _equations(problem: Problem, design: Design, point: Array, at: Local | None = None) -> Array:
    at = _local(problem, design, point) if at is None else at
    score = design.moment(at.score)
    if at.penalty_score is not None:
        score = score + at.penalty_score
    return score if at.nuisance is None else jnp.append(score, at.nuisance.score)


def _factor(design: Design, at: Local, state: _State, last: Any, axis: str | None) -> Factor:
    """The inverse curvature: formed anew, or the ``last`` one if the state says that will do."""

    def anew() -> Factor:
        weights = jnp.where(state.safe, at.fallback, at.curvature)
        return design.factor(weights, at.penalty_curvature)

    def where_wanted() -> Any:
        return jax.tree.map(partial(jnp.where, state.stale), last, _carried(anew()))

    if last is None:
        return anew()
    # The whole tile takes the branch, or vmap would run both sides.
    wanted = lax.psum((~state.stale & (state.outcome == _RUNNING)).astype(jnp.int32), axis) > 0
    return Factor(design, None, *lax.cond(wanted, where_wanted, lambda: last))


def _carried(factor: Factor) -> tuple[Array, Array, Array]:
    return factor.basis_inverse, factor.positive, factor.diagonal


def _newton(factor: Factor, at: Local, safe: Array) -> tuple[Array, Array, Array]:
    """The step, its decrement, and whether the curvature is definite."""
    gradient = factor.moment(at.score, at.penalty_score)
    step = factor.divide(gradient)
    decrement = jnp.sum(gradient * step)
    if at.feedback is not None:
        # Sherman and Morrison's formula, unless it would turn the step away from the gradient.
        left, right = map(factor.moment, at.feedback)
        pull = factor.divide(left)
        gain = 1 + jnp.sum(right * pull)
        turned = step - pull * jnp.sum(right * step) / gain
        promised = jnp.sum(gradient * turned)
        usable = ~safe & (gain > 0.02) & (promised > decrement / 10)
        step, decrement = jnp.where(usable, turned, step), jnp.where(usable, promised, decrement)
    if at.nuisance is None:
        return factor.restore(step), decrement, factor.positive
    # Eliminate the nuisance by its Schur complement. The fallback leaves the two uncoupled.
    cross = jnp.where(safe, 0, factor.moment(at.nuisance.cross))
    pull = factor.divide(cross)
    score = at.nuisance.score - jnp.sum(cross * step)
    curvature = at.nuisance.curvature - jnp.sum(cross * pull)
    curvature = jnp.where(safe, jnp.maximum(jnp.abs(curvature), jnp.abs(score)), curvature)
    move = score / curvature
    step = jnp.append(factor.restore(step - move * pull), move)
    shorten = jnp.minimum(1, _LONGEST_NUISANCE_STEP / jnp.abs(move))
    definite = factor.positive & (curvature > 0)
    return shorten * step, shorten * (decrement + score * move), definite


def _turn(problem: Problem, design: Design, state: _State, at: Local, factor: Factor) -> _State:
    """Judge the pending step. A rejection is a turn too: under vmap a branch costs everyone."""
    trial, diagonal = state.point + state.step, factor.diagonal
    step, decrement, definite = _newton(factor, at, state.safe)

    if at.objective is None:
        # The trapezium rule along the step stands in for an objective that has no closed form.
        rise = -(state.slope + jnp.sum(_equations(problem, design, trial, at) * state.step)) / 2
        objective = 0 * rise
        rise = jnp.where(jnp.isinf(state.objective), objective, rise)
    else:
        objective = at.objective
        rise = objective - state.objective
    accepted = jnp.isfinite(objective) & (rise <= state.slack)

    # Everything is measured against the problem's own scales, so units cannot matter. A step
    # within rounding of the fitted values also ends the loop, which an exact fit relies on.
    eps, blur = epsilon(trial), rounding(trial)
    noise = blur**2 * (at.size + jnp.sum(diagonal * trial[: len(diagonal)] ** 2))
    slack = jnp.sqrt(len(at.score) * at.unit * noise) + blur * abs(objective) + 8 * eps * at.size
    # A Newton step squares the error, so the step that passes this test leaves under 1e-9 of a
    # standard error. Other steps only shrink it.
    tight = eps**1.15
    tolerance = tight
    if problem.newton and not design.careful:
        tolerance = jnp.where(state.safe, tight, eps**0.58)
    stale = None
    if state.stale is not None:
        # An old curvature shrinks the error by a steady factor. It is kept for one turn, and then
        # for as long as that factor promises to finish sooner than a new one could be formed.
        rate = jnp.clip(decrement / state.slope, eps**0.32, 1)
        tolerance = jnp.where(state.stale, tight / rate, tolerance)
        promising = (
            decrement * rate ** (1 + len(diagonal) // _COLUMNS_PER_TURN) <= tolerance * at.unit
        )
        near = decrement <= problem.reach * at.unit
        stale = accepted & definite & near & ~state.safe & (~state.stale | promising)
    converged = definite & (decrement <= tolerance * at.unit + noise)
    stuck = state.safe & ~definite
    if at.hopeless is not None:
        stuck |= at.hopeless
    outcome = jnp.where(converged, _CONVERGED, jnp.where(stuck, _STUCK, _RUNNING))

    # The minimum of the parabola through what is known; an invalid point says only "less".
    shrink = jnp.clip(state.slope / (2 * (rise + state.slope)), 0.1, 0.5)
    shrink = jnp.where(jnp.isnan(shrink), 0.3, shrink)
    return _State(
        point=jnp.where(accepted, trial, state.point),
        step=jnp.where(accepted, jnp.where(definite, step, 0), shrink * state.step),
        objective=jnp.where(accepted, objective, state.objective),
        slope=jnp.where(accepted, jnp.where(definite, decrement, 0), shrink * state.slope),
        slack=jnp.where(accepted, slack + noise, state.slack),
        safe=accepted & ~definite,
        outcome=jnp.where(accepted, outcome, _RUNNING).astype(jnp.int32),
        turns=state.turns + 1,
        stale=stale,
    )


def _solve(
    problem: Problem, design: Design, solver: Solver, start: Array, retreat: Array, skip: Array
) -> tuple[Array, Array, Array, Array]:
    budget = _CAREFUL_TURNS if solver.careful else _QUICK_TURNS

    def unfinished(carry: tuple[_State, Array, Any]) -> Array:
        state, turns, _ = carry
        running = state.outcome == _RUNNING
        if solver.axis is None:
            return running & (turns < budget)
        # Starting the stragglers again, packed together, must cost less than one more turn here.
        left = lax.psum(running.astype(jnp.int32), solver.axis)
        worth_it = solver.patient | (left * (turns + 5) > lax.axis_size(solver.axis)) | (turns < 2)
        return (left > 0) & worth_it & (turns < budget)

    def advance(carry: tuple[_State, Array, Any]) -> tuple[_State, Array, Any]:
        state, turns, last = carry
        at = _local(problem, design, state.point + state.step)
        factor = _factor(design, at, state, last, solver.axis)
        moved = _turn(problem, design, state, at, factor)
        state = jax.tree.map(partial(jnp.where, state.outcome == _RUNNING), moved, state)
        return state, turns + 1, last and _carried(factor)

    zero, count, p = jnp.zeros((), start.dtype), jnp.int32(0), design.columns.shape[0]
    no, outcome, last = count > 0, when(skip, _STUCK), None
    state = _State(retreat, start - retreat, zero + jnp.inf, zero, zero, no, outcome, count, None)
    if p >= _LEAST_COLUMNS_TO_REUSE and problem.newton and solver.axis and not design.careful:
        state = state._replace(stale=no)
        last = jnp.zeros((p, p), start.dtype), no, jnp.zeros(p, start.dtype)
    state, turns, _ = lax.while_loop(unfinished, advance, (state, count, last))

    converged = state.outcome == _CONVERGED
    status = first(
        when((state.outcome == _RUNNING) & (turns < budget), DEFERRED),
        when(jnp.isinf(state.objective), solver.unless_sure(Status.INVALID_START)),
        when(~converged, solver.unless_sure(Status.NOT_CONVERGED)),
    )
    return state.point + jnp.where(converged, state.step, 0), state.step, state.turns, status


@jax.custom_jvp
def at_root(problem: Problem, design: Design, point: Array) -> Array:
    """``point``, which solves the problem's equations, with the derivative of that solution."""
    return point


@at_root.defjvp
def _at_root_jvp(primals: Any, tangents: Any) -> Any:
    problem, design = primals[:2]
    point = at_root(*primals)
    jacobian = jax.jacfwd(lambda point: _equations(problem, design, point))(point)
    # A coefficient that no equation involves, such as an unused slot of a support, stays put.
    jacobian -= jnp.diag(jnp.diagonal(jacobian) == 0).astype(point.dtype)
    _, push = jax.jvp(lambda a, b: _equations(a, b, point), primals[:2], tangents[:2])
    # Scaling first keeps columns in very different units from spoiling the pivots.
    scale = lax.rsqrt(jnp.abs(jnp.diagonal(jacobian)))
    moved = -scale * jnp.linalg.solve(jacobian * jnp.outer(scale, scale), scale * push)
    return point, moved
