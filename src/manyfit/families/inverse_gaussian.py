"""The inverse Gaussian law."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from manyfit.families.base import Family, Terms
from manyfit.families.links import Link
from manyfit.numerics import samplers
from manyfit.numerics.elementary import exp, log


class InverseGaussian(Family):
    reaches_edge = False
    balanced = True
    variance_power = 3
    convex_links = ("inverse",)

    def variance(self, mean: Array) -> Array:
        return mean**3

    def terms(self, y: Array, cached: Array, link: Link, eta: Array) -> Terms:
        rate = 1 / link.inverse(eta)
        excess = y * rate - 1
        loss = excess**2 / (2 * y)
        if link.name in ("identity", "sqrt"):
            loss = jnp.where(eta > 0, loss, jnp.inf)  # a long step could leap the pole at zero
        observed = (2 * excess + 1) * rate
        return Terms.from_log_mean(loss, excess * rate, observed, rate, link.log_mean(eta))

    def log_density(self, y: Array, mean: Array, dispersion: Any) -> Array:
        spread = log(2 * math.pi * dispersion * y) + 2 * log(y)
        return -(spread + self.deviance(y, mean) / dispersion) / 2

    def cdf(self, y: Array, mean: Array, dispersion: Any) -> Array:
        root = 1 / jnp.sqrt(dispersion * y)
        mirrored = 2 / (dispersion * mean) + special.log_ndtr(-root * (y / mean + 1))
        return special.ndtr(root * (y / mean - 1)) + exp(mirrored)

    def sample(self, key: Array, mean: Array, dispersion: Any) -> Array:
        return samplers.inverse_gaussian(key, mean, dispersion, len(mean))

    def mirror(self, y: Array, mean: Array) -> Array:
        return mean * (mean / y)
