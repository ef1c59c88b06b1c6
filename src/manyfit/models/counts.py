"""What count families need beyond the deviance: their probabilities, and sums over them."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from manyfit.core.loop import Local, Nuisance, Problem
from manyfit.core.numerics import exp, log, log1p, polynomial, total
from manyfit.models.families import Binomial, NegativeBinomial, Terms
from manyfit.models.glm import Likelihood, Model
from manyfit.models.links import Curve

_NODES = 64
_REACH = 6.5  # standard deviations of the support that a sum covers


@jax.jit
def log_factorial_rest(x: Array) -> Array:
    """log x! - (x log x - x), which stays small where its two parts would cancel."""
    small = x < 8
    z = jnp.where(small, x + 8, x)
    series = polynomial(1 / z**2, [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360])
    near = jnp.where(small, x, 1)
    rising = math.prod((near + k for k in range(2, 9)), start=near + 1)
    shift = z * log(z) - 8 - log(rising) - near * log(jnp.where(near > 0, near, 1))
    return (math.log(2 * math.pi) + log(z)) / 2 + series / z + jnp.where(small, shift, 0)


def saturated_log_mass(family: Any, count: Array, weight: Any = 1.0) -> Array:
    """The log probability of ``count`` = weight · y when the mean is y itself.

    The log probability at any other mean is this minus half the weighted deviance.
    """
    rest = log_factorial_rest
    if isinstance(family, Binomial):
        return rest(jnp.asarray(weight, count.dtype)) - rest(count) - rest(weight - count)
    if isinstance(family, NegativeBinomial):
        size = jnp.asarray(weight * family.theta, count.dtype)
        return rest(count + size) - rest(size) - rest(count) - log1p(count / size)
    return -rest(count)


class ThetaLikelihood(Problem):
    """The negative binomial likelihood in the coefficients and log theta."""

    likelihood: Likelihood

    def at(self, log_theta: Array) -> Likelihood:
        model = self.likelihood.model.replace(family=NegativeBinomial(jnp.exp(log_theta)))
        return self.likelihood.replace(model=model)

    def profile(self, eta: Array, log_theta: Array) -> Curve:
        """Minus the log-likelihood as a function of log theta, the means held fixed."""

        def loss(log_theta: Array) -> Array:
            fixed = self.at(log_theta)
            saturated = fixed.rows.weigh(saturated_log_mass(fixed.model.family, fixed.rows.y))
            return total(fixed.terms(eta).loss - saturated)

        return Curve.of(loss, log_theta)

    def local(self, eta: Array, coef: Array, nuisance: Array | None) -> Local:
        assert nuisance is not None
        fixed = self.at(nuisance)
        at, curve = fixed.local(eta, coef, None), self.profile(eta, nuisance)
        mu = fixed.model.link.inverse(fixed.predictor(eta))
        cross = -at.score * mu / (mu + jnp.exp(nuisance))
        return at._replace(
            objective=curve.value,
            nuisance=Nuisance(-curve.slope, curve.bend, cross),
            hopeless=self.poisson_like(eta, nuisance),
        )

    def poisson_like(self, eta: Array, log_theta: Array) -> Array:
        """Whether theta is so large that it adds under a millionth to any variance."""
        fixed = self.likelihood
        mu = fixed.model.link.inverse(fixed.predictor(eta))
        return jnp.exp(log_theta) > 1e6 * jnp.maximum(jnp.max(fixed.rows.mask(mu)), 1)


def _support(model: Model, mu: Array, weight: Array) -> tuple[Array, Array]:
    """Responses ``(nodes, n)`` that stand for each row's whole support, and their log masses.

    While the support that matters fits into the nodes, they are its points and the sum is exact.
    Beyond that the terms are smooth in the count, so the trapezium rule on any smooth grid gives
    the same sum: an even grid far from zero, else one that starts 0, 1, 2 and then widens.
    """
    family = model.family
    binomial = isinstance(family, Binomial)
    mean = weight * (jnp.minimum(mu, 1 - mu) if binomial else mu) + 1e-30
    variance = weight * family.variance(mu)
    spread = _REACH * jnp.sqrt(variance)
    low = mean * jnp.maximum(1 - spread / (3 * mean), 0) ** 3
    high = mean + spread + 17 * variance / mean
    high = jnp.minimum(high, weight) if binomial else high

    j, last = jnp.arange(_NODES, dtype=mu.dtype)[:, None], _NODES - 1
    excess = jnp.maximum(high - last, 0)[None]
    growth = log1p(excess * 1e7) / last
    extra = excess * exp(growth * (j - last))
    far = (low > jnp.maximum(high / 150, 8))[None] & (excess > 0)
    stride = ((high - low) / last)[None]
    count = jnp.where(far, low[None] + stride * j, jnp.where(j > 0, j + extra, 0))
    log_width = jnp.where(far, 0, log1p(growth * extra))

    weight = weight[None]
    if binomial:
        log_width = jnp.where(count > weight, -jnp.inf, log_width)
        count = jnp.minimum(count, weight)
    y = count / weight
    y = jnp.where(mu[None] > 0.5, 1 - y, y) if binomial else y
    return y, log_width + saturated_log_mass(family, count, weight)


class CountEquations(Problem):
    """Bayes-weighted scores with their expectation taken off, which keeps the fit consistent."""

    likelihood: Likelihood
    rate: Array  # 1/ν
    scale: Array

    def weights(self, loss: Array) -> Array:
        return (1 + self.rate) / (1 + loss * (2 * self.rate / self.scale))

    def _weighted(self, terms: Terms) -> tuple[Array, Array]:
        """u · score, and minus its derivative in the linear predictor."""
        u = self.weights(terms.loss)
        psi = u * terms.score
        return psi, u * terms.observed - psi**2 * (2 * self.rate / ((1 + self.rate) * self.scale))

    def _centre(self, predictor: Array, weight: Array | None) -> tuple[Array, Array]:
        """E[u · score], and minus its derivative."""
        model = self.likelihood.model
        if isinstance(model.family, Binomial) and weight is None:
            y, log_mass = (
                jnp.arange(2, dtype=predictor.dtype)[:, None],
                jnp.zeros_like(predictor)[None],
            )
        else:
            mu = lax.stop_gradient(model.link.inverse(predictor))
            y, log_mass = _support(model, mu, jnp.ones_like(mu) if weight is None else weight)
        terms = model.family.terms(y, model.family.cache(y), model.link, predictor[None])
        if weight is not None:
            terms = Terms(*(weight[None] * term for term in terms))
        mass = exp(log_mass - terms.loss)
        psi, slope = self._weighted(terms)
        # The probabilities move with the predictor too, at the rate of the score.
        parts = (mass, mass * psi, mass * (slope - psi * terms.score))
        whole, centre, slope = (jnp.sum(part, axis=0) for part in parts)
        return centre / whole, slope / whole

    def local(self, eta: Array, coef: Array, nuisance: Array | None) -> Local:
        likelihood, rows = self.likelihood, self.likelihood.rows
        terms = likelihood.terms(eta)
        psi, slope = self._weighted(terms)
        weight = None if rows.weights is None else rows.mask(rows.weights, 1)
        centre, centre_slope = map(rows.mask, self._centre(likelihood.predictor(eta), weight))
        fallback = self.weights(terms.loss) * terms.expected
        unit = likelihood.least_unit
        return Local(None, psi - centre, slope - centre_slope, fallback, unit, likelihood.size)
