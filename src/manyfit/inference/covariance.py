"""The covariance of the coefficients: the estimator's own, or a sandwich."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from manyfit.core.checks import check_choice
from manyfit.core.padding import paddable
from manyfit.estimators.clustered import CLUSTERED, clustered, errors
from manyfit.estimators.equations import Covariance
from manyfit.estimators.fitted import Fitted

_LEVERAGE_POWERS = {"hc0": 0, "hc1": 0, "hc2": 0.5, "hc3": 1}  # of 1 - h, under each score
COVARIANCES = ("model", *_LEVERAGE_POWERS, *CLUSTERED)


def named(cov: str | None, default: str) -> str:
    """None stands for the covariance that the fit reports."""
    check_choice("cov", cov := default if cov is None else cov, COVARIANCES)
    return cov


def factored(fitted: Fitted, cov: str | None = None) -> Covariance:
    cov = named(cov, fitted.fit.cov_type)
    if cov in CLUSTERED:
        return clustered(fitted, cov).covariance
    if cov != "model":
        return _sandwich(fitted, cov)
    if not fitted.estimator.classical_covariance:
        return Covariance(fitted.detail("cov"))
    factor = fitted.information
    inner = fitted.checked(fitted.dispersion * factor.basis_inverse, factor.status)
    return Covariance(inner, factor.back)


@paddable
def covariance(fitted: Fitted, cov: str | None = None) -> Array:
    """``cov`` is "model", the estimator's own, "hc0" to "hc3", or with clusters "cr1" or "cr2"."""
    return factored(fitted, cov).matrix


@paddable
def standard_errors(fitted: Fitted, cov: str | None = None) -> Array:
    if cov == "model":
        return fitted.own_fit.se
    if named(cov, fitted.fit.cov_type) == fitted.fit.cov_type:
        return fitted.fit.se
    if cov in CLUSTERED:
        return errors(clustered(fitted, cov))[0]
    return jnp.sqrt(jnp.diagonal(covariance(fitted, cov)))


@paddable
def degrees_of_freedom(fitted: Fitted, cov: str | None = None, rows: Array | None = None) -> Any:
    """Of t, for each coefficient or each of ``rows @ coef``. Without clusters one number serves."""
    cov = named(cov, fitted.fit.cov_type)
    if cov not in CLUSTERED:
        return fitted.df
    if rows is None and cov == fitted.fit.cov_type:
        return fitted.fit.df
    found = clustered(fitted, cov)
    return fitted.checked(errors(found)[1] if rows is None else found.degrees(rows))


def _sandwich(fitted: Fitted, cov: str) -> Covariance:
    """From the estimator's own estimating equations (MacKinnon and White 1985)."""
    inner, back = fitted.sandwich(_LEVERAGE_POWERS[cov])
    return Covariance(
        inner * (fitted.rows.count / fitted.fit.df_resid if cov == "hc1" else 1), back
    )
