"""Intervals and a test for a slope when the errors' spread grows with the predictor."""

import numpy as np

import manyfit as mf

rng = np.random.default_rng(1)
dose = rng.exponential(size=80)
X = np.column_stack([np.ones(80), dose])
y = 2 + 0.5 * dose + dose * rng.normal(size=80)

fit = mf.fit(mf.OLS(), X, y)
intervals = {"t, assuming equal variances": fit.conf_int()[1]}
for method in ("parametric", "wild", "pairs"):
    boot = mf.bootstrap(fit, method=method)
    intervals[f"{method} bootstrap, percentile"] = boot.conf_int(interval="percentile")[1]
intervals["pairs bootstrap, BCa"] = boot.conf_int(interval="bca")[1]

print(f"The slope is 0.5, and its estimate {fit.coef[1]:.3f}. 95% intervals:")
for name, (low, high) in intervals.items():
    print(f"  {name:<34}{low:7.3f} to {high:.3f}")
print("The first two ignore the unequal variances, and are too narrow.")
print(f"Failed resamples: {sum(boot.failures.values())}")

test = mf.permutation_test(fit, terms=1, cov="hc3")
print(f"Permutation test of no slope: F = {test.statistic:.2f}, p = {test.p_value:.4f}")
