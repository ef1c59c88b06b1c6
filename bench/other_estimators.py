"""The estimators that have no peer, each as a multiple of IWLS's time on the same data.

Gamma responses, n = 100, p = 4, one thread. Name estimators as arguments to time only those.
"""

import sys
import time
from functools import partial

import numpy as np
from common import report, seconds

import manyfit as mf

N, P, ERROR = 100, 4, 0.05
CASES = {  # the estimator, and how many data sets take a measurable time
    "LogNormal": (mf.LogNormal("smearing"), 20_000),
    "BoxCox": (mf.BoxCox(), 4000),
    "BestSubset": (mf.BestSubset("gamma", size=2), 2000),
    "Naive": (mf.Naive("gamma"), 10_000),
    "Calibration": (mf.Calibration("gamma", error_cov=ERROR), 10_000),
    "QuasiLikelihood": (mf.QuasiLikelihood("gamma", error_cov=ERROR), 10_000),
    "CorrectedScore": (mf.CorrectedScore("gamma", error_cov=ERROR), 10_000),
    "SIMEX": (mf.SIMEX("gamma", error_cov=ERROR), 64),
}

rng = np.random.default_rng(0)
x = rng.normal(size=(20_000, N, P))
x[..., 0] = 1
y = rng.gamma(2, np.exp(x @ [1, 0.5, -0.5, 0]) / 2)
x[..., 1:] += rng.normal(0, ERROR**0.5, x[..., 1:].shape)


def per_fit(estimator, count):
    """Seconds a fit, and seconds to compile."""
    work = partial(mf.fit, estimator, x[:count], y[:count], threads=1)
    begin = time.perf_counter()
    assert work().ok.all()
    first, later = time.perf_counter() - begin, seconds(work, 3)
    return later / count, first - later


baseline, compiling = per_fit(mf.IWLS("gamma"), len(y))
print(f"IWLS: {1e6 * baseline:.1f} µs a fit, {compiling:.1f} s to compile")
for name in sys.argv[1:] or CASES:
    each, compiling = per_fit(*CASES[name])
    report(f"{name} over IWLS ({compiling:.1f} s to compile)", each / baseline)
