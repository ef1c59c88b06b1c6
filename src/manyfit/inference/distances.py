"""How far the responses lie from the fitted distribution.

Estimating parameters shrinks these distances, so their textbook p-values do not apply.
"""

import math

import jax.numpy as jnp
from jax import Array

from manyfit.core.checks import check_count
from manyfit.core.limits import MOST_BINS
from manyfit.estimators.fitted import Fitted
from manyfit.inference.residuals import probability_transform
from manyfit.numerics.sums import total


def ks_distance(fitted: Fitted) -> Array:
    """Kolmogorov and Smirnov's, between the responses' fitted probabilities and the uniform."""
    count = fitted.rows.count
    u = jnp.sort(fitted.rows.mask(probability_transform(fitted), jnp.inf))
    rank = jnp.arange(len(u), dtype=u.dtype)
    gap = jnp.maximum((rank + 1) / count - u, u - rank / count)
    return fitted.checked(jnp.max(jnp.where(rank < count, gap, 0)))


def chi_square_distance(fitted: Fitted, bins: int | None = None) -> Array:
    """Pearson's, over bins of equal fitted probability.

    By default there are 2 n^0.4 bins, but few enough to expect five rows in each, and at least 3.
    """
    u, count = probability_transform(fitted), fitted.rows.count
    if bins is None:
        most = max(3, math.ceil(2 * len(u) ** 0.4))
        number = jnp.maximum(3, jnp.floor(jnp.minimum(2 * count**0.4 + 1e-4, count / 5)))
    else:
        check_count("bins", bins, least=2, most=MOST_BINS)
        most, number = bins, jnp.asarray(bins, u.dtype)
    place = jnp.minimum(jnp.floor(u * number), number - 1)
    seen = jnp.zeros(most, u.dtype).at[place.astype(jnp.int32)].add(fitted.used)
    return fitted.checked(
        jnp.sum(seen**2) * number / count - count + 0 * total(fitted.rows.mask(u))
    )
