"""Fitted means, at the data or at new rows."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.core.checks import check_choice
from manyfit.estimators.contract import Kind
from manyfit.estimators.fitted import Fitted
from manyfit.inference.covariance import degrees_of_freedom, factored
from manyfit.numerics.distributions import t_critical
from manyfit.numerics.elementary import Curve
from manyfit.numerics.tolerances import epsilon, rounding
from manyfit.solve.sparse import product


class Prediction(NamedTuple):
    """The mean, its confidence interval, and its standard error by the delta method."""

    mean: Any
    lower: Any
    upper: Any
    se: Any


def _predictor(fitted: Fitted, x: Array | None, offset: Array | None) -> tuple[Array, Array]:
    fitted.refuse("predictions", Kind.NONLINEAR)
    if x is None:
        data = fitted.work.data
        x, offset = data.x, data.offset if offset is None else offset
    eta = product(x, fitted.fit.coef)
    return x, eta if offset is None else eta + offset


def _domain(fitted: Fitted) -> tuple[float, float]:
    model = fitted.estimator.model
    return (-jnp.inf, jnp.inf) if model is None else model.domain


def predict(
    fitted: Fitted, x: Array | None = None, offset: Array | None = None, scale: str = "response"
) -> Array:
    """The mean, or with ``scale="link"`` the linear predictor, at ``x`` or at the data.

    A new row whose linear predictor gives no valid mean gets NaN.
    """
    check_choice("scale", scale, ["response", "link"])
    eta, (low, high) = _predictor(fitted, x, offset)[1], _domain(fitted)
    if scale == "link":
        return eta
    mean = fitted.estimator.mean(eta, fitted.fit)
    return mean if x is None else jnp.where((eta < low) | (eta > high), jnp.nan, mean)


def predict_interval(
    fitted: Fitted,
    x: Array | None = None,
    offset: Array | None = None,
    scale: str = "response",
    level: Any = 0.95,
    cov: str | None = None,
) -> Prediction:
    """The interval is made on the link scale and carried over, so it stays in the valid range."""
    mean = predict(fitted, x, offset, scale)
    x, eta = _predictor(fitted, x, offset)
    se = jnp.sqrt(factored(fitted, cov).variances(x))
    reach = t_critical(level, degrees_of_freedom(fitted, cov, x)) * se
    if scale == "link":
        return Prediction(eta, eta - reach, eta + reach, se)

    lower, upper, slope = _carry_back(fitted, eta, reach)
    parts = lower, upper, jnp.abs(slope) * se
    return Prediction(mean, *(jnp.where(jnp.isnan(mean + se), jnp.nan, part) for part in parts))


def _carry_back(fitted: Fitted, eta: Array, reach: Array) -> tuple[Array, Array, Array]:
    """The least and greatest mean within ``reach`` on the branch of ``eta``, and the slope there.

    An end has left that branch, past a pole or a turning point, if its mean is undefined, moves the
    other way, or lies on the wrong side of the estimate. That side of the interval is then open.
    """

    def curve(eta: Array) -> Curve:
        return Curve.of(lambda eta: fitted.estimator.mean(eta, fitted.fit), eta)

    centre = curve(eta)
    left, right = (curve(jnp.clip(end, *_domain(fitted))) for end in (eta - reach, eta + reach))
    # Far out in a tail the slope underflows, and the ends give the direction.
    falling = jnp.where(jnp.abs(centre.slope) > 0, centre.slope < 0, right.value < left.value)
    low, high = _mean_range(fitted)

    def limit(side: int, open_end: Any) -> Array:
        use_left = falling == (side > 0)
        value = jnp.where(use_left, left.value, right.value)
        slope = jnp.where(use_left, left.slope, right.slope)
        gain = jnp.where(value == centre.value, 0, side * (value - centre.value))
        turned = jnp.where(falling, slope > 0, slope < 0)
        on_branch = (gain >= -rounding(eta) * jnp.abs(centre.value)) & ~turned
        return jnp.where(on_branch, value, open_end)

    lower = jnp.minimum(jnp.maximum(limit(-1, low), low), centre.value)
    upper = jnp.maximum(jnp.minimum(limit(1, high), high), centre.value)
    return lower, upper, centre.slope


def _mean_range(fitted: Fitted) -> tuple[Any, Any]:
    """The means that the family and the link, or else the transformation, can give."""
    if fitted.kind is Kind.TRANSFORMED:
        return 0.0, jnp.inf
    model = fitted.estimator.model
    if model is None:
        return -jnp.inf, jnp.inf
    low, high = model.family.mean_range
    below_zero = jnp.asarray(-epsilon(fitted.fit.coef), fitted.fit.coef.dtype)
    return jnp.where(jnp.isnan(model.link.link(below_zero)), max(low, 0.0), low), high
