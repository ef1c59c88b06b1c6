"""An interval keeps to the branch of the link, or of the transformation, that holds its mean."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import manyfit as mf

X = np.column_stack([np.ones(14), np.linspace(0, 1, 14)])
NOISE = np.random.default_rng(0).normal(size=14)
NEW = np.column_stack([np.ones(400), np.linspace(-1, 3, 400)])


def on_both_scales(estimator, y):
    fit = mf.fit(estimator, X, y)
    return fit.predict_interval(NEW, scale="link"), fit.predict_interval(NEW)


def test_the_inverse_link_is_open_towards_its_pole_from_either_side():
    y = 1 / (1.5 - X[:, 1]) + 0.15 * NOISE
    link, got = on_both_scales(mf.IWLS("gaussian", "inverse"), np.array([y, -y]))

    across = link.lower * link.upper < 0
    above, below = across & (link.mean > 0), across & (link.mean < 0)
    assert above.any(axis=1).all() and below.any(axis=1).all()
    assert_allclose(got.lower, np.where(below, -np.inf, 1 / link.upper))
    assert_allclose(got.upper, np.where(above, np.inf, 1 / link.lower))


@pytest.mark.parametrize("lam", [-1.5, 0.5])
def test_a_box_cox_interval_ends_at_zero_or_infinity(lam):
    y = (1.5 - X[:, 1] + 0.15 * NOISE) ** (1 / lam)
    link, got = on_both_scales(mf.BoxCox(lam), y)

    centre, *ends = (1 + lam * part for part in link[:3])
    valid = centre > 0
    assert (valid & (np.minimum(*ends) < 0)).any() and np.isnan(got.lower[~valid]).all()
    with np.errstate(divide="ignore"):
        expected = np.maximum(ends, 0) ** (1 / lam)
    assert_allclose(np.array([got.lower, got.upper])[:, valid], expected[:, valid], rtol=1e-9)


@pytest.mark.parametrize(
    ("family", "link", "power"),
    [
        ("gaussian", "sqrt", 2),
        ("gaussian", mf.Link("root", jnp.sqrt, jnp.square), 2),
        ("gamma", mf.Link("inverse_root", lambda mean: mean**-0.5, lambda eta: eta**-2.0), -2),
    ],
    ids=["sqrt", "own_turning_point", "own_even_pole"],
)
def test_an_interval_does_not_fold_back_at_zero(family, link, power):
    y = (1.5 - X[:, 1]) ** power + 0.15 * NOISE
    scale, got = on_both_scales(mf.IWLS(family, link), y)

    valid = scale.mean > 0
    assert (valid & (scale.lower < 0)).any()
    with np.errstate(divide="ignore"):
        expected = np.sort(np.maximum([scale.lower, scale.upper], 0) ** float(power), axis=0)
    assert_allclose(np.array([got.lower, got.upper])[:, valid], expected[:, valid], rtol=1e-9)
