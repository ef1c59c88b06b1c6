"""The negative binomial law."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from manyfit.core.checks import check_number
from manyfit.families.base import Terms
from manyfit.families.counts import CountFamily
from manyfit.families.links import Link
from manyfit.families.poisson import Poisson
from manyfit.numerics import samplers, tolerances
from manyfit.numerics.distributions import beta_cdf
from manyfit.numerics.elementary import exp_remainder, log1p
from manyfit.numerics.stirling import log_factorial_rest


class NegativeBinomial(CountFamily):
    """Variance μ + μ²/theta. ``theta`` is a number, inf for the Poisson, or "estimate"."""

    theta: Any = "estimate"
    convex_links = ("log",)
    support_nodes = 128  # its tail is long

    def check(self) -> None:
        check_number("theta", self.theta, words=["estimate"], infinite=True)

    @property
    def unknown(self) -> tuple[str, ...]:
        return ("theta",) if isinstance(self.theta, str) else ()

    @property
    def overdispersion(self) -> Any:
        return 0.0 if self.unknown else 1 / self.theta

    def size(self, like: Array) -> Array:
        """Theta, or in place of infinity a number so large that it gives the Poisson exactly."""
        return jnp.minimum(self.theta, float(jnp.finfo(like.dtype).max) ** 0.45)

    def variance(self, mean: Array) -> Array:
        return mean + mean**2 / self.theta

    def log_growth(self, y: Array, mu: Array) -> Array:
        """log((μ + θ)/(y + θ)), exact whether the ratio is near one or near zero."""
        excess = (mu - y) / (jnp.minimum(y, mu) + self.theta)
        return jnp.where(mu > y, 1, -1) * log1p(jnp.where(mu > y, excess, -excess))

    def terms(self, y: Array, cached: Array, link: Link, eta: Array) -> Terms:
        m, mu, theta = link.log_mean(eta), link.inverse(eta), self.size(y)
        reciprocal = 1 / (theta + mu)
        share, ratio = theta * reciprocal, (y + theta) * reciprocal
        # With t = log((μ + θ)/(y + θ)) the deviance is a sum of two positive remainders, so
        # nothing cancels however large y or theta is.
        t = self.log_growth(y, mu)
        own = jnp.where(y > 0, exp_remainder(m.value - cached - t, mu * ratio, y), mu * ratio)
        loss = own + exp_remainder(-t, theta * ratio, theta)
        return Terms.from_log_mean(loss, (y - mu) * share, mu * share * ratio, mu * share, m)

    def saturated_log_mass(self, count: Array, weight: Any = 1.0) -> Array:
        size, rest = jnp.asarray(weight * self.size(count), count.dtype), log_factorial_rest
        return rest(count + size) - rest(size) - rest(count) - log1p(count / size)

    def count_cdf(self, count: Array, mean: Array, weight: Any) -> Array:
        # Beyond this theta the beta's argument rounds to 1, and the Poisson is the more exact.
        limit = self.theta > jnp.maximum(mean, 1) / tolerances.DISTINCT(mean)
        theta = jnp.where(limit, 1, self.theta)
        exact = beta_cdf(weight * theta, count + 1, theta / (theta + mean))
        return jnp.where(limit, Poisson().count_cdf(count, mean, weight), exact)

    def sample_counts(self, key: Array, mean: Array, weight: Any) -> Array:
        return samplers.negative_binomial(key, weight * mean, weight * self.size(mean), len(mean))
