"""Forward selection and swaps.

A support lives in a fixed number of slots: the intercept, the kept columns, then the chosen ones.
Every move, forward or swap, is one iteration of one loop, so that the refit is compiled once. With
few columns, a swap may exchange any number of them.
"""

from functools import reduce
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln

from manyfit.core.data import Data, Fit
from manyfit.core.status import Status, first, when
from manyfit.core.types import Scalar
from manyfit.core.value import Value, static
from manyfit.estimators.glm.iwls import IWLS
from manyfit.estimators.glm.maximum import maximum_likelihood
from manyfit.estimators.sparse.exchange import Candidates, Subsets, subsets
from manyfit.numerics import tolerances
from manyfit.numerics.sums import anywhere, dot, total
from manyfit.numerics.tolerances import epsilon
from manyfit.solve.passes import Solver, provisional
from manyfit.solve.redesign import Redesigned
from manyfit.solve.workspace import Workspace

T = TypeVar("T")

_SWAPS_PER_COLUMN = 4
_TRIES = 4  # exchanges refitted in vain before a support is accepted
_NEAR_MISS = 1.5  # the quadratic model is rough: try an exchange whose loss is this many gains
_NEAR_SHARE = 0.15  # or a support whose deviance would be higher by this share
_NEAR_EBIC = 10.0  # but only at a size that comes this close to the best


class SearchPlan(Value):
    refit: IWLS
    kept: Array
    ebic_gamma: Scalar
    slots: int = static()
    chooses_size: bool
    default_limit: bool
    swaps: bool


class Support(NamedTuple):
    """The columns in each slot, and the fit on them."""

    positions: Array
    used: Array
    size: Array
    fit: Fit
    ebic: Array
    loss: Array  # minus the log-likelihood, up to a constant and the dispersion
    margin: Array  # a fall in the loss that rounding can explain
    score: Array
    inverse: Array

    @property
    def blind(self) -> Array:
        """Whether it is a failed fit on no columns at all, from which a search can still go on."""
        return ~self.used.any() & (self.fit.status != Status.OK)


class _SearchState(NamedTuple):
    positions: Array  # of the support to try next
    used: Array
    swapping: Array
    current: Support
    best: Support | None  # by the extended BIC, among the sizes that are finished
    tried: Array  # the exchanges that have failed to improve on ``current``, and then -1
    swaps: Array
    iterations: Array
    status: Array
    done: Array


class _View(NamedTuple):
    """The working regression at the current fit."""

    active: Array  # A'
    weights: Array
    score: Array
    candidates: Candidates


class _Swap(NamedTuple):
    positions: Array
    name: Array  # tells it from the other swaps at this support
    possible: Array
    promising: Array  # the deviance should fall
    near: Array  # it might
    room: Any  # how far any model at all might lower it


def _untried(names: Array, tried: Array) -> Array:
    return reduce(jnp.logical_and, (names != name for name in tried))


