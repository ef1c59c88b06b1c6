"""Fitted means, at the data or at new rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from manyfit.core.checks import check_choice
from manyfit.core.numerics import dot
from manyfit.inference.covariance import factored
from manyfit.inference.distributions import t_critical
from manyfit.inference.fitted import Fitted
from manyfit.inference.kinds import Kind


class Prediction(NamedTuple):
    """The mean, its confidence interval, and its standard error by the delta method."""

    mean: Any
    lower: Any
    upper: Any
    se: Any


def _predictor(fitted: Fitted, x: Array | None, offset: Array | None) -> tuple[Array, Array]:
    fitted.refuse("predictions", Kind.CUSTOM)
    if x is None:
        data = fitted.work.data
        x, offset = data.x, data.offset if offset is None else offset
    eta = dot(x, fitted.fit.coef)
    return x, eta if offset is None else eta + offset


def _domain(fitted: Fitted) -> tuple[float, float]:
    model = getattr(fitted.estimator, "model", None)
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
    cov: str = "model",
) -> Prediction:
    """The interval is made on the link scale and carried over, so it stays in the valid range."""
    mean = predict(fitted, x, offset, scale)
    x, eta = _predictor(fitted, x, offset)
    se = jnp.sqrt(factored(fitted, cov).variances(x))
    reach = t_critical(level, fitted.df) * se
    if scale == "link":
        return Prediction(eta, eta - reach, eta + reach, se)

    def to_mean(eta: Array) -> Array:
        return fitted.estimator.mean(eta, fitted.fit)

    ends = [to_mean(jnp.clip(end, *_domain(fitted))) for end in (eta - reach, eta + reach)]
    parts = jnp.minimum(*ends), jnp.maximum(*ends), jnp.abs(jax.jvp(to_mean, (eta,), (se,))[1])
    return Prediction(mean, *(jnp.where(jnp.isnan(mean), mean, part) for part in parts))
