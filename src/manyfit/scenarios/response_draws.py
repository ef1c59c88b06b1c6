"""Responses drawn from a family at given means."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from manyfit.models.families import (
    BaseFamily,
    Binomial,
    Gamma,
    Gaussian,
    InverseGaussian,
    NegativeBinomial,
    Poisson,
)
from manyfit.scenarios import samplers


def draw_response(
    key: Array, family: BaseFamily, mean: Array, dispersion: Any = 1.0, weights: Array | None = None
) -> Array:
    """One response per mean, with variance ``dispersion * V(mean) / weight``.

    Count families ignore ``dispersion``, and give a count divided by its weight: for the binomial,
    a proportion of ``weights`` trials. A row of weight zero is drawn as if its weight were 1. A
    negative binomial's theta must be a number. An invalid mean gives NaN.
    """
    n = len(mean)
    weight = 1.0 if weights is None else jnp.where(weights > 0, weights, 1)
    spread = dispersion / weight
    if isinstance(family, Gaussian):
        return mean + jnp.sqrt(spread) * samplers.normal(key, n)
    if isinstance(family, Gamma):
        return jnp.where(mean > 0, mean, jnp.nan) * spread * samplers.gamma(key, 1 / spread, n)
    if isinstance(family, InverseGaussian):
        return samplers.inverse_gaussian(key, mean, spread, n)
    if isinstance(family, Poisson):
        return samplers.poisson(key, weight * mean, n) / weight
    if isinstance(family, NegativeBinomial):
        return (
            samplers.negative_binomial(key, weight * mean, weight * family.size(mean), n) / weight
        )
    if isinstance(family, Binomial) and weights is None:
        return jnp.where((mean >= 0) & (mean <= 1), samplers.uniform(key, n) < mean, jnp.nan)
    if isinstance(family, Binomial):
        return samplers.binomial(key, weight, mean, n) / weight
    raise ValueError(
        f"Responses cannot be drawn from the {family.name} family: a variance function and a "
        "deviance do not fix a distribution."
    )
