"""The reduced problem of a data set that has no fit: fewer columns, and perhaps fewer rows.

Aliased columns are left out. So are the rows that an estimate at infinity fits perfectly, and then
the columns that only those rows told apart. What is the same in every solution is reported.
"""

from functools import cached_property
from typing import Any

import jax.numpy as jnp
from jax import Array

from manyfit.core.data import Fit, Partial
from manyfit.core.status import Status, first, when
from manyfit.estimators.contract import Estimator, Reduces
from manyfit.estimators.fitted import Fitted, Missing
from manyfit.families.likelihood import response_status
from manyfit.numerics.sums import anywhere, dot
from manyfit.solve.aliasing import NullSpace, aliasing
from manyfit.solve.redesign import Redesigned
from manyfit.solve.separation import separation
from manyfit.solve.workspace import Workspace


def reduced(work: Workspace, idle: Array, aside: Array, earlier: Any = Status.OK) -> Redesigned:
    weights = jnp.where(aside == 0, work.rows.weigh(jnp.ones_like(work.rows.y)), 0)
    rest = Workspace(work.data.replace(weights=weights), work.solver)
    return Redesigned(rest, rest.data.x, earlier, idle=idle)


def sets_rows_aside(estimator: Estimator) -> bool:
    """Whether it would, and some possible response is the mean of an infinite predictor."""
    model = estimator.model
    if Reduces.ROWS not in estimator.reduces or model is None or not model.family.reaches_edge:
        return False
    return any(abs(mean) != float("inf") for mean in model.mean_range)


def reducible_failures(estimator: Estimator) -> list[Status]:
    """Rows that are too few for all the columns can be enough for those that are not aliased."""
    if Reduces.COLUMNS not in estimator.reduces:
        return []
    aliased = [Status.RANK_DEFICIENT, Status.TOO_FEW_OBSERVATIONS]
    return [*aliased, Status.NO_FINITE_MLE] if sets_rows_aside(estimator) else aliased


class Reducing(Estimator, abstract=True):
    """Runs ``estimator`` on the reduced problem. The status is that problem's."""

    estimator: Estimator

    @property
    def takes_sparse(self) -> bool:
        return self.estimator.takes_sparse

    @property
    def paddable(self) -> bool:
        return self.estimator.paddable and self.estimator.is_built_in()

    def workload(self, n: int, p: int) -> int:
        return self.estimator.workload(n, p) + 12 * n + 2 * p * p

    def rehearse(self, work: Workspace) -> Any:
        own = self.estimator
        return own.rehearse(work) if own.is_built_in() else Estimator.rehearse(own, work)

    def run(self, work: Workspace) -> Fit:
        estimator, design, solver = self.estimator, work.design, work.solver
        used = work.rows.mask(design.ones)
        idle, squares = aliasing(design, used)
        rank, aside = jnp.sum(~idle, dtype=used.dtype), jnp.zeros(used.shape, jnp.int8)
        model = estimator.model if sets_rows_aside(estimator) else None
        if model is not None:
            sides = model.infinite_sides(work.rows.y)
            aside, direction = separation(design, sides, used > 0, idle * squares)
            idle = aliasing(design, used * (aside == 0)).idle

        null = NullSpace.of(design, reduced(work, idle, aside))
        proven = null.exact
        if model is not None:
            # The proof: a direction that moves those rows to their sides, and no other at all.
            rough, moved = map(design.predict, (direction, dot(null.basis, direction)))
            proven &= ~anywhere((aside != 0) & ~(aside * moved > jnp.abs(rough) / 2))
        hopeless = ~idle.any() & (work.df_resid < estimator.spare_rows)
        earlier = first(
            when(work.invalid_rows | ~jnp.isfinite(squares).all(), Status.INVALID_DATA),
            Status.OK if model is None else response_status(work, model),
            solver.failure(~(proven & idle.any()), Status.DEGENERATE, sure=hopeless),
        )
        nothing_left = ~anywhere(used * (aside == 0) > 0) & anywhere(aside != 0)
        skip = first(earlier, when(nothing_left, Status.TOO_FEW_OBSERVATIONS))
        fit = estimator.run(reduced(work, idle, aside, skip))
        # A fit that still runs off has rows whose margin was too fine to see.
        status = first(earlier, solver.needs_care(fit.status == Status.NO_FINITE_MLE), fit.status)
        nothing_left &= earlier == Status.OK
        status = when(~nothing_left, status)
        known = 1.0 if estimator.fixed_dispersion else jnp.nan
        solution = jnp.where(idle, 0, fit.coef)
        return _only(null.determined, fit).replace(
            status=status,
            deviance=jnp.where(nothing_left, 0, fit.deviance),
            dispersion=jnp.where(nothing_left, known, fit.dispersion),
            weights=None if fit.weights is None else jnp.where(nothing_left, 0, fit.weights),
            partial=Partial(status == Status.OK, solution, idle, aside, rank),
        )


