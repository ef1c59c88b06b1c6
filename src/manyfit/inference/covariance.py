"""The covariance of the coefficients: the estimator's own, or a sandwich."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.core.checks import check_choice
from manyfit.core.linalg import Factor
from manyfit.core.numerics import dot, epsilon
from manyfit.estimators.bayes import BayesEstimator
from manyfit.inference.fitted import Fitted
from manyfit.inference.kinds import Kind, Unavailable
from manyfit.models.bayes import BayesCriterion

COVARIANCES = ("model", "hc0", "hc1", "hc2", "hc3")


class Covariance(NamedTuple):
    """``back @ inner @ back.T``, kept apart: an ill-conditioned product loses what x'Vx needs."""

    inner: Array
    back: Array | None = None

    def _in_basis(self, rows: Array) -> Array:
        return rows if self.back is None else dot(rows, self.back)

    def of(self, rows: Array) -> Array:
        """The covariance of ``rows @ coef``."""
        rows = self._in_basis(rows)
        return dot(rows, dot(self.inner, rows.T))

    def variances(self, rows: Array) -> Array:
        """The diagonal of that, and NaN where cancellation has left under three digits."""
        rows = self._in_basis(rows)
        variance = jnp.sum(dot(rows, self.inner) * rows, axis=1)
        most = dot(jnp.abs(rows), jnp.sqrt(jnp.diagonal(self.inner))) ** 2
        return jnp.where(variance >= 1e3 * epsilon(most) * most, variance, jnp.nan)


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
    coef = fitted.fit.coef
    return factored(fitted, cov).of(jnp.eye(len(coef), dtype=coef.dtype))


def standard_errors(fitted: Fitted, cov: str = "model") -> Array:
    return fitted.fit.se if cov == "model" else jnp.sqrt(jnp.diagonal(covariance(fitted, cov)))


def slack(leverage: Array) -> Array:
    """1 - h. A row that is fitted exactly says nothing of its own variance, and gives NaN."""
    return jnp.where(1 - leverage > epsilon(leverage) ** 0.6, 1 - leverage, jnp.nan)


def _sandwich(fitted: Fitted, cov: str) -> Covariance:
    """From the estimator's own estimating equations (MacKinnon and White 1985)."""
    fitted.require(
        "a sandwich covariance",
        Kind.MAXIMUM,
        Kind.BAYES,
        Kind.TRANSFORMED,
        remedy="A pairs bootstrap allows for unequal variances: see manyfit.bootstrap.",
    )
    if getattr(fitted.estimator, "correction", None) not in (None, "none"):
        raise Unavailable(
            "Cannot give a sandwich covariance, because the intercept's correction assumes equal "
            'variances. With correction="none" the slopes are the same.'
        )
    if fitted.kind is Kind.BAYES:
        score, bread, weights = _bayes_equations(fitted)
        plain = fitted.work.design.factor(weights)
    else:
        score, weights = fitted.terms.score, fitted.terms.expected
        bread = plain = fitted.information
    meat = score**2
    if cov == "hc1":
        meat *= fitted.rows.count / fitted.fit.df_resid
    elif cov != "hc0":
        meat /= slack(weights * plain.quadratic()) ** (1 if cov == "hc2" else 2)
    inner = bread._replace(back=None).sandwich(meat)
    return Covariance(fitted.checked(inner, bread.status), bread.back)


def _bayes_equations(fitted: Fitted) -> tuple[Array, Factor, Array]:
    """The terms of BIWLS's equations, their derivative, and the weights they amount to.

    The equations have mean zero at any prior, so estimating the prior adds no variance.
    """
    fit, work, likelihood = fitted.fit, fitted.work, fitted.likelihood
    prior, scale = fitted.prior, fit.extra["prior_scale"]
    rate = 0 * prior.rate if prior.groups.pooled else prior.rate
    if fitted.model.family.discrete:
        assert isinstance(fitted.estimator, BayesEstimator)
        at = fitted.estimator.count_equations(likelihood, prior).local(fitted.eta, fit.coef, None)
        curvature = at.curvature
    else:
        criterion = BayesCriterion(likelihood, prior.replace(rate=rate), scale)
        at = criterion.local(fitted.eta, fit.coef, None)
        curvature = at.curvature
        if not criterion.newton:  # the loop leaves out how a group's weight moves with each row
            curvature -= 2 * rate / (1 + rate * prior.groups.members) * at.score**2
    # Without reweighting this is IWLS, whose sandwich takes the expected information.
    return at.score, work.design.factor(jnp.where(rate > 0, curvature, at.fallback)), at.fallback
