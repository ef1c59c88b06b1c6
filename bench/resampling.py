"""9,999 pairs-bootstrap fits beside a statsmodels loop, at n = 100 and p = 4."""

import time

import numpy as np
import statsmodels.api as sm
from common import report, seconds

import manyfit as mf

N, RESAMPLES, LOOPED = 100, 9999, 300

rng = np.random.default_rng(0)
X = np.column_stack([np.ones(N), rng.normal(size=(N, 3))])
y = rng.gamma(2, np.exp(X @ [2, 0.5, -0.5, 0.8]) / 2)
gamma = sm.families.Gamma(sm.families.links.Log())
start = sm.GLM(y, X, gamma).fit().params

cases = {
    "gamma/log": (mf.IWLS("gamma"), lambda r: sm.GLM(y[r], X[r], gamma).fit(start_params=start)),
    "least squares": (mf.OLS(), lambda r: sm.OLS(y[r], X[r]).fit()),
}
for name, (estimator, peer) in cases.items():
    fit = mf.fit(estimator, X, y)
    begin = time.perf_counter()
    boot = mf.bootstrap(fit, resamples=RESAMPLES)
    first = time.perf_counter() - begin

    # The loop's time is in proportion to its length, so part of it is timed.
    draws = []

    def loop(peer=peer, draws=draws):
        draws += [peer(rng.integers(N, size=N)).params for _ in range(LOOPED)]

    theirs = seconds(loop, 3) * RESAMPLES / LOOPED
    np.testing.assert_allclose(boot.se, np.std(draws, axis=0), rtol=0.15)
    assert (abs(boot.draws.mean(axis=0) - np.mean(draws, axis=0)) < 0.15 * boot.se).all()
    print(f"{name}: the loop takes {theirs:.1f} s, and our first call took {first:.1f} s")
    for label, threads in (("every core", None), ("one core", 1)):
        fit = mf.fit(estimator, X, y, threads=threads)
        ours = seconds(lambda fit=fit: mf.bootstrap(fit, resamples=RESAMPLES), 15)
        report(f"{RESAMPLES:,} bootstrap fits, {name}, {label}", theirs / ours, 200)
