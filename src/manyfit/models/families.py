"""Response families: a deviance and its derivatives in the linear predictor.

Where a deviance stays finite at the edge of the mean's range (a Poisson zero under the identity
link, say) it is continued beyond the edge. Step halving would jam against such an edge even when
the maximum is inside; continued, the loop passes through, and a solution outside means BOUNDARY.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.core.numerics import exp, exp_remainder, log, log1p
from manyfit.core.value import Value, static
from manyfit.models.links import Curve, Link


class Terms(NamedTuple):
    """Per observation. Derivatives are in the linear predictor."""

    loss: Array  # half the unit deviance
    score: Array  # minus its derivative
    observed: Array  # its second derivative
    expected: Array  # the classical weight, (dμ/dη)²/V


class BaseFamily(Value):
    """What the fitting code asks of a family."""

    if TYPE_CHECKING:  # class attributes in the built-in families, fields in a user's
        name: ClassVar[str]
        mean_range: ClassVar[tuple[float, float]]

    mean_range = (0.0, math.inf)
    fixed_dispersion = False
    reaches_edge = False  # a response can lie where no mean can
    discrete = False

    @property
    def links(self) -> tuple[str, ...]:
        """The built-in links that suit the family, the default first."""
        low, high = self.mean_range
        if low < 0:
            return ("identity", "log", "inverse", "sqrt")
        positive = ("log", "identity", "inverse", "sqrt")
        return ("logit", "probit", "cloglog", *positive) if high == 1 else positive

    def variance(self, mu: Array) -> Array:
        raise NotImplementedError

    def terms(self, y: Array, cached: Array, link: Link, eta: Array) -> Terms:
        raise NotImplementedError

    def cache(self, y: Array) -> Array:
        """A function of y alone that ``terms`` needs, computed once outside the loop."""
        return log(jnp.where(y > 0, y, 1) if self.reaches_edge else y)

    def supports(self, y: Array) -> Array:
        low, high = self.mean_range
        return (y >= low) & (y <= high) if self.reaches_edge else (y > low) & (y < high)

    def shifted(self, y: Array, weights: Array, typical: Array) -> Array:
        """A mean near y, for a response that the link maps to infinity."""
        return jnp.full_like(y, typical / 10)


def _from_log_mean(loss: Array, score: Array, observed: Any, expected: Any, m: Curve) -> Terms:
    """Carry derivatives in log μ over to the linear predictor."""
    squared = m.slope * m.slope
    if not isinstance(m.bend, float):
        observed = observed * squared - score * m.bend
    return Terms(loss, score * m.slope, observed, jnp.abs(expected * squared) * jnp.ones_like(loss))


class Gaussian(BaseFamily):
    name = "gaussian"
    mean_range = (-math.inf, math.inf)
    reaches_edge = True  # of the log link's means

    def variance(self, mu: Array) -> Array:
        return jnp.ones_like(mu)

    def terms(self, y: Array, cached: Array, link: Link, eta: Array) -> Terms:
        mu = link.mean(eta)
        residual, expected = y - mu.value, mu.slope**2
        return Terms(residual**2 / 2, residual * mu.slope, expected - residual * mu.bend, expected)


class Gamma(BaseFamily):
    name = "gamma"

    def variance(self, mu: Array) -> Array:
        return mu**2

    def terms(self, y: Array, cached: Array, link: Link, eta: Array) -> Terms:
        m = link.log_mean(eta)
        t = cached - m.value
        ratio = exp(t) if link.name == "log" else y / link.inverse(eta)
        return _from_log_mean(exp_remainder(t, ratio), ratio - 1, ratio, 1.0, m)


class Exponential(Gamma):
    name = "exponential"
    fixed_dispersion = True


class InverseGaussian(BaseFamily):
    name = "inverse_gaussian"

    def variance(self, mu: Array) -> Array:
        return mu**3

    def terms(self, y: Array, cached: Array, link: Link, eta: Array) -> Terms:
        rate = 1 / link.inverse(eta)
        excess = y * rate - 1
        loss = excess**2 / (2 * y)
        if link.name in ("identity", "sqrt"):
            loss = jnp.where(eta > 0, loss, jnp.inf)  # a long step could leap the pole at zero
        return _from_log_mean(
            loss, excess * rate, (2 * excess + 1) * rate, rate, link.log_mean(eta)
        )


class _Count(BaseFamily):
    reaches_edge = True
    discrete = True
    fixed_dispersion = True

    def shifted(self, y: Array, weights: Array, typical: Array) -> Array:
        return y + 0.1


class Poisson(_Count):
    name = "poisson"

    def variance(self, mu: Array) -> Array:
        return mu

    def terms(self, y: Array, cached: Array, link: Link, eta: Array) -> Terms:
        m, mu = link.log_mean(eta), link.inverse(eta)
        loss = jnp.where(y > 0, exp_remainder(m.value - cached, mu, y), mu)
        return _from_log_mean(loss, y - mu, mu, mu, m)


class NegativeBinomial(_Count):
    """Variance μ + μ²/theta. ``theta`` is a number, or "estimate"."""

    theta: Any = "estimate"
    name = "negative_binomial"

    def variance(self, mu: Array) -> Array:
        return mu + mu**2 / self.theta

    def log_growth(self, y: Array, mu: Array) -> Array:
        """log((μ + θ)/(y + θ)), exact whether the ratio is near one or near zero."""
        excess = (mu - y) / (jnp.minimum(y, mu) + self.theta)
        return jnp.where(mu > y, 1, -1) * log1p(jnp.where(mu > y, excess, -excess))

    def terms(self, y: Array, cached: Array, link: Link, eta: Array) -> Terms:
        m, mu, theta = link.log_mean(eta), link.inverse(eta), self.theta
        share = theta / (theta + mu)
        # With t = log((μ + θ)/(y + θ)) the deviance is a sum of two positive remainders, so
        # nothing cancels however large y or theta is.
        growth = (mu + theta) / (y + theta)
        t = self.log_growth(y, mu)
        own = jnp.where(y > 0, exp_remainder(m.value - cached - t, mu / growth, y), mu / growth)
        loss = own + exp_remainder(-t, theta / growth, theta)
        return _from_log_mean(loss, (y - mu) * share, mu * share / growth, mu * share, m)


class Binomial(_Count):
    """y is a proportion, and the weights are the numbers of trials."""

    name = "binomial"
    mean_range = (0.0, 1.0)

    def variance(self, mu: Array) -> Array:
        return mu * (1 - mu)

    def cache(self, y: Array) -> Array:
        return sum(share * log(jnp.where(share > 0, share, 1)) for share in (y, 1 - y))  # type: ignore[return-value]

    def shifted(self, y: Array, weights: Array, typical: Array) -> Array:
        return (weights * y + 0.5) / (weights + 1)

    def terms(self, y: Array, cached: Array, link: Link, eta: Array) -> Terms:
        hit, miss = link.log_mean(eta), link.log_complement(eta)

        def mixed(a: Array, b: Array) -> Array:
            if link.domain(0.0, 1.0) == (-math.inf, math.inf):
                return y * a + (1 - y) * b
            return jnp.where(y > 0, y * a, 0) + jnp.where(y < 1, (1 - y) * b, 0)

        value, slope, bend = map(mixed, hit, miss)
        return Terms(cached - value, slope, -bend, jnp.abs(hit.slope * miss.slope))


class Family(BaseFamily):
    """Your own family, from its variance function and unit deviance (elementwise, in JAX).

    ``mean_range`` is the open interval of valid means. A response is valid wherever its deviance
    is finite. The dispersion is estimated unless ``fixed_dispersion`` sets it to 1.
    """

    name: str  # type: ignore[misc]
    variance_function: Callable[[Array], Array]
    deviance: Callable[[Array, Array], Array]
    mean_range: tuple[float, float] = static(default=(0.0, math.inf))  # type: ignore[misc]
    fixed_dispersion: bool = False
    reaches_edge = True

    def variance(self, mu: Array) -> Array:
        return self.variance_function(mu) * jnp.ones_like(mu)

    def supports(self, y: Array) -> Array:
        return super().supports(y) & jnp.isfinite(self.deviance(y, jnp.full_like(y, 0.5)))

    def shifted(self, y: Array, weights: Array, typical: Array) -> Array:
        return y + (typical - y) / 10

    def terms(self, y: Array, cached: Array, link: Link, eta: Array) -> Terms:
        mu = link.mean(eta)
        variance = Curve.of(self.variance, mu.value)
        gain = mu.slope / variance.value
        residual = y - mu.value
        bend = (mu.bend - gain * variance.slope * mu.slope) / variance.value
        low, high = self.mean_range
        valid = (mu.value > low) & (mu.value < high)
        loss = jnp.where(valid, self.deviance(y, mu.value) / 2, jnp.inf)
        return Terms(loss, residual * gain, gain * mu.slope - residual * bend, gain * mu.slope)


FAMILIES: dict[str, BaseFamily] = {
    family.name: family
    for family in (
        Gaussian(),
        Gamma(),
        Exponential(),
        InverseGaussian(),
        Poisson(),
        Binomial(),
        NegativeBinomial(),
    )
}
