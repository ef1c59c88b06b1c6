"""Bayes weights for counts, whose weighted scores must be centred to keep a fit consistent."""

import jax.numpy as jnp
from jax import Array, lax

from manyfit.core.loop import Local, Problem
from manyfit.core.numerics import dot, exp, log, log1p
from manyfit.core.value import Value
from manyfit.models.counts import saturated_log_mass
from manyfit.models.families import Binomial, NegativeBinomial, Poisson, Terms
from manyfit.models.glm import Likelihood, Model
from manyfit.models.links import LINKS

_REACH = 6.5  # standard deviations of the support that a sum covers
# A table's grid of log means. Beyond its ends the centre is constant to seven digits.
_FIRST, _SPACING, _KNOTS = -22.0, 0.075, 512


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

    last = 127 if isinstance(family, NegativeBinomial) else 63  # its tail is the longer
    j = jnp.arange(last + 1, dtype=mu.dtype)[:, None]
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


class _Weighting(Value):
    rate: Array  # 1/ν
    scale: Array

    def weights(self, loss: Array) -> Array:
        return (1 + self.rate) / (1 + loss * (2 * self.rate / self.scale))

    def score(self, terms: Terms) -> tuple[Array, Array]:
        """u · score, and minus its derivative in the linear predictor."""
        u = self.weights(terms.loss)
        psi = u * terms.score
        return psi, u * terms.observed - psi**2 * (2 * self.rate / ((1 + self.rate) * self.scale))

    def centre(self, model: Model, predictor: Array, weight: Array | None) -> tuple[Array, Array]:
        """The expectation of u · score, and minus the derivative of that."""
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
        psi, slope = self.score(terms)
        # The probabilities move with the predictor too, at the rate of the score.
        parts = (mass, mass * psi, mass * (slope - psi * terms.score))
        whole, centre, slope = (dot(jnp.ones(len(y), y.dtype), part) for part in parts)
        return centre / whole, slope / whole


def _is_tabulated(model: Model, weighted: bool) -> bool:
    """Whether one number, the expected count, fixes each row's distribution."""
    family = model.family
    return isinstance(family, Poisson) or (isinstance(family, NegativeBinomial) and not weighted)


class CountEquations(Problem):
    """Bayes-weighted scores, each less its expectation."""

    likelihood: Likelihood
    weighting: _Weighting
    table: Array | None  # per interval of the log mean, the coefficients of the centre's cubic

    @staticmethod
    def of(likelihood: Likelihood, rate: Array, scale: Array) -> "CountEquations":
        weighting, model = _Weighting(rate, scale), likelihood.model
        if not _is_tabulated(model, likelihood.rows.weights is not None):
            return CountEquations(likelihood, weighting, None)
        grid = _FIRST + _SPACING * jnp.arange(_KNOTS, dtype=rate.dtype)
        value, fall = weighting.centre(model.replace(link=LINKS["log"]), grid, None)
        rise, left, right = jnp.diff(value), -_SPACING * fall[:-1], -_SPACING * fall[1:]
        cubic = [value[:-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise]
        return CountEquations(likelihood, weighting, jnp.stack(cubic, axis=1))

    def _centre(self, predictor: Array) -> tuple[Array, Array]:
        model, rows = self.likelihood.model, self.likelihood.rows
        weight = None if rows.weights is None else rows.mask(rows.weights, 1)
        if self.table is None:
            return self.weighting.centre(model, predictor, weight)
        m = model.link.log_mean(predictor)
        log_count = m.value if weight is None else m.value + log(weight)
        place = jnp.clip((log_count - _FIRST) / _SPACING, 0, _KNOTS - 1.001)
        a, b, c, d = self.table[place.astype(jnp.int32)].T
        t = place - jnp.floor(place)
        value, rise = a + t * (b + t * (c + t * d)), (b + t * (2 * c + 3 * t * d)) / _SPACING
        return value * m.slope, -rise * m.slope**2 - value * m.bend

    def local(self, eta: Array, coef: Array, nuisance: Array | None) -> Local:
        likelihood = self.likelihood
        terms = likelihood.terms(eta)
        psi, slope = self.weighting.score(terms)
        centre, centre_slope = map(likelihood.rows.mask, self._centre(likelihood.predictor(eta)))
        fallback = self.weighting.weights(terms.loss) * terms.expected
        unit = likelihood.least_unit
        return Local(None, psi - centre, slope - centre_slope, fallback, unit, likelihood.size)
