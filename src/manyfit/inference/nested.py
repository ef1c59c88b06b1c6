"""Tests of a model against a smaller one within it: by likelihood ratio, and by score."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.core.checks import Unavailable
from manyfit.core.padding import paddable
from manyfit.estimators.contract import Estimator
from manyfit.estimators.fitted import Fitted
from manyfit.estimators.glm.maximum import Maximum, maximum_likelihood
from manyfit.estimators.glm.theta import log_likelihood
from manyfit.families.model import Model
from manyfit.inference.profile import objective_rise
from manyfit.inference.wald import Test
from manyfit.numerics.distributions import f_tail
from manyfit.numerics.sums import total
from manyfit.solve.redesign import Redesigned

Columns = Sequence[int] | int | None


class Gain(NamedTuple):
    """What ``df`` further parameters are worth: chi-square, times the dispersion, if nothing."""

    amount: Any
    df: Any

    def test(self, dispersion: Any, df_resid: Any | None, tail: Callable[..., Any]) -> Test:
        """F, or chi-square if ``df_resid`` is None. ``tail`` is F's."""
        ratio = self.amount / (dispersion * self.df)
        if df_resid is None:
            return Test(self.amount / dispersion, tail(ratio, self.df, float("inf")), self.df)
        return Test(ratio, tail(ratio, self.df, df_resid), self.df, df_resid)


def is_classical(estimator: Estimator) -> bool:
    """Whether it is its model's maximum likelihood, and trusts that model's variances."""
    return estimator.maximises_likelihood and estimator.classical_covariance


def _count(fitted: Fitted, held: Array | None) -> Array:
    count = len(fitted.fit.coef) - fitted.intercept[0] if held is None else jnp.sum(held > 0)
    return jnp.asarray(count, fitted.fit.coef.dtype)


def _gain(fitted: Fitted, held: Array | None, amount: Array, status: Any = 0) -> Gain:
    df = _count(fitted, held)
    return Gain(fitted.checked(jnp.where(df > 0, jnp.maximum(amount, 0), jnp.nan), status), df)


def _without(fitted: Fitted, held: Array | None, model: Model) -> tuple[Maximum, Array]:
    """The fit that lacks the columns ``held``, or has only any intercept; and its predictor."""
    work = fitted.work
    x, idle = (
        (work.design.ones[:, None], ~fitted.intercept[0][None])
        if held is None
        else (work.data.x, held > 0)
    )
    smaller = Redesigned(work, x, fitted.fit.status, idle=idle, repeated=True)
    best = maximum_likelihood(smaller, model)
    return best, smaller.design.predict(best.coef)


@paddable
def deviance_gain(fitted: Fitted, held: Array | None = None, same_theta: bool = False) -> Gain:
    """Twice the log-likelihood that is lost without the columns ``held``, or all the slopes.

    The mask is traced, so that tests share a program. An estimated theta is estimated again, unless
    ``same_theta``.
    """
    fitted.refuse_clusters("likelihood ratios", "Use Wald tests and intervals.")
    if not is_classical(fitted.estimator):
        return _gain(fitted, held, objective_rise(fitted, held))
    model = fitted.model if same_theta else fitted.estimator.model
    assert model is not None
    best, eta = _without(fitted, held, model)
    if model.family.unknown:
        lost = log_likelihood(fitted.likelihood, fitted.eta) - log_likelihood(best.likelihood, eta)
    else:
        lost = total(best.terms.loss - fitted.terms.loss)
    return _gain(fitted, held, 2 * lost, best.status)


@paddable
def score_gain(fitted: Fitted, held: Array | None = None) -> Gain:
    """U'I⁻¹U at the fit without those columns, where I is the expected information."""
    fitted.refuse_clusters("a score test", "Use Wald tests and intervals.")
    model, design = fitted.estimator.model, fitted.work.design
    if model is None or not is_classical(fitted.estimator):
        raise Unavailable(
            f"A score test needs a maximum-likelihood fit, which {type(fitted.estimator).__name__} "
            "is not. Fit OLS or IWLS, or use wald_test."
        )
    best, _ = _without(fitted, held, model)
    information, score = design.factor(best.terms.expected), best.terms.score
    amount = total(score * design.predict(information.solve(score)))
    return _gain(fitted, held, fitted.checked(amount, information.status), best.status)


def _test(gain: Callable[..., Gain], fitted: Fitted, columns: Columns) -> Test:
    p, held = len(fitted.fit.coef), None
    if columns is not None:
        if not (np.size(columns) and set(np.ravel(columns)) <= set(range(p))):
            raise ValueError(f"columns must be positions from 0 to {p - 1}, not {columns}.")
        held = jnp.asarray(np.isin(np.arange(p), columns))
    found = gain(fitted, held)
    df_resid = None if fitted.estimator.fixed_dispersion else fitted.df
    return found.test(fitted.dispersion, df_resid, f_tail)


@paddable
def lr_test(fitted: Fitted, columns: Columns = None) -> Test:
    """The test that the coefficients of ``columns``, by default all the slopes, are zero.

    The statistic is chi-square, or F if the dispersion is estimated.
    """
    return _test(deviance_gain, fitted, columns)


@paddable
def score_test(fitted: Fitted, columns: Columns = None) -> Test:
    """Rao's test of the same. An estimated dispersion is the full model's."""
    return _test(score_gain, fitted, columns)
