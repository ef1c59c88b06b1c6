"""Every estimator's compile time, and its time as a multiple of IWLS's on the same data.

Usage: python bench/estimators.py [NxP ...] [TEXT ...]. The default shape is 211x7, and with TEXT
only the estimators whose names hold it are timed. Fits use one thread, and compilation every core.
"""

import os
import re
import sys
import warnings
from functools import cache, partial

import jax.numpy as jnp
import numpy as np
from common import report, seconds

import manyfit as mf
from manyfit.benchmark.workload import FAMILIES, elapsed, workload

ERROR = {"error_cov": 0.02}
MOST_COMPILE_SECONDS = 10


def poisson_loglik(params, x, y):
    return y * (x @ params) - jnp.exp(x @ params)


def cases():
    """Each estimator by name, with the family of its data."""
    for family in [*FAMILIES, "trials"]:
        model = "binomial" if family == "trials" else family
        yield f"IWLS {family}", family, mf.IWLS(model)
        yield f"BIWLS {family}", family, mf.BIWLS(model)
    for link in "probit", "cloglog":
        yield f"IWLS {link}", "binomial", mf.IWLS("binomial", link)
    linear = "OLS Ridge ResidualWLS WeightedRidge Robust LAD RobustRidge RidgeM"
    for name in linear.split():
        yield name, "gaussian", getattr(mf, name)()
    for name in "WLS", "BWLS", "GLMRidge", "Liu", "KibriaLukman", "Naive", "BestSubset":
        yield name, "gamma", getattr(mf, name)("gamma")
    for name in "Calibration", "QuasiLikelihood", "CorrectedScore", "SIMEX":
        yield name, "gamma", getattr(mf, name)("gamma", **ERROR)
    yield "Firth", "binomial", mf.Firth("binomial")
    yield "ElasticNet", "gamma", mf.ElasticNet("gamma", penalty=0.01)
    yield "PenalisedGLM", "gamma", mf.PenalisedGLM("gamma", k=1)
    yield "LogNormal", "gamma", mf.LogNormal()
    yield "BoxCox", "gamma", mf.BoxCox()
    yield "MLE", "poisson", mf.MLE(poisson_loglik)


def data(family, count, n, p):
    if family != "trials":
        return workload(family, count, n, p)
    x, rng = workload("binomial", count, n, p)[0], np.random.default_rng(1)
    trials = rng.integers(1, 20, (count, n))
    return x, rng.binomial(trials, 1 / (1 + np.exp(-x[..., -1] / 2))) / trials, trials * 1.0


@cache
def per_fit(estimator, family, n, p):
    """Seconds a fit, and seconds to compile."""
    numbers = 2**16 if isinstance(estimator, mf.SIMEX) else 2**22
    count = max(2, numbers // (n * (p + 4)))
    work = partial(mf.fit, estimator, *data(family, count, n, p), threads=1)
    first, later = elapsed(work), seconds(work, 3)
    return later / count, first - later


if __name__ == "__main__":
    os.environ["MANYFIT_CACHE"] = "off"
    warnings.simplefilter("ignore", mf.FitWarning)
    shapes = [word for word in sys.argv[1:] if re.fullmatch(r"\d+x\d+", word)]
    wanted = [word for word in sys.argv[1:] if word not in shapes] or [""]
    for shape in shapes or ["211x7"]:
        n, p = map(int, shape.split("x"))
        print(f"n = {n:,}, p = {p}")
        baselines = {family: e for name, family, e in cases() if name == f"IWLS {family}"}
        for name, family, estimator in cases():
            if any(word in name for word in wanted):
                each, compiling = per_fit(estimator, family, n, p)
                slow = "  TOO LONG" * (compiling > MOST_COMPILE_SECONDS)
                report(
                    f"  {name:<24}{1e6 * each:>10,.1f} µs{compiling:>6.1f} s to compile{slow}",
                    each / per_fit(baselines[family], family, n, p)[0],
                    8 if name.startswith("BIWLS") else None,
                    at_most=True,
                )
