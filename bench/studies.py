"""Whole simulation studies: python bench/studies.py [published] [cells] [large] [memory]

The first two are the default. The others take about a minute each.

The peer is a statsmodels loop over the published grid that fits only OLS, WLS and IWLS, timed on
a sample of replications. We fit all five estimators, and are timed as a whole process.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from common import report, seconds

SMALL = """
[scenario]
n = 10
coef = [1, 2]
[estimators]
OLS = {}
"""


def command(cache, *arguments):
    """The seconds and peak bytes of one ``manyfit`` process."""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    begin = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-c", "from manyfit.cli import main; main()", *map(str, arguments)],
        env=environment | {"MANYFIT_CACHE_DIR": str(cache)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"manyfit {arguments} failed"
    return time.perf_counter() - begin, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def statsmodels_fits(x, y):
    import statsmodels.api as sm

    ols = sm.OLS(y, x).fit()
    wls = sm.WLS(y, x, weights=ols.fittedvalues**-2).fit()
    iwls = sm.GLM(y, x, family=sm.families.Gamma(sm.families.links.Identity())).fit()
    return [(fit.params, fit.bse) for fit in (ols, wls, iwls)]


def published(folder, full=False):
    import statsmodels.api  # noqa: F401, it sets its own warning filters

    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)

    def loop(replications=20):
        for shape, scale in (0.8, 10), (2, 5):
            for coef in [5, -1.5, 1.5, 1], [2, 0.5, -0.5, 0.8]:
                for n in [30, 50, 100] * replications:
                    x = np.column_stack([np.ones(n), rng.normal(1, 0.3, (n, 3))])
                    statsmodels_fits(x, x @ coef + rng.gamma(shape, scale, n))

    each = seconds(loop, repeats=3) / 240
    begin = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import statsmodels.api"], check=True)
    start = time.perf_counter() - begin
    print(f"statsmodels: {1000 * each:.2f} ms a replication, after {start:.1f} s to start")
    runs = [("first run", 1000, 3), ("compiled code cached", 1000, 10)]
    for work, count, target in [("100,000 replications", 100_000, 200)] if full else runs:
        taken, _ = command(folder / str(count), "run", "bayes-weights", "--reps", count)
        report(
            f"published grid, {work} ({taken:.1f} s)", (start + 12 * count * each) / taken, target
        )

    if not full:
        agree()


def agree():
    import manyfit as mf

    study = mf.Study.load("bayes-weights")
    three = {name: study.estimators[name] for name in ("OLS", "WLS", "IWLS")}
    replayed = study.replace(estimators=three).replay(0, cell=2)
    theirs = statsmodels_fits(replayed.data.x, replayed.data.y)
    for fit, (coef, se) in zip(replayed.fits.values(), theirs, strict=True):
        np.testing.assert_allclose([fit.coef / se, fit.se / se], [coef / se, se / se], atol=1e-2)


def memory(folder):
    (study := folder / "small.toml").write_text(SMALL)
    command(folder / "cache", "run", study)
    peaks = [
        command(folder / "cache", "run", study, "--reps", count)[1] for count in (10**6, 10**7)
    ]
    sizes = " and ".join(f"{peak / 1e6:.0f}" for peak in peaks)
    report(f"peak memory, 10 million over 1 million ({sizes} MB)", peaks[1] / peaks[0], 1.2, True)


def cells(folder):
    import jax

    import manyfit as mf
    from manyfit.scenarios import Normal, Regression

    compiled = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, **__: compiled.append(event) if "backend_compile" in event else None
    )
    grid = {
        "coef": [[1.0] * p for p in (2, 3, 4, 5)],
        "dispersion": np.linspace(0.1, 2.5, 25),
        "rho": np.linspace(0, 0.9, 10),
    }
    scenario = Regression(n=30, design=Normal(correlation="$rho"))
    begin = time.perf_counter()
    mf.Study(scenario, {"OLS": mf.OLS()}, grid=grid, replications=100).run()
    taken = time.perf_counter() - begin
    report(f"1,000 cells, compilations per shape ({taken:.1f} s)", len(compiled) / 4, 1, True)


if __name__ == "__main__":
    parts = {"published": published, "cells": cells}
    longer = {"large": lambda folder: published(folder, full=True), "memory": memory}
    with tempfile.TemporaryDirectory() as scratch:
        # A child's peak memory starts from its parent's size, so that comes first.
        for name in sorted(sys.argv[1:] or parts, key=lambda name: name != "memory"):
            (parts | longer)[name](Path(scratch))
