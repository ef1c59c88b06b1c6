"""The maximum likelihood with one more column, found from the fit without it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from manyfit.core.data import Data
from manyfit.core.status import Status, first, when
from manyfit.estimators.contract import Estimator
from manyfit.estimators.glm.maximum import examine
from manyfit.families.likelihood import Likelihood, information, pearson_squares
from manyfit.numerics import tolerances
from manyfit.numerics.sums import dot, total
from manyfit.solve.appended import AppendedDesign
from manyfit.solve.design import Design
from manyfit.solve.passes import DEFERRED, DOUBTFUL, Solver
from manyfit.solve.workspace import Workspace

_LONGEST_START = 3.0  # in the linear predictor: a rare column's first step can overshoot by far
_LEAST_RUNAWAY = 0.01  # and on its way to infinity each of its steps moves some row by more


class Effect(NamedTuple):
    """Of the added column. ``df`` is infinite for a z statistic."""

    coef: Any
    se: Any
    df: Any
    status: Any


class NullFit(NamedTuple):
    """The fit of the shared columns, in a basis that its final weights make orthonormal."""

    data: Data
    design: Design
    largest: Any  # of each column's values, in size
    coef: Any
    weights: Any
    # (n, p + 1): the weighted basis, and a least-squares fit's weighted residuals.
    projector: Any
    deviance: Any
    df_resid: Any


def can_add(estimator: Estimator) -> bool:
    """Whether the start cannot matter, and the model alone gives the estimate and its errors."""
    model = estimator.model
    if model is None or model.family.unknown or estimator.profiles_by_default:
        return False
    classical = estimator.maximises_likelihood and estimator.classical_covariance
    return classical and model.convex and not (model.restricted or model.two_sided)


def _projected(null: NullFit, column: Array) -> tuple[Array, Array, Array]:
    """The column's moments, the squares that the shared columns leave, and whether any digits."""
    moments = dot(column, null.projector)
    whole = dot(column * column, null.weights)
    left = whole - jnp.sum(moments[:-1] ** 2)
    return moments, left, left > tolerances.WELL_CENTRED(left) * whole


def add_to_least_squares(null: NullFit, column: Array) -> Effect:
    """By Frisch, Waugh and Lovell's theorem."""
    moments, left, distinct = _projected(null, column)
    coef, df = moments[-1] / left, null.df_resid - 1
    squares = null.deviance - coef * moments[-1]
    resolved = squares > tolerances.WELL_CENTRED(squares) * null.deviance
    return Effect(coef, jnp.sqrt(squares / df / left), df, when(~(distinct & resolved), DOUBTFUL))


def add_to_likelihood(
    estimator: Estimator, null: NullFit, column: Array, seen: Array | None, solver: Solver
) -> Effect:
    """From the score test's step. Rows that are not ``seen`` count for nothing."""
    data, model = null.data, estimator.model
    assert model is not None
    work = Workspace(data, solver)
    score = Likelihood.of(model, work.rows).terms(null.design.predict(null.coef)).score
    if seen is not None:
        work = Workspace(data.replace(weights=work.rows.weigh(seen.astype(score.dtype))), solver)
    work.design = AppendedDesign(careful=False, common=null.design, column=column)  # type: ignore[call-arg]

    moments, left, distinct = _projected(null, column)
    coef, largest = dot(column, score) / left, jnp.max(jnp.abs(column))
    if not model.linear:
        coef = jnp.clip(coef, -_LONGEST_START / largest, _LONGEST_START / largest)
    likelihood, origin = Likelihood.of(model, work.rows), jnp.append(null.coef, 0)
    start = origin + coef * jnp.append(-moments[:-1], 1)
    found = work.minimise(likelihood, start, retreat=origin, skip=~distinct)
    terms = likelihood.terms(work.design.predict(found.coef))
    factor, df = information(work, model, terms), work.df_resid - 1
    status = first(when(~distinct | (df < 1), DOUBTFUL), found.status, factor.status)

    # A last step that can have moved no row materially rules out separation, and is the rule.
    moved = jnp.sum(jnp.abs(found.step) * jnp.append(null.largest, largest))
    unsettled = distinct & (found.status != DEFERRED) & (moved > tolerances.SETTLED_PREDICTOR(df))
    verdict = lax.cond(
        solver.in_any(unsettled),
        lambda: examine(work, likelihood, found, when(df < 1, DOUBTFUL)).status,
        lambda: status,
    )
    status = jnp.where(unsettled, verdict, status)
    if seen is not None:
        # Without some rows the shared columns can separate, and leave this one an estimate.
        bystander = jnp.abs(found.step[-1]) * largest < _LEAST_RUNAWAY
        status = jnp.where((status == Status.NO_FINITE_MLE) & bystander, DOUBTFUL, status)

    variance = factor.inverse[-1, -1]
    if estimator.fixed_dispersion:
        return Effect(found.coef[-1], jnp.sqrt(variance), jnp.inf + df, status)
    dispersion = total(pearson_squares(terms)) / df
    return Effect(found.coef[-1], jnp.sqrt(dispersion * variance), df, status)
