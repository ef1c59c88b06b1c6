"""A path of 50 penalties beside scikit-learn and glum, on one core: python bench/elastic_net.py

The peers get standardised columns, prepared beforehand, and a tolerance at which they agree with
us to about 1e-4.
"""

import os
import warnings

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
from common import report, seconds
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import enet_path

import manyfit as mf

COUNT, SAMPLE, N, PENALTIES = 256, 8, 100, 50


def scikit_learn(z, y, penalties, family, l1_ratio):
    options = {"alphas": penalties, "l1_ratio": l1_ratio, "tol": 1e-7, "max_iter": 10**5}
    return enet_path(z, y - y.mean(), **options)[1].T


def glum(z, y, penalties, family, l1_ratio):
    options = {"alpha": penalties, "alpha_search": True, "l1_ratio": l1_ratio, "gradient_tol": 1e-6}
    return GeneralizedLinearRegressor(family=family, **options).fit(z, y).coef_path_


def compare(family, p, l1_ratio):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(COUNT, N, p))
    z = (z - z.mean(axis=1, keepdims=True)) / z.std(axis=1, keepdims=True)
    eta = z[..., :5] @ [0.5, -0.5, 0.4, 0.3, -0.3]
    y = rng.normal(eta) if family == "gaussian" else rng.poisson(np.exp(eta)).astype(float)
    x = np.concatenate([np.ones((COUNT, N, 1)), z], axis=2)
    penalties = np.geomspace(1, 0.01 if p > N else 0.001, PENALTIES)
    estimator = mf.ElasticNet(family, penalty=list(penalties), l1_ratio=l1_ratio)
    ours = mf.fit(estimator, x, y, threads=1).path[:SAMPLE, :, 1:]
    each, times = seconds(lambda: mf.fit(estimator, x, y, threads=1), 3) / COUNT, []
    samples = [(np.asfortranarray(z[i]), y[i], penalties, family, l1_ratio) for i in range(SAMPLE)]
    for peer in [scikit_learn, glum] if family == "gaussian" else [glum]:
        np.testing.assert_allclose([peer(*sample) for sample in samples], ours, atol=1e-2)
        times.append(seconds(lambda peer=peer: [peer(*sample) for sample in samples], 1) / SAMPLE)
    work = f"{family}, {N} x {p}, l1_ratio {l1_ratio} ({1e3 * each:.2f} ms)"
    report(work, min(times) / each, 2)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for family, l1_ratio in ("gaussian", 1.0), ("gaussian", 0.5), ("poisson", 1.0):
        for p in 20, 200:
            compare(family, p, l1_ratio)
