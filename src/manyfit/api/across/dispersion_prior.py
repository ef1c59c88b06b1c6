"""The inverse chi-square prior on dispersions, from the moments of their logarithms."""

import numpy as np
from scipy import interpolate, optimize, special

_LEAST_SHARE = 1e-5  # of the median: an exact fit counts as this, and not as minus infinity
_ENOUGH_FOR_A_KNOT = np.array([1, 3, 6, 30])  # data sets


def learn_prior(
    dispersions: np.ndarray, df: np.ndarray, covariate: np.ndarray | None
) -> tuple[float, np.ndarray]:
    """Its degrees of freedom, and its scale for each data set. Those with no ``df`` have no say.

    The log scale is a natural spline in the covariate. The choices are those of limma's eBayes.
    """
    used = df > 0
    own, half = dispersions[used], df[used] / 2
    if len(own) == 1:
        return 0.0, np.full(len(df), own[0])
    own = np.maximum(own, _LEAST_SHARE * (np.median(own) or np.mean(own) or 1))
    unbiased = np.log(own) - special.digamma(half) + np.log(half)
    basis = np.ones((len(df), 1)) if covariate is None else _spline(covariate, used)
    coef, _, rank, _ = np.linalg.lstsq(basis[used], unbiased, rcond=None)
    variance = np.sum((unbiased - basis[used] @ coef) ** 2) / (len(own) - rank)
    excess = variance - special.polygamma(1, half).mean()
    if excess <= 0:  # they differ no more than sampling explains
        return np.inf, np.full(len(df), own.mean()) if rank == 1 else np.exp(basis @ coef)
    # The trigamma function lies between 1/x and 1/x + 1/x².
    bracket = 0.5 / excess, 2 / excess + 2 / np.sqrt(excess)
    prior = optimize.brentq(lambda x: special.polygamma(1, x) - excess, *bracket)
    return 2 * prior, np.exp(basis @ coef + special.digamma(prior) - np.log(prior))


def _spline(covariate: np.ndarray, used: np.ndarray) -> np.ndarray:
    """A natural cubic basis with knots at quantiles of the values used, and level beyond them."""
    count = min(np.sum(used.sum() >= _ENOUGH_FOR_A_KNOT), len(np.unique(covariate[used])))
    knots = np.unique(np.quantile(covariate[used], np.linspace(0, 1, count)))
    if len(knots) == 1:
        return np.ones((len(covariate), 1))
    basis = interpolate.CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    return basis(np.clip(covariate, knots[0], knots[-1]))
