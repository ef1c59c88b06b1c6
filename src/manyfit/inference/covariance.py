"""The covariance of the coefficients: the estimator's own, or a sandwich."""

import jax.numpy as jnp
from jax import Array

from manyfit.core.checks import check_choice
from manyfit.estimators.equations import Covariance
from manyfit.estimators.fitted import Fitted

_LEVERAGE_POWERS = {"hc0": 0, "hc1": 0, "hc2": 0.5, "hc3": 1}  # of 1 - h, under each score
COVARIANCES = ("model", *_LEVERAGE_POWERS)


def factored(fitted: Fitted, cov: str = "model") -> Covariance:
    check_choice("cov", cov, COVARIANCES)
    if cov != "model":
        return _sandwich(fitted, cov)
    if not fitted.estimator.classical_covariance:
        return Covariance(fitted.detail("cov"))
    factor = fitted.information
    inner = fitted.checked(fitted.dispersion * factor.basis_inverse, factor.status)
    return Covariance(inner, factor.back)


def covariance(fitted: Fitted, cov: str = "model") -> Array:
    """``cov`` is "model", the estimator's own, or one of "hc0" to "hc3"."""
    return factored(fitted, cov).matrix


def standard_errors(fitted: Fitted, cov: str = "model") -> Array:
    return fitted.fit.se if cov == "model" else jnp.sqrt(jnp.diagonal(covariance(fitted, cov)))


def _sandwich(fitted: Fitted, cov: str) -> Covariance:
    """From the estimator's own estimating equations (MacKinnon and White 1985)."""
    inner, back = fitted.sandwich(_LEVERAGE_POWERS[cov])
    return Covariance(
        inner * (fitted.rows.count / fitted.fit.df_resid if cov == "hc1" else 1), back
    )