def _pick(condition: Array, chosen: T, otherwise: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


class _SubsetSearch:
    """Lives for one trace."""

    def __init__(self, plan: SearchPlan, data: Data, solver: Solver) -> None:
        self.plan, self.work = plan, Workspace(data, solver)
        work, kept = self.work, plan.kept.astype(jnp.int32)
        constant, moments = lax.stop_gradient((work.intercept.column, work.intercept.known_moments))
        has_intercept, place = constant.any(), jnp.argmax(constant).astype(jnp.int32)
        self.fixed = 1 + len(kept)
        self.slot = np.arange(self.fixed + plan.slots)
        spare = jnp.zeros(plan.slots, jnp.int32)
        self.positions = jnp.concatenate([place[None], kept, spare])
        intercept = has_intercept & ~(kept == place).any()
        self.used = jnp.where(self.slot == 0, intercept, self.slot < self.fixed)
        self.choices = work.x.shape[1] - jnp.sum(self.used, dtype=work.x.dtype)

        # What is new in a column far from zero, such as a timestamp, is lost to rounding unless
        # it is centred. That takes a copy of X for each data set, so only the careful pass does.
        far = ~constant & (moments.centred < tolerances.WELL_CENTRED(work.x) * moments.raw)
        self.x = work.x
        if solver.careful:
            self.x = work.x - jnp.where(has_intercept & ~constant, moments.mean, 0)[None]
        invalid = work.invalid_rows | ~jnp.isfinite(moments.raw).all()
        self.status = first(
            when(invalid, Status.INVALID_DATA), solver.needs_care(has_intercept & anywhere(far))
        )

    def refit(self, positions: Array, used: Array, earlier: Any) -> Support:
        estimator, rows = self.plan.refit, self.work.rows
        work = Redesigned(self.work, self.work.x[:, positions], earlier, idle=~used, repeated=True)
        fit = estimator.solve(work).completed(work.df_resid)
        best = work.share(maximum_likelihood, estimator.model)
        loss = fit.deviance / 2
        margin = tolerances.RESOLVED(loss) * jnp.abs(loss) + epsilon(loss) * best.likelihood.size
        if estimator.model.family.unknown:  # deviances under different thetas do not compare
            loss -= total(rows.weigh(best.likelihood.model.family.saturated_log_mass(rows.y)))
        size = jnp.sum(used[self.fixed :], dtype=jnp.int32)
        ebic = self.misfit(loss, margin) + self.penalty(size)
        return Support(
            positions,
            used,
            size,
            fit,
            ebic,
            loss,
            margin,
            best.terms.score,
            best.information.inverse,
        )

    def misfit(self, loss: Array, margin: Array) -> Array:
        """Minus twice the log-likelihood, up to a constant."""
        if self.plan.refit.fixed_dispersion:
            return 2 * jnp.maximum(loss, 0)
        # The margin keeps the rounding errors of exact fits from deciding between them.
        count = self.work.rows.count
        return count * jnp.log(2 * jnp.maximum(loss, margin) / count)

    def penalty(self, size: Array) -> Array:
        s, p = size.astype(self.choices.dtype), self.choices
        models = gammaln(p + 1) - gammaln(s + 1) - gammaln(p - s + 1)
        return s * jnp.log(self.work.rows.count) + 2 * self.plan.ebic_gamma * models

    def view(self, at: Support) -> _View:
        rows, x = self.work.rows, self.x
        # With no column at all the mean may be invalid. Begin with the one most like a constant.
        weights = jnp.where(at.blind, rows.weigh(jnp.ones_like(rows.y)), at.fit.weights)
        score = jnp.where(at.blind, weights, at.score)
        active = jnp.where(at.used[:, None], x[:, at.positions].T, 0)
        inverse = jnp.where(at.blind, jnp.eye(len(active), dtype=x.dtype), at.inverse)
        if self.work.solver.careful:  # the columns are centred here, but were not in the fit
            centred = Redesigned(self.work, active.T, Status.OK, idle=~at.used)
            inverse = centred.design.factor(weights).inverse
        free = ~((at.positions[:, None] == jnp.arange(x.shape[1])[None]) & at.used[:, None]).any(
            axis=0
        )
        return _View(
            active, weights, score, Candidates.of(x, active, inverse, score, weights, free)
        )

    def swap_one(self, at: Support, view: _View, tried: Array) -> _Swap:
        """The most promising exchange of one column for another."""
        gains, losses = view.candidates.gains, view.candidates.losses(at.fit.coef)
        names = jnp.arange(losses.size, dtype=jnp.int32).reshape(losses.shape)
        movable = at.used & (self.slot >= self.fixed)
        fresh = movable[:, None] & view.candidates.usable[None] & _untried(names, tried)
        name = jnp.argmax(jnp.where(fresh, gains[None] - losses, -jnp.inf)).astype(jnp.int32)
        leaving, entering = jnp.divmod(name, losses.shape[1])
        positions = jnp.where(self.slot == leaving, entering, at.positions)
        loss, gain = losses[leaving, entering], gains[entering]
        return _Swap(
            positions,
            name,
            fresh[leaving, entering],
            loss < gain,
            loss < _NEAR_MISS * gain,
            jnp.inf,
        )

    def swap_any(self, at: Support, view: _View, tried: Array, tree: Subsets) -> _Swap:
        """The most promising of all the other supports of this size."""
        fixed, p = self.fixed, self.x.shape[1]
        # The fixed columns are eliminated first, so their part of the predictor can be left out.
        target = view.weights * dot(at.fit.coef[fixed:], view.active[fixed:]) + view.score
        every = jnp.concatenate([view.active[:fixed], self.x.T])
        explained = tree.explained(every, view.weights, target)
        own = jnp.sum(jnp.where(at.used, 1 << at.positions, 0)[fixed:], dtype=jnp.int32)
        codes = jnp.asarray(tree.codes)
        fresh = (tree.sizes == at.size) & (codes != own) & _untried(codes, tried)
        merit = jnp.where(fresh, explained, -jnp.inf)
        leaf = jnp.argmax(merit)
        now = jnp.max(jnp.where(codes == own, explained, -jnp.inf))
        chosen = jnp.flatnonzero((codes[leaf] >> jnp.arange(p)) & 1, size=self.plan.slots)
        positions = jnp.concatenate([at.positions[:fixed], chosen.astype(jnp.int32)])
        exact, rise = self.plan.refit.model.linear, now - merit[leaf]
        share = 0 if exact else _NEAR_SHARE + 5 / self.work.rows.count
        room = (1 if exact else 2) * (jnp.max(explained) - now)
        return _Swap(
            positions,
            codes[leaf],
            jnp.isfinite(rise),
            rise < 0,
            rise < share * at.fit.deviance,
            room,
        )

    def limit(self) -> tuple[Array, Array]:
        """The largest size to try, and whether stopping there can hide a better model."""
        plan, count = self.plan, self.work.rows.count
        if not plan.chooses_size:
            return jnp.asarray(plan.slots), jnp.asarray(False)
        most = jnp.minimum(jnp.minimum(plan.slots, self.choices), count - self.fixed - 1)
        if plan.default_limit:
            # Given many columns, a model whose size is anywhere near n can fit anything.
            safe = jnp.floor(count / jnp.maximum(jnp.log(count), 2))
            most = jnp.where(self.choices <= count / 2, most, jnp.minimum(most, safe))
        return most, plan.default_limit & (most < self.choices)

    def iterate(self, state: _SearchState) -> _SearchState:
        trial = self.refit(
            state.positions, state.used, first(self.status, when(state.done, Status.NOT_CONVERGED))
        )
        # A fit that failed competes on its loss like any other, and is reported if it wins.
        accepted = ~state.swapping | (trial.loss < state.current.loss - trial.margin)
        current = _pick(accepted, trial, state.current)
        tried = jnp.where(accepted, -1, state.tried)
        swaps = jnp.where(state.swapping, state.swaps + accepted, 0)

        view, tree = self.view(current), subsets(self.x.shape[1], self.plan.slots)
        swap = (
            self.swap_one(current, view, tried)
            if tree is None
            else self.swap_any(current, view, tried, tree)
        )
        most, _ = self.limit()
        last = current.size >= most
        failed = (current.fit.status != Status.OK) & (last | ~current.blind)
        doubt = swap.near | (last & (tried[0] < 0))
        if state.best is not None:
            doubt &= current.ebic < state.best.ebic + _NEAR_EBIC
        worth_it = (tried[-1] < 0) & (swap.promising | doubt)
        swapping = (
            (last | self.plan.chooses_size) & ~failed & swap.possible & worth_it & self.plan.swaps
        )
        exhausted = ~swapping & ~last & ~failed & ~view.candidates.usable.any()
        status = first(
            self.status,
            when(~trial.blind, provisional(trial.fit.status)),
            when(swaps > _SWAPS_PER_COLUMN * current.size, Status.NOT_CONVERGED),
            when(exhausted & (not self.plan.chooses_size), Status.RANK_DEFICIENT),
        )
        best, finished = state.best, last | failed | exhausted
        if best is not None:
            better = (current.size == 0) | (current.ebic < best.ebic) | best.blind
            best = _pick(~swapping & better, current, best)
            # Stop once no larger model can win. The penalty is concave, so it is least at an end.
            least = jnp.minimum(self.penalty(current.size + 1), self.penalty(most))
            least += self.misfit(current.loss - swap.room / 2, current.margin)
            finished |= (least >= best.ebic) & ~current.blind

        place = self.slot == self.fixed + current.size
        entering = jnp.argmax(view.candidates.gains).astype(jnp.int32)
        return _SearchState(
            positions=jnp.where(
                swapping, swap.positions, jnp.where(place, entering, current.positions)
            ),
            used=current.used | (place & ~swapping),
            swapping=swapping,
            current=current,
            best=best,
            tried=jnp.where(np.arange(_TRIES) == jnp.sum(tried >= 0), swap.name, tried),
            swaps=swaps,
            iterations=state.iterations + trial.fit.iterations,
            status=status,
            done=(status != Status.OK) | (~swapping & finished),
        )

    def run(self) -> Support:
        shapes = jax.eval_shape(self.refit, self.positions, self.used, self.status)
        blank = jax.tree.map(lambda part: jnp.zeros(part.shape, part.dtype), shapes)
        no, zero = jnp.asarray(False), jnp.int32(0)
        best = blank if self.plan.chooses_size else None
        tried = jnp.full(_TRIES, -1, jnp.int32)
        begun = _SearchState(
            self.positions, self.used, no, blank, best, tried, zero, zero, zero, no
        )
        state = lax.while_loop(lambda state: ~state.done, self.iterate, begun)
        found = state.current if state.best is None else state.best
        most, binding = self.limit()
        # No larger max_size would help where the rows have run out.
        short = most >= self.work.rows.count - self.fixed - 1
        cause = jnp.where(short, Status.TOO_FEW_OBSERVATIONS, Status.BOUNDARY)
        capped = when(binding & (found.size >= most), cause)
        status = first(state.status, found.fit.status, capped)
        return found._replace(fit=found.fit.replace(status=status, iterations=state.iterations))


@jax.custom_jvp
def best_support(plan: SearchPlan, data: Data, solver: Solver) -> Support:
    return _SubsetSearch(plan, data, solver).run()


@best_support.defjvp
def _best_support_jvp(primals: Any, tangents: Any) -> Any:
    """A small change leaves the support as it is, so only the fit on it moves."""
    found = best_support(*primals)

    def refit(*parts: Any) -> Support:
        return _SubsetSearch(*parts).refit(found.positions, found.used, found.fit.status)

    return found, jax.jvp(refit, primals, tangents)[1]
