"""Check that a user's variance function and deviance describe the same family."""

import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.numerics.elementary import Curve

if TYPE_CHECKING:
    from manyfit.families.base import Family

_TOLERANCE = 1e-4  # a constant rounded to five digits is no contradiction
_passed: set[Any] = set()  # checking compiles a program, and a family is looked up many times


def interior(low: float, high: float, share: float = 0.5) -> float:
    """A point of the open interval, which rises with ``share`` from 0 to 1."""
    odds = share / (1 - share)
    if math.isfinite(low) and math.isfinite(high):
        return low + share * (high - low)
    if math.isfinite(low):
        return low + odds * max(abs(low), 0.5)
    return high - max(abs(high), 0.5) / odds if math.isfinite(high) else odds / 2


def has_balanced_variance(family: "Family") -> bool:
    """Whether it is the Gaussian's, gamma's or inverse Gaussian's, in any units and origin.

    A variance c (μ - m)^k satisfies k V V″ = (k - 1) V′².
    """
    means = np.array([interior(*family.mean_range, share) for share in (0.01, 0.3, 0.6, 0.99)])
    with jax.ensure_compile_time_eval(), jax.enable_x64(True):
        curve = Curve.of(family.variance, jnp.asarray(means))
    if isinstance(curve.value, jax.core.Tracer):  # it holds a traced parameter
        return False
    value, slope, curvature = map(np.asarray, curve)
    return any(np.allclose(k * value * curvature, (k - 1) * slope**2, atol=0) for k in (0, 2, 3))


def check_variance(family: "Family") -> None:
    leaves, structure = jax.tree.flatten(family)
    if structure in _passed or any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        return
    inside = np.array([interior(*family.mean_range, share) for share in (0.3, 0.5, 0.6, 0.8)])
    y, mu = np.meshgrid([*family.mean_range, *inside], inside, indexing="ij")

    def ratio(y: Array, mu: Array) -> Array:
        slope = Curve.of(lambda mu: family.deviance(y, mu), mu).slope
        return jnp.where(y == mu, jnp.nan, slope * family.variance(mu) / (2 * (mu - y)))

    with jax.ensure_compile_time_eval(), jax.enable_x64(True):
        ratios = jax.jit(ratio)(y.ravel(), mu.ravel())
    if isinstance(ratios, jax.core.Tracer):  # the functions hold a traced parameter
        return
    found = np.asarray(ratios).reshape(y.shape)
    defined = np.isfinite(found)
    wrong = defined & (np.abs(found - 1) > _TOLERANCE)
    # A deviance may be written for some responses only, such as 0 and 1.
    if wrong.any() and (defined.any(axis=1) & ~wrong.any(axis=1)).sum() < 2:
        at = np.flatnonzero(wrong)[-1]
        raise ValueError(
            f"The variance of the {family.name} family contradicts its deviance, whose slope in "
            f"mu must be -2 (y - mu) / variance(mu). At y = {y.flat[at]:.3g} and mu = "
            f"{mu.flat[at]:.3g} it is {found.flat[at]:.4g} times that. For a law that is not an "
            "exponential dispersion model, use manyfit.MLE."
        )
    _passed.add(structure)
