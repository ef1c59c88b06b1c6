"""Measures of fit: likelihood, information criteria, the null model and R²."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from manyfit.core.numerics import log, total
from manyfit.core.status import Status
from manyfit.core.workspace import Workspace
from manyfit.estimators.iwls import maximum_likelihood
from manyfit.inference.fitted import Fitted
from manyfit.inference.kinds import Kind, Unavailable
from manyfit.models.counts import log_factorial_rest, saturated_log_mass
from manyfit.models.families import Binomial, Gamma, InverseGaussian
from manyfit.models.glm import Model
from manyfit.models.links import Curve


class Shape(NamedTuple):
    estimate: Any
    se: Any


def _gamma_constant(shape: Array) -> Array:
    """a log a - a - lgamma(a), without the cancellation."""
    return log(shape) - log_factorial_rest(shape)


def loglik(fitted: Fitted) -> Array:
    """The family's, at this estimator's coefficients and with all constants.

    An unknown dispersion is taken to be the deviance over n, as in R.
    """
    for name in ("loglik", "max_loglik"):
        if name in fitted.fit.extra:
            return fitted.fit.extra[name]
    if not hasattr(fitted.estimator, "model"):
        fitted.refuse("a log-likelihood", fitted.kind)
    family, rows = fitted.distribution("a log-likelihood"), fitted.rows
    y, weight, loss = rows.y, fitted.known_weights, total(fitted.terms.loss)
    if isinstance(family, Binomial):
        return total(rows.mask(saturated_log_mass(family, weight * y, weight))) - loss
    if family.discrete:
        return total(rows.weigh(saturated_log_mass(family, y))) - loss
    known = fitted.estimator.fixed_dispersion
    precision = weight * (1 if known else rows.count / (2 * loss))
    if isinstance(family, Gamma):
        saturated = _gamma_constant(precision) - log(y)
        saturated = jnp.where(jnp.isinf(precision), precision, saturated)  # an exact fit
    else:
        saturated = (log(precision) - math.log(2 * math.pi)) / 2
        saturated -= 1.5 * log(y) if isinstance(family, InverseGaussian) else 0
    return total(rows.mask(saturated)) - (loss if known else rows.count / 2)


def parameters(fitted: Fitted) -> Array:
    """The coefficients, and an estimated dispersion, theta or power."""
    fitted.refuse("AIC or BIC", Kind.SHRUNKEN, Kind.ROBUST, Kind.MISMEASURED, Kind.OTHER)
    fit, estimator = fitted.fit, fitted.estimator
    if fitted.kind is Kind.CUSTOM:
        return jnp.asarray(len(fit.coef), fit.coef.dtype)
    further = (
        (not estimator.fixed_dispersion) + ("se_theta" in fit.extra) + ("lam_low" in fit.extra)
    )
    return fitted.rows.count - fit.df_resid + further


def aic(fitted: Fitted) -> Array:
    return 2 * parameters(fitted) - 2 * loglik(fitted)


def bic(fitted: Fitted) -> Array:
    return jnp.log(fitted.rows.count) * parameters(fitted) - 2 * loglik(fitted)


def _null_level(work: Workspace, model: Model, y: Array) -> tuple[Array, Any]:
    """The intercept of the model that has nothing else but the offset, and its status."""
    rows = work.rows.replace(y=y)
    if rows.offset is None or model.linear:
        return model.link.link(rows.mean(rows.minus_offset(y))), Status.OK
    data = work.data.replace(x=work.design.ones[:, None])
    best = maximum_likelihood(Workspace(data, work.solver.replace(axis=None)), model)
    return best.coef[0], best.status


def _null_predictor(fitted: Fitted) -> Array:
    level, status = fitted.work.share(_null_level, fitted.model, fitted.likelihood.rows.y)
    has_intercept = fitted.intercept[0]
    level = fitted.checked(jnp.where(has_intercept, level, 0), jnp.where(has_intercept, status, 0))
    return jnp.full_like(fitted.eta, level)


def null_deviance(fitted: Fitted) -> Array:
    """Of the maximum-likelihood fit with only the intercept, if X has one, and the offset."""
    if not hasattr(fitted.estimator, "model"):
        fitted.refuse("a null deviance", Kind.ROBUST, Kind.OTHER)
    return 2 * total(fitted.likelihood.terms(_null_predictor(fitted)).loss)


def r2(fitted: Fitted) -> Array:
    """1 - Σ w (y - μ)² / Σ w (y - μ₀)², on the scale of y and under the known weights alone.

    An estimator's own weights never enter, so estimators can be compared. μ₀ is the mean of y, or
    zero without an intercept. With an offset it is the null model's mean.
    """
    rows, likelihood = fitted.rows, fitted.likelihood

    def mean(eta: Array) -> Array:
        return fitted.estimator.mean(likelihood.predictor(eta), fitted.fit)

    if rows.offset is None:
        baseline = jnp.where(fitted.intercept[0], rows.mean(rows.y), 0)
    else:
        baseline = mean(_null_predictor(fitted))
    left, whole = (total(rows.weigh((rows.y - mu) ** 2)) for mu in (mean(fitted.eta), baseline))
    return jnp.where(whole > 0, 1 - left / whole, jnp.nan)


def _shape_for(fitted: Fitted, loss: Array) -> Shape:
    """The gamma shape at which half the deviance is expected to be ``loss``."""
    rows, weight = fitted.rows, fitted.known_weights

    def constant(shape: Array) -> Array:
        if rows.weights is None:
            return rows.count * _gamma_constant(shape)
        return total(rows.mask(_gamma_constant(weight * shape)))

    # The score is nearly linear in 1/shape: its slope runs from n/2 to n.
    def newton(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        shape, at = state[0], Curve.of(constant, state[0])
        return shape / (1 + (at.slope - loss) / (shape * at.bend)), at.bend

    shape, bend = lax.fori_loop(0, 7, newton, (rows.count / (2 * loss), loss))
    return Shape(jnp.where(loss == 0, jnp.inf, shape), 1 / jnp.sqrt(-bend))


def gamma_shape(fitted: Fitted) -> Shape:
    """The maximum-likelihood shape of a gamma response, with the fitted means held fixed."""
    if not isinstance(fitted.model.family, Gamma):
        raise Unavailable("The shape belongs to the gamma and exponential families.")
    return _shape_for(fitted, total(fitted.terms.loss))


def likelihood_dispersion(fitted: Fitted) -> Array:
    """That of the fitted distribution: by maximum likelihood, with n - p in place of n.

    Pearson's estimate is so noisy for a skewed response that a test of fit would reject too often.
    """
    if fitted.estimator.fixed_dispersion:
        return fitted.dispersion
    loss = total(fitted.terms.loss) / fitted.fit.df_resid
    if isinstance(fitted.model.family, Gamma):
        return 1 / _shape_for(fitted, loss * fitted.rows.count).estimate
    return 2 * loss
