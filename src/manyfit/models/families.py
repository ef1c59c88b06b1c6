"""Response families: a deviance and its derivatives in the linear predictor.

Where a deviance stays finite at the edge of the mean's range (a Poisson zero under the identity
link, say) it is continued beyond the edge. Step halving would jam against such an edge even when
the maximum is inside; continued, the loop passes through, and a solution outside means BOUNDARY.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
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


def interior(low: float, high: float, share: float = 0.5) -> float:
    """A point of the open interval, which rises with ``share`` from 0 to 1."""
    odds = share / (1 - share)
    if math.isfinite(low) and math.isfinite(high):
        return low + share * (high - low)
    if math.isfinite(low):
        return low + odds * max(abs(low), 0.5)
    return high - max(abs(high), 0.5) / odds if math.isfinite(high) else odds / 2


class BaseFamily(Value):
    """What the fitting code asks of a family."""

    if TYPE_CHECKING:  # class attributes in the built-in families, fields in a user's
        name: ClassVar[str]
        mean_range: ClassVar[tuple[float, float]]

    mean_range = (0.0, math.inf)
    fixed_dispersion = False
    reaches_edge = False  # a response can lie where no mean can
    discrete = False
    convex_links = ()  # type: tuple[str, ...]  # under which the likelihood has one maximum

    @property
    def links(self) -> tuple[str, ...]:
        """The built-in links that suit the family, the default first."""
        low, high = self.mean_range
        if low < 0:
            return ("identity", "log", "inverse", "sqrt") if high > 0 else ("identity", "inverse")
        positive = ("log", "identity", "inverse", "sqrt")
        return ("logit", "probit", "cloglog", *positive) if high <= 1 else positive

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
    convex_links = ("identity",)

    def variance(self, mu: Array) -> Array:
        return jnp.ones_like(mu)

    def terms(self, y: Array, cached: Array, link: Link, eta: Array) -> Terms:
        mu = link.mean(eta)
        residual, expected = y - mu.value, mu.slope**2
        return Terms(residual**2 / 2, residual * mu.slope, expected - residual * mu.bend, expected)


class Gamma(BaseFamily):
    name = "gamma"
    convex_links = ("log", "inverse")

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
    convex_links = ("inverse",)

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
    convex_links = ("log", "identity", "sqrt")

    def variance(self, mu: Array) -> Array:
        return mu

    def terms(self, y: Array, cached: Array, link: Link, eta: Array) -> Terms:
        m, mu = link.log_mean(eta), link.inverse(eta)
        loss = jnp.where(y > 0, exp_remainder(m.value - cached, mu, y), mu)
        return _from_log_mean(loss, y - mu, mu, mu, m)


class NegativeBinomial(_Count):
    """Variance μ + μ²/theta. ``theta`` is a number, inf for the Poisson, or "estimate"."""

    theta: Any = "estimate"
    name = "negative_binomial"
    convex_links = ("log",)

    def size(self, like: Array) -> Array:
        """Theta, or in place of infinity a number so large that it gives the Poisson exactly."""
        return jnp.minimum(self.theta, float(jnp.finfo(like.dtype).max) ** 0.45)

    def variance(self, mu: Array) -> Array:
        return mu + mu**2 / self.theta

    def log_growth(self, y: Array, mu: Array) -> Array:
        """log((μ + θ)/(y + θ)), exact whether the ratio is near one or near zero."""
        excess = (mu - y) / (jnp.minimum(y, mu) + self.theta)
        return jnp.where(mu > y, 1, -1) * log1p(jnp.where(mu > y, excess, -excess))

    def terms(self, y: Array, cached: Array, link: Link, eta: Array) -> Terms:
        m, mu, theta = link.log_mean(eta), link.inverse(eta), self.size(y)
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
    convex_links = ("logit", "probit", "cloglog", "log", "identity", "sqrt")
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

    def __post_init__(self) -> None:
        ends = np.asarray(self.mean_range)
        if ends.shape != (2,) or ends.dtype.kind not in "iuf" or not ends[0] < ends[1]:
            raise ValueError(
                f"mean_range must be two numbers, the lower first, not {self.mean_range!r}."
            )
        object.__setattr__(self, "mean_range", (float(ends[0]), float(ends[1])))
        self._check_variance()

    def _check_variance(self) -> None:
        """Steps follow the variance and are judged by the deviance, so the two must agree."""
        inside = np.array([interior(*self.mean_range, share) for share in (0.3, 0.5, 0.6, 0.8)])
        y, mu = np.meshgrid([*self.mean_range, *inside], inside, indexing="ij")

        def ratio(y: Array, mu: Array) -> Array:
            slope = Curve.of(lambda mu: self.deviance(y, mu), mu).slope
            return jnp.where(y == mu, jnp.nan, slope * self.variance(mu) / (2 * (mu - y)))

        with jax.ensure_compile_time_eval(), jax.enable_x64(True):
            ratios = jax.jit(ratio)(y.ravel(), mu.ravel())
        if isinstance(ratios, jax.core.Tracer):  # the functions hold a traced parameter
            return
        found = np.asarray(ratios).reshape(y.shape)
        wrong, defined = np.abs(found - 1) > 1e-4, np.isfinite(found)
        # A deviance may be written for some responses only, such as 0 and 1.
        if (defined.any(axis=1) & ~(wrong & defined).any(axis=1)).sum() < 2 and wrong.any():
            at = np.flatnonzero(wrong & defined)[-1]
            raise ValueError(
                f"The variance of the {self.name} family contradicts its deviance, whose slope in "
                f"mu must be -2 (y - mu) / variance(mu). At y = {y.flat[at]:.3g} and mu = "
                f"{mu.flat[at]:.3g} it is {found.flat[at]:.4g} times that. For a law that is not "
                "an exponential dispersion model, use manyfit.MLE."
            )

    def variance(self, mu: Array) -> Array:
        return self.variance_function(mu) * jnp.ones_like(mu)

    def supports(self, y: Array) -> Array:
        mu = jnp.full_like(y, interior(*self.mean_range))
        return super().supports(y) & jnp.isfinite(self.deviance(y, mu))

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
