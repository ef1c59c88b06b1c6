"""The geometric family: failures before a first success, with variance μ + μ²."""

import jax.numpy as jnp
from jax.scipy.special import betainc, gammaln, xlogy

from manyfit.extend import Family, samplers


class Geometric(Family):
    """A response of known weight w = 1 / dispersion is the mean of w such counts."""

    discrete = True
    fixed_dispersion = True

    def variance(self, mean):
        return mean + mean**2

    def deviance(self, y, mean):
        return 2 * (xlogy(y, y) - y * jnp.log(mean) - (1 + y) * jnp.log((1 + y) / (1 + mean)))

    def log_density(self, y, mean, dispersion):
        w, count = 1 / dispersion, y / dispersion
        ways = gammaln(count + w) - gammaln(w) - gammaln(count + 1)
        return ways + count * jnp.log(mean) - (count + w) * jnp.log1p(mean)

    def cdf(self, y, mean, dispersion):
        return betainc(1 / dispersion, y / dispersion + 1, 1 / (1 + mean))

    def sample(self, key, mean, dispersion):
        w = 1 / dispersion
        return samplers.negative_binomial(key, w * mean, w, len(mean)) / w
