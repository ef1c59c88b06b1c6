"""The gamma law, whose dispersion is one over its shape, and the exponential."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.families.base import Family, Terms
from manyfit.families.links import Link
from manyfit.numerics import samplers
from manyfit.numerics.distributions import gamma_cdf
from manyfit.numerics.elementary import Curve, exp, exp_remainder, log, log1p
from manyfit.numerics.roots import find_root
from manyfit.numerics.stirling import log_factorial_rest
from manyfit.numerics.sums import total


class Shape(NamedTuple):
    estimate: Array
    se: Array


class Gamma(Family):
    reaches_edge = False
    balanced = True
    variance_power = 2
    convex_links = ("log", "inverse")

    def variance(self, mean: Array) -> Array:
        return mean**2

    def cache(self, y: Array) -> Array:
        return log(y)

    def terms(self, y: Array, cached: Array, link: Link, eta: Array) -> Terms:
        m = link.log_mean(eta)
        t = cached - m.value
        ratio = exp(t) if link.name == "log" else y / link.inverse(eta)
        return Terms.from_log_mean(exp_remainder(t, ratio), ratio - 1, ratio, 1.0, m)

    def log_density(self, y: Array, mean: Array, dispersion: Any) -> Array:
        shape = jnp.asarray(1 / dispersion, y.dtype)
        return _constant(shape) - log(y) - shape * self.deviance(y, mean) / 2

    def cdf(self, y: Array, mean: Array, dispersion: Any) -> Array:
        shape = jnp.broadcast_to(1 / dispersion, y.shape)
        return gamma_cdf(shape, shape * y / mean)

    def sample(self, key: Array, mean: Array, dispersion: Any) -> Array:
        draws = samplers.gamma(key, 1 / dispersion, len(mean))
        return jnp.where(mean > 0, mean, jnp.nan) * dispersion * draws

    def dispersion_for(
        self, y: Array, mean_loss: Array, weights: Array | None, pearson: Array
    ) -> Array:
        return 1 / shape_for(mean_loss, weights).estimate

    def mirror(self, y: Array, mean: Array) -> Array:
        t = log(y / mean)
        loss, side = exp_remainder(t, y / mean), jnp.where(t > 0, -1, 1)

        def excess(s: Array) -> tuple[Array, Array]:
            return side * (exp_remainder(s, exp(s)) - loss), side * jnp.expm1(s)

        # Both starts lie beyond the root, from where Newton's method on a convex curve is monotone.
        root = jnp.sqrt(2 * loss)
        return mean * exp(find_root(excess, jnp.where(t > 0, -root - loss, log1p(root + loss))))


class Exponential(Gamma):
    fixed_dispersion = True


def _constant(shape: Array) -> Array:
    """a log a - a - lgamma(a), without the cancellation."""
    return log(shape) - log_factorial_rest(shape)


def shape_for(mean_loss: Array, weights: Array | None) -> Shape:
    """The shape at which half the weighted deviance averages ``mean_loss``.

    The standard error is that of one row. Rows of weight zero do not count.
    """

    def constant(shape: Array) -> Array:
        if weights is None:
            return _constant(shape)
        used = (weights > 0).astype(shape.dtype)
        return total(used * _constant(jnp.where(weights > 0, weights, 1) * shape)) / total(used)

    def excess(dispersion: Array) -> tuple[Array, Array]:
        """It is nearly linear: its slope runs from 1/2 to 1."""
        at = Curve.of(constant, 1 / dispersion)
        return at.slope - mean_loss, -at.curvature / dispersion**2

    shape = 1 / find_root(excess, 2 * mean_loss)
    se = 1 / jnp.sqrt(-Curve.of(constant, shape).curvature)
    return Shape(jnp.where(mean_loss == 0, jnp.inf, shape), se)
