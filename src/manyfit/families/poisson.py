"""The Poisson law."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from manyfit.families.base import Terms
from manyfit.families.counts import CountFamily
from manyfit.families.links import Link
from manyfit.numerics import samplers
from manyfit.numerics.distributions import gamma_cdf
from manyfit.numerics.elementary import exp_remainder
from manyfit.numerics.stirling import log_factorial_rest


class Poisson(CountFamily):
    variance_power = 1
    convex_links = ("log", "identity", "sqrt")

    @property
    def overdispersion(self) -> float:
        return 0.0

    def variance(self, mean: Array) -> Array:
        return mean

    def terms(self, y: Array, cached: Array, link: Link, eta: Array) -> Terms:
        m, mu = link.log_mean(eta), link.inverse(eta)
        loss = jnp.where(y > 0, exp_remainder(m.value - cached, mu, y), mu)
        return Terms.from_log_mean(loss, y - mu, mu, mu, m)

    def saturated_log_mass(self, count: Array, weight: Any = 1.0) -> Array:
        return -log_factorial_rest(count)

    def count_cdf(self, count: Array, mean: Array, weight: Any) -> Array:
        return 1 - gamma_cdf(count + 1, weight * mean)

    def sample_counts(self, key: Array, mean: Array, weight: Any) -> Array:
        return samplers.poisson(key, weight * mean, len(mean))

    def mixed_mean(self, key: Array, mean: Array, dispersion: Any, trials: Array | None) -> Array:
        excess = dispersion - 1
        return jnp.where(excess == 0, mean, excess * samplers.gamma(key, mean / excess, len(mean)))
