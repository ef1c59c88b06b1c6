"""Fits of four-column problems padded to one shape, so that each estimator compiles once."""

import warnings

import numpy as np

import manyfit as mf

N = 40


def fit(estimator, x, y, weights=None, offset=None):
    """The padding is NaN, so every test also shows that rows of weight zero count for nothing."""
    y = np.asarray(y, float)
    x = np.broadcast_to(x, (*y.shape, x.shape[-1]))
    weights = np.broadcast_to(1.0 if weights is None else weights, y.shape)
    offset = np.broadcast_to(0.0 if offset is None else offset, y.shape)

    def pad(array, value=np.nan):
        widths = [(0, 0)] * array.ndim
        widths[y.ndim - 1] = (N - y.shape[-1], 0)
        return np.pad(array.astype(float), widths, constant_values=value)

    with warnings.catch_warnings(action="ignore", category=mf.FitWarning):
        return mf.fit(estimator, pad(x), pad(y), pad(weights, 0), pad(offset))


def stack_loss():
    table = mf.datasets.stack_loss().to_numpy(float)
    return np.c_[np.ones(21), table[:, :3]], table[:, 3]


def sample(seed, n=35, count=None):
    """Correlated predictors after an intercept, and heavy-tailed errors."""
    rng, lead = np.random.default_rng(seed), () if count is None else (count,)
    x = rng.normal(size=(*lead, n, 4)) + rng.normal(size=(*lead, n, 1))
    x[..., 0] = 1
    return x, x @ [1.0, 2.0, -1.0, 0.5] + rng.standard_t(2, size=(*lead, n)), rng
