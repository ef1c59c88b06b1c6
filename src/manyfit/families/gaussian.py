"""The normal law."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from manyfit.families.base import Family, Terms
from manyfit.families.links import Link
from manyfit.numerics import samplers
from manyfit.numerics.elementary import log
from manyfit.numerics.sums import total


class Gaussian(Family):
    mean_range = (-math.inf, math.inf)
    balanced = True
    variance_power = 0
    convex_links = ("identity",)

    def variance(self, mean: Array) -> Array:
        return jnp.ones_like(mean)

    def terms(self, y: Array, cached: Array, link: Link, eta: Array) -> Terms:
        mu = link.mean(eta)
        residual, expected = y - mu.value, mu.slope**2
        observed = expected - residual * mu.curvature
        return Terms(residual**2 / 2, residual * mu.slope, observed, expected)

    def shifted(self, y: Array, weights: Array, typical: Array) -> Array:
        return jnp.full_like(y, total(weights * jnp.abs(y)) / total(weights) / 10)

    def log_density(self, y: Array, mean: Array, dispersion: Any) -> Array:
        return -(log(2 * math.pi * dispersion + 0 * y) + (y - mean) ** 2 / dispersion) / 2

    def cdf(self, y: Array, mean: Array, dispersion: Any) -> Array:
        return special.ndtr((y - mean) / jnp.sqrt(dispersion))

    def sample(self, key: Array, mean: Array, dispersion: Any) -> Array:
        return mean + jnp.sqrt(dispersion) * samplers.normal(key, len(mean))

    def mirror(self, y: Array, mean: Array) -> Array:
        return 2 * mean - y
