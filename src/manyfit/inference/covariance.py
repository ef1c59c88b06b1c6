"""The covariance of the coefficients: the estimator's own, or a sandwich."""

import jax.numpy as jnp
from jax import Array

from manyfit.core.checks import check_choice
from manyfit.core.numerics import epsilon
from manyfit.estimators.bayes import BayesEstimator
from manyfit.estimators.sandwich import Covariance
from manyfit.inference.fitted import Fitted
from manyfit.inference.kinds import Kind, Unavailable

_LEVERAGE_POWERS = {"hc0": 0, "hc1": 0, "hc2": 0.5, "hc3": 1}  # of 1 - h, under each score
COVARIANCES = ("model", *_LEVERAGE_POWERS)


def factored(fitted: Fitted, cov: str = "model") -> Covariance:
    check_choice("cov", cov, COVARIANCES)
    if cov != "model":
        return _sandwich(fitted, cov)
    if not fitted.classical:
        return Covariance(fitted.detail("cov"))
    factor = fitted.information
    inner = fitted.checked(fitted.dispersion * factor.basis_inverse, factor.status)
    return Covariance(inner, factor.back)


def covariance(fitted: Fitted, cov: str = "model") -> Array:
    """``cov`` is "model", the estimator's own, or one of "hc0" to "hc3"."""
    return factored(fitted, cov).matrix


def standard_errors(fitted: Fitted, cov: str = "model") -> Array:
    return fitted.fit.se if cov == "model" else jnp.sqrt(jnp.diagonal(covariance(fitted, cov)))


def slack(leverage: Array) -> Array:
    """1 - h. A row that is fitted exactly says nothing of its own variance, and gives NaN."""
    return jnp.where(1 - leverage > epsilon(leverage) ** 0.6, 1 - leverage, jnp.nan)


def _sandwich(fitted: Fitted, cov: str) -> Covariance:
    """From the estimator's own estimating equations (MacKinnon and White 1985)."""
    estimator, fit, power = fitted.estimator, fitted.fit, _LEVERAGE_POWERS[cov]
    if isinstance(estimator, BayesEstimator) and fitted.kind is not Kind.OTHER:
        sandwich = estimator.sandwich(
            fitted.work, fitted.likelihood, fitted.prior, fit.extra["prior_scale"], fit.coef
        )
        factor, inner = sandwich.factor, sandwich.covariance(power).inner
    else:
        _require_a_maximum(fitted)
        factor, score = fitted.information, fitted.terms.score
        if power:
            score /= slack(fitted.terms.expected * factor.quadratic()) ** power
        inner = factor._replace(back=None).sandwich(score**2)
    if cov == "hc1":
        inner *= fitted.rows.count / fit.df_resid
    return Covariance(fitted.checked(inner, factor.status), factor.back)


def _require_a_maximum(fitted: Fitted) -> None:
    fitted.require(
        "a sandwich covariance",
        Kind.MAXIMUM,
        Kind.TRANSFORMED,
        remedy="A pairs bootstrap allows for unequal variances: see manyfit.bootstrap.",
    )
    if getattr(fitted.estimator, "correction", None) not in (None, "none"):
        raise Unavailable(
            "Cannot give a sandwich covariance, because the intercept's correction assumes equal "
            'variances. With correction="none" the slopes are the same.'
        )
