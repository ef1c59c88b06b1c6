"""Time a fit on one core, NumPy in and out, as a share of release 0.2.0's.

    python bench/throughput.py PYTHON [TEXT ...]

PYTHON is the interpreter of an environment that holds 0.2.0 and the same JAX. The two compile side
by side, and are then timed in turn on the same data. With TEXT, only the rows that hold it are
timed. Pinning to a core needs Linux.
"""

import sys

from common import report
from waiting import CORES, Release

WORKER = """
import sys, time, warnings, numpy as np, manyfit as mf
from manyfit.benchmark.workload import workload
warnings.simplefilter("ignore", mf.FitWarning)
for line in sys.stdin:
    if line.strip():
        estimator, family, count, n, p, shared = eval(line)
        x, y = workload(family, count, n, p, shared)
    begin = time.perf_counter()
    fit = mf.fit(estimator, x, y)
    print((time.perf_counter() - begin) / len(y), np.nanmean(fit.coef[fit.ok]), flush=True)
"""
FAMILIES = ["gaussian", "gamma", "inverse_gaussian", "poisson", "binomial", "negative_binomial"]
OTHERS = {
    "gaussian": "OLS() Ridge() ResidualWLS() WeightedRidge() Robust() LAD() RobustRidge() RidgeM()",
    "gamma": "WLS(F) BWLS(F) GLMRidge(F) Liu(F) KibriaLukman(F) PenalisedGLM(F,k=1) Naive(F) "
    "Calibration(F,error_cov=.02) QuasiLikelihood(F,error_cov=.02) CorrectedScore(F,error_cov=.02) "
    "SIMEX(F,error_cov=.02) BestSubset(F) LogNormal() BoxCox()",
}


def rows():
    """An estimator, its family, n, p, whether the design is shared, and the target."""
    for family in FAMILIES:
        for name in "IWLS(F)", "BIWLS(F)":
            for n, p, target in (30, 4, 0.5), (100, 4, 0.6), (211, 7, 0.6):
                yield name, family, n, p, False, target
    for family in "gamma", "poisson", "binomial":
        yield "IWLS(F)", family, 1000, 10, False, 0.75
        yield "IWLS(F)", family, 2000, 30, False, 1
    for n, p in (17, 2), (100, 4), (150, 15), (1000, 10), (2500, 3):
        yield "IWLS(F)", "gamma", n, p, True, 1
        yield "IWLS(F,'sqrt')", "poisson", n, p, False, 1
    for family, names in OTHERS.items():
        for name in names.split():
            yield name, family, 83, 5, False, 1


def tell(worker, line=""):
    print(line, file=worker.stdin, flush=True)
    return worker


def answer(worker):
    return [float(word) for word in worker.stdout.readline().split()]


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    releases = [Release(python) for python in (sys.executable, sys.argv[1])]
    workers = [each.start(WORKER, cores=[core]) for each, core in zip(releases, CORES, strict=True)]
    for name, family, n, p, shared, target in rows():
        estimator = name.replace("(F", f"({family!r}")
        label = f"{estimator} {n}x{p}{' shared' * shared}"
        if sys.argv[2:] and not any(text in label for text in sys.argv[2:]):
            continue
        count = 2 ** (15 if "SIMEX" in name else 20 if "Subset" in name else 23) // (n * (p + 1))
        job = f"mf.{estimator}, {family!r}, {count}, {n}, {p}, {shared}"
        means = [answer(worker)[1] for worker in [tell(worker, job) for worker in workers]]
        times = [[answer(tell(worker))[0] for worker in workers] for _ in range(3)]
        ours, theirs = map(min, zip(*times, strict=True))
        differs = "" if abs(means[0] - means[1]) < 1e-6 else " (estimates differ)"
        report(f"{label}: {1e6 * ours:,.2f} µs{differs}", ours / theirs, target, at_most=True)
    for worker in workers:
        worker.communicate()
