"""What the engine promises apart from its rate: stragglers, latency, scaling, float32, import."""

import statistics
import subprocess
import sys
import warnings

import numpy as np
import statsmodels.api as sm
from common import report, seconds

import manyfit as mf
from manyfit.benchmark.workload import workload

GAMMA = mf.IWLS("gamma")


def separated_batch():
    x, y = workload("binomial", 20_000, 100, 4)
    estimator, spoilt = mf.IWLS("binomial"), y.copy()
    spoilt[::20] = x[::20, :, 1] > 0
    clean = seconds(lambda: mf.fit(estimator, x, y))
    assert mf.fit(estimator, x, spoilt).failures[mf.Status.NO_FINITE_MLE] >= 1000
    cost = seconds(lambda: mf.fit(estimator, x, spoilt)) / clean
    report("logistic batch, 5% separated, over a clean one", cost, 2, at_most=True)


def single_fit():
    (x,), (y,) = workload("gamma", 1, 100, 4)
    family = sm.families.Gamma(sm.families.links.Log())
    theirs = seconds(lambda: sm.GLM(y, x, family).fit().bse, 100)
    ours = seconds(lambda: mf.fit(GAMMA, x, y), 100)
    report(f"one small fit ({1000 * ours:.2f} ms) against statsmodels", theirs / ours, 1)


def scaling():
    def time(count, n, p):
        x, y = workload("gamma", count, n, p)
        return seconds(lambda: mf.fit(GAMMA, x, y), 3)

    report("time at ten times the batch", time(200_000, 100, 4) / time(20_000, 100, 4))
    for count, n, p in (10_000, 100, 4), (500, 1000, 10), (100, 2000, 30), (20, 100_000, 4):
        report(f"time at ten times n = {n:,}, p = {p}", time(count, 10 * n, p) / time(count, n, p))


def memory():
    script = """
import resource, sys, manyfit as mf
from manyfit.benchmark.workload import workload
mf.fit(mf.IWLS("gamma"), *workload("gamma", 1, int(sys.argv[1]), 4))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    base, one, ten = (
        int(subprocess.check_output([sys.executable, "-c", script, str(n)]))
        for n in (10**4, 10**6, 10**7)
    )
    report(
        "peak memory beyond a small fit's, at ten times n = 1,000,000", (ten - base) / (one - base)
    )


def float32():
    for count, n, p in [(20_000, 100, 4), (200, 2000, 30)]:
        x, y = workload("gamma", count, n, p)
        exact, rough = mf.fit(GAMMA, x, y), mf.fit(GAMMA, x, y, dtype="float32")
        coef, se = np.abs(rough.coef - exact.coef) / exact.se, np.abs(rough.se / exact.se - 1)
        print(
            f"float32 at {n} x {p}: coefficients within {coef.max():.0e} standard errors, "
            f"standard errors within {se.max():.0e} of their value"
        )


def import_time():
    script = (
        "import jax, time; t = time.time(); from manyfit import IWLS, fit; print(time.time() - t)"
    )
    times = [float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(5)]
    print(
        f"importing fit and IWLS adds {statistics.median(times):.2f} s to JAX (target: under 0.3 s)"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", mf.FitWarning)
    # A child's peak memory starts from its parent's size, so that comes first.
    for benchmark in (memory, separated_batch, single_fit, scaling, float32, import_time):
        benchmark()