def _only(determined: Array, fit: Fit) -> Fit:
    def masked(values: Array | None, kept: Array = determined) -> Any:
        return None if values is None else jnp.where(kept, values, jnp.nan)

    cov = masked(fit.cov, determined[:, None] & determined[None, :])
    return fit.replace(coef=masked(fit.coef), se=masked(fit.se), df=masked(fit.df), cov=cov)


class ReducedFitted(Fitted):
    """A partial fit as the whole fit of its reduced problem."""

    def __init__(self, given: Fitted) -> None:
        assert given.fit.partial is not None
        self.partial, self._given = given.fit.partial, given
        work = reduced(given.work, self.partial.idle, self.partial.aside)
        fit = given.fit.replace(coef=self.partial.solution, cov=None, weights=None)
        super().__init__(given.estimator, work, fit, given.key)
        self._doubts = given._doubts

    @cached_property
    def null(self) -> NullSpace:
        null = NullSpace.of(self.whole.design, self.work)
        used = self.rows.mask(self.work.design.ones)
        self.doubt(self.work.design.factor(used).status)
        self.doubt(self.work.solver.needs_care(~null.exact))
        return null

    def estimable(self, rows: Array) -> Array:
        return self.null.estimable(rows)

    @property
    def aside(self) -> Array:
        return self.partial.aside

    @property
    def whole(self) -> Workspace:
        return self._given.work

    @property
    def rank(self) -> Array:
        return self.partial.rank

    @cached_property
    def limits(self) -> Array:
        """What to add to each row's linear predictor: 0, an infinity, or NaN."""
        limits = jnp.where(self.aside == 0, 0, self.aside * jnp.inf).astype(self.rows.y.dtype)
        if self.whole.rows.weights is None:
            return limits
        # A row of weight zero need not be like any that was fitted.
        unlike = jnp.abs(self.whole.design.predict(self.null.probe)) > self.null.noise
        return jnp.where(unlike & (self.whole.rows.weights == 0), jnp.nan, limits)

    @cached_property
    def on_all_rows(self) -> Fitted:
        """With infinite linear predictors in the rows set aside: only their means can be used."""
        whole = self.whole
        idle = aliasing(whole.design, whole.rows.mask(whole.design.ones)).idle
        self.doubt(whole.solver.needs_care(jnp.sum(~idle) != self.rank))
        work = reduced(whole, idle, jnp.zeros_like(self.aside))
        fitted = Fitted(self.estimator, work, self.fit, self.key)
        fitted._doubts = self._doubts
        fitted.eta = jnp.where(self.aside == 0, self.eta, self.aside * jnp.inf)
        return fitted

    @cached_property
    def own_fit(self) -> Fit:
        """Found again, since the fit that is kept has NaN wherever the solutions differ."""
        rest = Workspace(self.whole.data.replace(clusters=None), self.work.solver)
        fit = self.estimator.run(reduced(rest, self.partial.idle, self.aside))
        self.doubt(fit.status)
        return fit

    def detail(self, field: str) -> Array:
        if (value := getattr(self.own_fit, field)) is None:
            raise Missing(self.estimator, field)
        return value
