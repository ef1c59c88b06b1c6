"""What each statistic is on a partial fit, given what it is on the reduced problem.

A statistic that has no rule here, and is not ``reducible``, is NaN on such a fit.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from manyfit.core.checks import Unavailable
from manyfit.estimators.fitted import REDUCIBLE, Fitted
from manyfit.estimators.reduced import ReducedFitted
from manyfit.inference.assumptions import durbin_watson, durbin_watson_statistic, levene
from manyfit.inference.covariance import covariance, degrees_of_freedom, named, standard_errors
from manyfit.inference.likelihood import aic, bic, loglik, null_deviance, r2
from manyfit.inference.overview import MEASURES, overview, plot_data
from manyfit.inference.prediction import predict
from manyfit.inference.profile import profile_interval, profile_tests
from manyfit.inference.residuals import bayes_weights, cooks_distance, leverage, residuals
from manyfit.inference.wald import Test, f_test, overall_statistic, wald_test
from manyfit.numerics.distributions import f_tail
from manyfit.numerics.sums import anywhere

Statistic = Callable[..., Any]


def has_rule(statistic: Statistic) -> bool:
    return statistic in _RULES or statistic in REDUCIBLE


def on_reduced(fitted: Fitted, of: Statistic, **arguments: Any) -> Any:
    """The statistic ``of`` a partial fit."""
    return _RULES.get(of, of)(ReducedFitted(fitted), **arguments)


def null_space(fitted: Fitted) -> tuple[Array, Array]:
    """Of a partial fit, with what rounding may have added to it."""
    null = ReducedFitted(fitted).null
    return null.basis, null.error


def _only(kept: Array, values: Any) -> Any:
    return jax.tree.map(lambda value: jnp.where(kept, value, jnp.nan), values)


def _none_aside(fitted: ReducedFitted) -> Array:
    return ~anywhere(fitted.aside != 0)


def _by_coefficient(statistic: Statistic) -> Statistic:
    return lambda fitted, **given: _only(fitted.null.determined, statistic(fitted, **given))


def _by_row_left(statistic: Statistic) -> Statistic:
    return lambda fitted, **given: _only(fitted.aside == 0, statistic(fitted, **given))


def _if_none_aside(statistic: Statistic) -> Statistic:
    return lambda fitted, **given: _only(_none_aside(fitted), statistic(fitted, **given))


def _covariance(fitted: ReducedFitted, cov: str | None = None) -> Array:
    known = fitted.null.determined
    return _only(jnp.outer(known, known), covariance(fitted, cov))


def _profile_interval(fitted: ReducedFitted, **given: Any) -> Array:
    return _only(fitted.null.determined[:, None], profile_interval(fitted, **given))


def _wald_test(fitted: ReducedFitted, matrix: Array, **given: Any) -> Test:
    matrix = jnp.atleast_2d(matrix)
    test = wald_test(fitted, fitted.without_idle(matrix), **given)
    return _only(fitted.estimable(matrix).all(), test)


def _overall(fitted: ReducedFitted, cov: str | None) -> tuple[Array, Any, Any]:
    """That all the linear predictors are equal, which an infinite one leaves no Wald test of."""
    statistic, slopes, df_resid = overall_statistic(fitted, cov)
    df = slopes - jnp.sum(fitted.partial.idle)
    valid = _none_aside(fitted) & (df > 0) & (named(cov, fitted.fit.cov_type) == "model")
    return _only(valid, statistic * slopes / df), _only(valid, df), df_resid


def _f_test(fitted: ReducedFitted, cov: str | None = None) -> Test:
    statistic, df, df_resid = _overall(fitted, cov)
    return Test(statistic, f_tail(statistic, df, df_resid), df, jnp.asarray(df_resid, df.dtype))


def _loglik(fitted: ReducedFitted) -> Array:
    """A row set aside has probability 1, but has no place in an estimate of the dispersion."""
    return _only(_none_aside(fitted) | fitted.estimator.fixed_dispersion, loglik(fitted))


def _criterion(fitted: ReducedFitted, price: Array | float) -> Array:
    """The parameters at infinity were estimated too."""
    count = fitted.estimator.parameters(fitted) + fitted.rank - fitted.work.rank
    return price * count - 2 * _loglik(fitted)


def _residuals(fitted: ReducedFitted, kind: str = "response") -> Array:
    if kind == "response":
        data = fitted.whole.data
        offset = fitted.limits if data.offset is None else fitted.limits + data.offset
        return data.y - predict(fitted, offset=offset)
    found = residuals(fitted, kind)
    return _only(fitted.aside == 0, found) if kind == "quantile" else found


def _cooks_distance(fitted: ReducedFitted) -> Array:
    p = len(fitted.fit.coef)
    return _only(fitted.aside == 0, cooks_distance(fitted) * p / fitted.work.rank)


def _overview(fitted: ReducedFitted, cov: str | None = None) -> dict[str, Any]:
    found = {name: jnp.nan * value for name, value in overview(fitted, cov).items()}
    found |= {"nobs": fitted.whole.rows.count, "se": _RULES[standard_errors](fitted, cov=cov)}
    with suppress(Unavailable):
        if "f" in found:
            found["f"] = _overall(fitted, cov)[0]
            found["df_model"] = fitted.rank - fitted.on_all_rows.intercept[0]
    for name, measure in MEASURES.items():
        if name in found and has_rule(measure):
            found[name] = _RULES.get(measure, measure)(fitted)
    return found


_RULES: dict[Statistic, Statistic] = {
    covariance: _covariance,
    standard_errors: _by_coefficient(standard_errors),
    degrees_of_freedom: _by_coefficient(degrees_of_freedom),
    profile_tests: _by_coefficient(profile_tests),
    profile_interval: _profile_interval,
    wald_test: _wald_test,
    f_test: _f_test,
    loglik: _loglik,
    aic: lambda fitted: _criterion(fitted, 2.0),
    bic: lambda fitted: _criterion(fitted, jnp.log(fitted.whole.rows.count)),
    null_deviance: lambda fitted: null_deviance(fitted.on_all_rows),
    r2: lambda fitted: r2(fitted.on_all_rows),
    residuals: _residuals,
    bayes_weights: bayes_weights,
    leverage: _by_row_left(leverage),
    cooks_distance: _cooks_distance,
    levene: _if_none_aside(levene),
    durbin_watson: _if_none_aside(durbin_watson),
    durbin_watson_statistic: _if_none_aside(durbin_watson_statistic),
    overview: _overview,
    plot_data: plot_data,
}
