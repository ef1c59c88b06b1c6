"""A dose measured with error flattens the dose-response curve. Two corrections restore it."""

import numpy as np

import manyfit as mf

rng = np.random.default_rng(1)
n, error_variance = 2000, 0.25
dose, age = rng.normal(0.5, 1, n), rng.normal(size=n)
cases = rng.poisson(np.exp(0.2 + 0.8 * dose + 0.3 * age))
x = np.column_stack([np.ones(n), dose + rng.normal(0, error_variance**0.5, n), age])

print("The true effect of dose is 0.8.")
for method in (mf.Naive, mf.QuasiLikelihood, mf.CorrectedScore):
    fit = mf.fit(method("poisson", error_cov=[error_variance, 0]), x, cases)
    print(f"{method.__name__:<16}{fit.coef[1]:.3f} (standard error {fit.se[1]:.3f})")
