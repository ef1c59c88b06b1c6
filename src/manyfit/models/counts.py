"""The probabilities of count families, and the likelihood for the negative binomial's theta."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.core.loop import Local, Nuisance, Problem
from manyfit.core.numerics import exp_remainder, log, log1p, polynomial, total
from manyfit.models.families import Binomial, NegativeBinomial
from manyfit.models.glm import Likelihood
from manyfit.models.links import Curve

_STIRLING = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360]


@jax.jit
def log_factorial_rest(x: Array) -> Array:
    """log x! - (x log x - x), which stays small where its two parts would cancel."""
    small = x < 8
    z = jnp.where(small, x + 8, x)
    series = polynomial(1 / z**2, _STIRLING)
    near = jnp.where(small, x, 1)
    rising = math.prod((near + k for k in range(2, 9)), start=near + 1)
    shift = z * log(z) - 8 - log(rising) - near * log(jnp.where(near > 0, near, 1))
    return (math.log(2 * math.pi) + log(z)) / 2 + series / z + jnp.where(small, shift, 0)


@jax.jit
def _rest_slopes(x: Array) -> tuple[Array, Array]:
    """The first two derivatives of ``log_factorial_rest``, at a positive number."""
    small = x < 8
    w = 1 / jnp.where(small, x + 8, x)
    slope = w / 2 - w * w * polynomial(w * w, [(2 * k + 1) * c for k, c in enumerate(_STIRLING)])
    bent = [(2 * k + 1) * (2 * k + 2) * c for k, c in enumerate(_STIRLING)]
    bend = w * w * (w * polynomial(w * w, bent) - 0.5)
    # (x + 1) ⋯ (x + 8) and its derivatives give the sums of 1/(x + k) and of its square.
    near = jnp.where(small, x, 1)
    rising = np.polynomial.Polynomial.fromroots(-np.arange(1, 9))
    whole, once, twice = (polynomial(near, [*map(float, rising.deriv(k).coef)]) for k in range(3))
    once, twice = once / whole, twice / whole
    slope += jnp.where(small, log1p(8 / near) - once, 0)
    bend += jnp.where(small, once**2 - twice - 8 * w / near, 0)
    return slope, bend


def saturated_log_mass(family: Any, count: Array, weight: Any = 1.0) -> Array:
    """The log probability of ``count`` = weight · y when the mean is y itself.

    The log probability at any other mean is this minus half the weighted deviance.
    """
    rest = log_factorial_rest
    if isinstance(family, Binomial):
        return rest(jnp.asarray(weight, count.dtype)) - rest(count) - rest(weight - count)
    if isinstance(family, NegativeBinomial):
        size = jnp.asarray(weight * family.size(count), count.dtype)
        return rest(count + size) - rest(size) - rest(count) - log1p(count / size)
    return -rest(count)


class ThetaLikelihood(Problem):
    """The negative binomial likelihood in the coefficients and log theta."""

    likelihood: Likelihood
    limit: Array  # the Poisson fit's objective if that fit is a maximum, else infinity

    def at(self, log_theta: Array) -> Likelihood:
        model = self.likelihood.model.replace(family=NegativeBinomial(jnp.exp(log_theta)))
        return self.likelihood.replace(model=model)

    def profile(self, eta: Array, log_theta: Array) -> Curve:
        """Minus the log-likelihood as a function of log theta, the means held fixed.

        Written out, the derivatives compile and run in a fraction of the time of automatic ones.
        """
        fixed, theta = self.at(log_theta), jnp.exp(log_theta)
        y, mu = fixed.rows.y, fixed.model.link.inverse(fixed.predictor(eta))
        family, weigh = NegativeBinomial(theta), fixed.rows.weigh
        (own_slope, own_bend), (shared_slope, shared_bend) = map(_rest_slopes, (y + theta, theta))
        gap, share = (y - mu) / (mu + theta), y / (y + theta)
        slope = exp_remainder(-family.log_growth(y, mu), 1 + gap)
        slope = total(weigh(theta * (slope + shared_slope - own_slope) - share))
        bend = theta**2 * (shared_bend - own_bend - gap**2 / (y + theta)) + share * (2 - share)
        value = total(fixed.terms(eta).loss - weigh(saturated_log_mass(family, y)))
        return Curve(value, slope, total(weigh(bend)) + slope)

    def local(self, eta: Array, coef: Array, nuisance: Array | None) -> Local:
        assert nuisance is not None
        fixed = self.at(nuisance)
        at, curve = fixed.local(eta, coef, None), self.profile(eta, nuisance)
        mu = fixed.model.link.inverse(fixed.predictor(eta))
        cross = -at.score * mu / (mu + jnp.exp(nuisance))
        return at._replace(
            objective=curve.value,
            nuisance=Nuisance(-curve.slope, curve.bend, cross),
            hopeless=self.poisson_like(eta, nuisance, curve),
        )

    def poisson_like(self, eta: Array, log_theta: Array, profile: Curve) -> Array:
        """Whether theta is on its way to infinity.

        It is once it adds under a millionth to any variance, or under a hundredth while it climbs
        towards a maximum at the Poisson fit.
        """
        fixed = self.likelihood
        mu = fixed.model.link.inverse(fixed.predictor(eta))
        added = jnp.maximum(jnp.max(fixed.rows.mask(mu)), 1) * jnp.exp(-log_theta)
        climbing = (profile.slope < 0) & (profile.value > self.limit)
        return added < jnp.where(climbing, 1e-2, 1e-6)
