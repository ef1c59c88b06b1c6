"""The binomial law."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from manyfit.families.base import Terms
from manyfit.families.counts import CountFamily
from manyfit.families.links import Link
from manyfit.numerics import samplers
from manyfit.numerics.distributions import beta_cdf
from manyfit.numerics.samplers import subkey
from manyfit.numerics.stirling import log_factorial_rest


class Binomial(CountFamily):
    """y is a proportion, and the weights are the numbers of trials."""

    mean_range = (0.0, 1.0)
    proportion = True
    convex_links = ("logit", "probit", "cloglog", "log", "identity", "sqrt")

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def cache(self, y: Array) -> Array:
        return y * super().cache(y) + (1 - y) * super().cache(1 - y)

    def shifted(self, y: Array, weights: Array, typical: Array) -> Array:
        return (weights * y + 0.5) / (weights + 1)

    def terms(self, y: Array, cached: Array, link: Link, eta: Array) -> Terms:
        hit, miss = link.log_mean(eta), link.log_complement(eta)

        def mixed(a: Array, b: Array) -> Array:
            if link.domain(0.0, 1.0) == (-math.inf, math.inf):
                return y * a + (1 - y) * b
            return jnp.where(y > 0, y * a, 0) + jnp.where(y < 1, (1 - y) * b, 0)

        value, slope, curvature = map(mixed, hit, miss)
        return Terms(cached - value, slope, -curvature, jnp.abs(hit.slope * miss.slope))

    def weight_for(self, dispersion: Any) -> Any:
        """The trials, of which taking the reciprocal twice may have left a fraction."""
        trials = 1 / dispersion
        whole = jnp.round(trials)
        return jnp.where(jnp.abs(trials - whole) < 1e-6 * trials, whole, trials)

    def saturated_log_mass(self, count: Array, weight: Any = 1.0) -> Array:
        trials, rest = jnp.asarray(weight, count.dtype), log_factorial_rest
        return rest(trials) - rest(count) - rest(trials - count)

    def cdf(self, y: Array, mean: Array, dispersion: Any) -> Array:
        if isinstance(dispersion, float) and dispersion == 1:
            return jnp.where(y == 1, 1, jnp.where(y == 0, 1 - mean, jnp.nan))  # far quicker
        return super().cdf(y, mean, dispersion)

    def count_cdf(self, count: Array, mean: Array, weight: Any) -> Array:
        misses = weight - count
        return jnp.where(misses > 0, beta_cdf(jnp.maximum(misses, 1), count + 1, 1 - mean), 1)

    def draw(self, key: Array, mean: Array, dispersion: Any, weights: Array | None) -> Array:
        if weights is not None:
            return super().draw(key, mean, dispersion, weights)
        hits = samplers.uniform(key, len(mean)) < mean
        return jnp.where((mean >= 0) & (mean <= 1), hits, jnp.nan)

    def sample_counts(self, key: Array, mean: Array, weight: Any) -> Array:
        return samplers.binomial(key, weight, mean, len(mean))

    def mixed_mean(self, key: Array, mean: Array, dispersion: Any, trials: Array | None) -> Array:
        """From a beta law."""
        assert trials is not None
        n, excess = len(mean), dispersion - 1
        size = jnp.maximum((trials - 1) / excess - 1, 1e-3)
        # Small shapes underflow, so the gamma draws are compared on the log scale.
        hit, miss = (
            jnp.log(samplers.gamma(subkey(key, 2 * i), size * share + 1, n))
            + jnp.log(samplers.uniform(subkey(key, 2 * i + 1), n)) / (size * share)
            for i, share in enumerate([mean, 1 - mean])
        )
        return jnp.where(excess == 0, mean, 1 / (1 + jnp.exp(miss - hit)))
