"""Gamma IWLS through each Python interface, on odd shapes: a first call, and later ones.

JAX's programs are dropped between the cases, so that every first call compiles.
"""

from functools import partial

import jax
import numpy as np
import pandas as pd
from common import seconds

import manyfit as mf
from manyfit.benchmark.workload import elapsed, workload

GAMMA = mf.IWLS("gamma")


def arrays(count, n, p):
    return partial(mf.fit, GAMMA, *workload("gamma", count, n, p))


def formula(count, n, p):
    """One fit, or a fit for each of ``count`` groups."""
    x, y = workload("gamma", count, n, p)
    frame = pd.DataFrame(x.reshape(-1, p)[:, 1:]).add_prefix("x")
    text = " + ".join(["y ~ 1", *frame.columns])
    frame = frame.assign(y=y.ravel(), group=np.arange(count).repeat(n))
    return partial(mf.fit, GAMMA, text, frame, by="group" if count > 1 else None)


def study(count, n, p):
    scenario = mf.scenarios.Regression(np.full(p, p**-0.5), n=n, family="gamma", dispersion=0.5)
    return mf.Study(scenario, {"IWLS": GAMMA}, replications=count).run


SHAPES = [(1, 137, 3), (300_000, 15, 1), (20_011, 211, 7), (101, 601, 200), (1, 1_000_000, 5)]

print(f"{'data sets × n × p':<22}", *(f"{name:>18}" for name in ("arrays", "formula", "study")))
for shape in SHAPES:
    times = []
    for interface in arrays, formula, study:
        jax.clear_caches()
        work = interface(*shape)
        times.append(f"{elapsed(work):8.1f} s{seconds(work, 3):8.3f}")
    print(f"{' × '.join(f'{size:,}' for size in shape):<22}", *times, flush=True)
