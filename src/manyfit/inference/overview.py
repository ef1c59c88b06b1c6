"""The measures that a summary shows, computed together so that one program gives them all."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax.numpy as jnp

from manyfit.core.checks import Unavailable
from manyfit.core.padding import paddable, paddable_by_row
from manyfit.estimators.clustered import CLUSTERED
from manyfit.estimators.fitted import Fitted
from manyfit.inference.assumptions import durbin_watson_statistic
from manyfit.inference.covariance import named, standard_errors
from manyfit.inference.likelihood import aic, bic, loglik, null_deviance, r2
from manyfit.inference.prediction import predict
from manyfit.inference.residuals import residuals
from manyfit.inference.wald import overall_statistic

MEASURES: dict[str, Callable[[Fitted], Any]] = {
    "r2": r2,
    "null_deviance": null_deviance,
    "loglik": loglik,
    "aic": aic,
    "bic": bic,
    "durbin_watson": durbin_watson_statistic,
}


@paddable
def overview(fitted: Fitted, cov: str | None = None) -> dict[str, Any]:
    """Every measure that the estimator has, with its standard errors and overall F."""
    found = {"nobs": fitted.rows.count, "se": standard_errors(fitted, cov)}
    with suppress(Unavailable):
        found["f"], found["df_model"], df = overall_statistic(fitted, cov)
        if named(cov, fitted.fit.cov_type) in CLUSTERED:
            found["df_f"] = df
    for name, measure in MEASURES.items():
        with suppress(Unavailable):
            found[name] = fitted.checked(measure(fitted))
    return found


@paddable_by_row
def plot_data(fitted: Fitted) -> dict[str, Any]:
    """What the diagnostic plots show, for each row."""
    found = {"used": fitted.used, "fitted": predict(fitted)}
    found["pearson"] = residuals(fitted, "pearson") / jnp.sqrt(fitted.dispersion)
    if fitted.has_cdf:
        found["quantile"] = residuals(fitted, "quantile")
    return found | fitted.estimator.row_factors(fitted)
