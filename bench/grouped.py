"""Gamma/log fits by group, from data frame to data frame, beside a statsmodels loop.

The loop is given arrays, which is quicker than a formula for each group, and is timed on a sample.
"""

import time
import tracemalloc

import numpy as np
import pandas as pd
import statsmodels.api as sm
from common import report, seconds

import manyfit as mf

GROUPS, SAMPLE = 50_000, 400
FORMULA, PREDICTORS = "y ~ a + b + c", ["a", "b", "c"]


def long_frame(rng):
    group = np.repeat(np.arange(GROUPS), rng.integers(10, 501, GROUPS))
    frame = pd.DataFrame({name: rng.normal(size=len(group)) for name in PREDICTORS})
    mean = np.exp(1 + 0.5 * frame.a - 0.3 * frame.b + 0.2 * frame.c)
    return frame.assign(group=group, y=mean * rng.gamma(2, 0.5, len(group)))


def loop(frame, **options):
    family, rows = sm.families.Gamma(sm.families.links.Log()), []
    x, y = np.c_[np.ones(len(frame)), frame[PREDICTORS]], frame.y.to_numpy()
    for key, own in frame.groupby("group").indices.items():
        fit = sm.GLM(y[own], x[own], family=family).fit(use_t=True, **options)
        columns = (fit.params, fit.bse, fit.pvalues, *fit.conf_int().T)
        rows += zip([key] * 4, ["Intercept", *PREDICTORS], *columns, strict=True)
    names = ["group", "term", "estimate", "std_error", "p_value", "conf_low", "conf_high"]
    return pd.DataFrame(rows, columns=names)


def ours(frame):
    return mf.fit(mf.IWLS("gamma"), FORMULA, frame, by="group")


def main():
    rng = np.random.default_rng(0)
    frame = long_frame(rng)
    sample = frame[frame.group < SAMPLE]
    theirs = seconds(lambda: loop(sample), repeats=3) * GROUPS / SAMPLE

    begin = time.perf_counter()
    table = ours(frame)
    first = time.perf_counter() - begin
    tight = loop(sample, tol=1e-10, tol_criterion="params", maxiter=1000)
    numbers = ["estimate", "std_error", "p_value", "conf_low", "conf_high"]
    np.testing.assert_allclose(table[numbers][: len(tight)], tight[numbers], atol=1e-7)
    assert (table.status == "OK").all()

    print(f"{GROUPS:,} groups, {len(frame):,} rows. The loop would take {theirs:.0f} s.")
    report(f"first call, with compilation ({first:.2f} s)", theirs / first)
    shuffled = frame.take(rng.permutation(len(frame)))
    for name, data in {"rows in group order": frame, "rows shuffled": shuffled}.items():
        taken = seconds(lambda data=data: ours(data), repeats=3)
        report(f"{name} ({taken:.2f} s)", theirs / taken, 50)

    tracemalloc.start()
    ours(shuffled)
    peak = tracemalloc.get_traced_memory()[1]
    report("peak memory of arrays, over the frame's own size", peak / frame.memory_usage().sum())


if __name__ == "__main__":
    main()
