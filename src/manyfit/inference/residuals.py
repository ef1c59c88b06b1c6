"""Residuals, and the influence of single rows. Rows of weight zero get zeros."""

import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from manyfit.core.checks import choose
from manyfit.core.linalg import Factor
from manyfit.core.numerics import anywhere, divide, epsilon, exp, total
from manyfit.core.randomness import uniform
from manyfit.core.status import Status, when
from manyfit.estimators.bwls import BWLS, bayes_pilot
from manyfit.estimators.wls import linearise
from manyfit.inference.covariance import slack
from manyfit.inference.distributions import beta_cdf, gamma_cdf, inverse_gaussian_cdf
from manyfit.inference.fitted import Fitted
from manyfit.inference.kinds import Kind
from manyfit.inference.likelihood import likelihood_dispersion
from manyfit.inference.prediction import predict
from manyfit.models.counts import saturated_log_mass
from manyfit.models.families import (
    Binomial,
    Gamma,
    Gaussian,
    InverseGaussian,
    NegativeBinomial,
    Terms,
)
from manyfit.models.glm import pearson_squares


def residuals(fitted: Fitted, kind: str = "response") -> Array:
    """``kind`` is "response", "pearson", "deviance", "weighted" or "quantile"."""
    return fitted.checked(choose("kind of residual", kind, RESIDUALS)(fitted))


def _signed_root(fitted: Fitted, squares: Array) -> Array:
    return jnp.sign(fitted.likelihood.rows.y - fitted.mu) * jnp.sqrt(jnp.maximum(squares, 0))


def _weighing_terms(fitted: Fitted) -> Terms:
    """At the point where the estimator took its weights."""
    if fitted.kind is not Kind.ONE_STEP:
        return fitted.terms
    if isinstance(fitted.estimator, BWLS):
        pilot = fitted.work.share(bayes_pilot, fitted.estimator)[0]
    else:
        pilot = fitted.work.share(linearise, fitted.model)
    return fitted.checked(pilot.terms, pilot.status)


def bayes_weights(fitted: Fitted) -> Array:
    """The factor u by which BWLS or BIWLS multiplied each classical weight."""
    u = fitted.prior.weights_at(_weighing_terms(fitted), fitted.fit.prior_scale)
    return fitted.checked(fitted.rows.mask(u))


def final_weights(fitted: Fitted) -> Array:
    """The weights of the fit's last least-squares solve."""
    if fitted.kind in (Kind.MAXIMUM, Kind.TRANSFORMED):
        return fitted.terms.expected
    if fitted.kind not in (Kind.ONE_STEP, Kind.BAYES):
        return fitted.detail("weights")
    classical = _weighing_terms(fitted).expected
    return classical * bayes_weights(fitted) if "prior_df" in fitted.fit.extra else classical


def _weighted_squares(fitted: Fitted) -> Array:
    return final_weights(fitted) * divide(fitted.terms.score, fitted.terms.expected) ** 2


def _quantile(fitted: Fitted) -> Array:
    if isinstance(fitted.distribution("quantile residuals"), Gaussian):
        return RESIDUALS["pearson"](fitted) / jnp.sqrt(fitted.dispersion)
    u = probability_transform(fitted)
    u = jnp.clip(u, epsilon(u), 1 - epsilon(u))
    return fitted.rows.mask(special.ndtri(u))


RESIDUALS = {
    "response": lambda fitted: fitted.work.data.y - predict(fitted),
    "pearson": lambda fitted: _signed_root(fitted, pearson_squares(fitted.terms)),
    "deviance": lambda fitted: _signed_root(fitted, 2 * fitted.terms.loss),
    "weighted": lambda fitted: _signed_root(fitted, _weighted_squares(fitted)),
    "quantile": _quantile,
}


def probability_transform(fitted: Fitted) -> Array:
    """The fitted distribution function at each response, which is uniform if the model is right.

    A count takes a random place within its own step (Dunn and Smyth 1996).
    """
    family, rows = fitted.distribution("a fitted distribution"), fitted.likelihood.rows
    y, mu, weight = rows.y, fitted.mu, fitted.known_weights
    precision = weight / likelihood_dispersion(fitted)
    if isinstance(family, Gaussian):
        return special.ndtr((y - mu) * jnp.sqrt(precision))
    if isinstance(family, Gamma):
        return gamma_cdf(precision, precision * y / mu)
    if isinstance(family, InverseGaussian):
        return inverse_gaussian_cdf(y, mu, precision)

    count = jnp.round(weight * y)
    if isinstance(family, Binomial) and rows.weights is None:
        upto = jnp.where(count > 0, 1, 1 - mu)
    elif isinstance(family, Binomial):
        misses = weight - count
        upto = jnp.where(misses > 0, beta_cdf(jnp.maximum(misses, 1), count + 1, 1 - mu), 1)
    elif isinstance(family, NegativeBinomial):
        # Beyond this theta the beta's argument rounds to 1, and the Poisson is the more exact.
        limit = family.theta > jnp.maximum(mu, 1) / epsilon(mu) ** 0.5
        theta = jnp.where(limit, 1, family.theta)
        upto = beta_cdf(weight * theta, count + 1, theta / (theta + mu))
        upto = jnp.where(limit, 1 - gamma_cdf(count + 1, weight * mu), upto)
    else:
        upto = 1 - gamma_cdf(count + 1, weight * mu)
    mass = exp(saturated_log_mass(family, count, weight) - fitted.terms.loss)
    u = upto - mass * uniform(fitted.key, y.shape, y.dtype)
    fractional = anywhere(rows.mask(jnp.abs(weight * y - count) > 1e-3, False))
    return fitted.checked(jnp.clip(u, 0, 1), when(fractional, Status.INVALID_DATA))


def _final_regression(fitted: Fitted, what: str) -> Factor:
    fitted.require(what, Kind.MAXIMUM, Kind.ONE_STEP, Kind.BAYES, Kind.ROBUST, Kind.TRANSFORMED)
    if fitted.kind is Kind.MAXIMUM:
        return fitted.information
    return fitted.work.design.factor(final_weights(fitted))


def leverage(fitted: Fitted) -> Array:
    """The diagonal of the hat matrix of the fit's last weighted regression."""
    factor = _final_regression(fitted, "leverage")
    return fitted.checked(final_weights(fitted) * factor.quadratic(), factor.status)


def cooks_distance(fitted: Fitted) -> Array:
    """In the fit's last weighted regression, with its weights held fixed."""
    h, squares = leverage(fitted), _weighted_squares(fitted)
    scale = 1 if fitted.estimator.fixed_dispersion else total(squares) / fitted.fit.df_resid
    return squares * h / (slack(h) ** 2 * scale * len(fitted.fit.coef))
