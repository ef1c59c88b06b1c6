"""Named estimands and ordinary Python: python bench/estimands.py [formulas] [python] [memory]

The first two are the default. Formulas are timed warm, against the same study written with arrays.
Ordinary Python is timed from the start of its worker processes, against a plain loop.
"""

import subprocess
import sys
import time

import numpy as np
import pandas as pd
from common import report

import manyfit as mf

ROWS = 100
SECONDS_EACH = 0.005  # of a replication in ordinary Python


def timed(action):
    begin = time.perf_counter()
    action()
    return time.perf_counter() - begin


def formula_studies(family, replications=100_000):
    import jax.numpy as jnp

    from manyfit.scenarios import samplers, subkey

    def named(key):
        dose, age, noise = (samplers.normal(subkey(key, i), ROWS) for i in range(3))
        y = 0.5 * dose + age + noise
        y = y if family == "gaussian" else 1.0 * (y > 0)
        return {"y": y, "dose": dose, "age": age}, {"dose": 0.5}

    def arrays(key):
        y, dose, age = named(key)[0].values()
        return jnp.stack([jnp.ones(ROWS), dose, age, dose * age], 1), y, jnp.array([0, 0.5, 1, 0])

    method = mf.OLS() if family == "gaussian" else mf.IWLS(family)
    with_formula = {"fit": {"method": method, "formula": "y ~ dose * age"}}
    return (
        mf.Study(named, with_formula, replications=replications),
        mf.Study(arrays, {"fit": method}, replications=replications),
    )


def formulas():
    for family in ("gaussian", "binomial"):
        studies = formula_studies(family)
        # Turn about, so that a drift in the machine's speed falls on both. The first compiles.
        times = np.min([[timed(study.run) for study in studies] for _ in range(6)], axis=0)
        report(
            f"{family}: time with a formula over time with arrays", times[0] / times[1], 1.1, True
        )


def draw(rng):
    return {"y": rng.normal(size=ROWS)}, {"mean": 0.0}


def resampled(frame, rng, resamples):
    y = frame["y"].to_numpy()
    means = [rng.choice(y, len(y)).mean() for _ in range(resamples)]
    return {"mean": mf.Estimate(y.mean(), se=np.std(means))}


def plain_loop(replications, resamples):
    for number in range(replications):
        rng = np.random.default_rng(number)
        resampled(pd.DataFrame(draw(rng)[0]), rng, resamples)


def ordinary_study(replications, resamples):
    estimators = {"bootstrap": {"function": resampled, "resamples": resamples}}
    return mf.Study(draw, estimators, replications=replications)


def python(replications=4000):
    resamples = round(500 * SECONDS_EACH / (timed(lambda: plain_loop(50, 500)) / 50))
    loop = timed(lambda: plain_loop(replications, resamples))
    study = ordinary_study(replications, resamples)
    work = f"ordinary Python at {1000 * loop / replications:.1f} ms, over a plain loop"
    report(work, loop / timed(study.run), 1.7)
    report("the same again, with the workers still there", loop / timed(study.run), 1.7)


def memory():
    def peak(replications):
        code = (
            "import resource, estimands;"
            f"estimands.ordinary_study({replications}, 2).run(keep_estimates=False);"
            "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
        )
        return int(subprocess.check_output([sys.executable, "-c", code], cwd=sys.path[0]))

    ratio = peak(200_000) / peak(20_000)
    report("ordinary Python: peak memory for ten times the replications", ratio, 1.1, True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["formulas", "python"]:
        {"formulas": formulas, "python": python, "memory": memory}[name]()
