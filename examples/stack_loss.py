"""Brownlee's stack loss data: test the assumptions of least squares, then compare five fits."""

import numpy as np

import manyfit as mf

plant = mf.datasets.stack_loss()
formula = "stack_loss ~ air_flow + water_temp + acid_conc"

ols = mf.fit(mf.OLS(), formula, plant)
print(ols.summary())

print("\nAssumptions of least squares")
tests = {
    "Normal errors (Kolmogorov-Smirnov)": ols.ks_test(),
    "Equal variance (Levene, about the mean)": ols.levene(center="mean"),
    "Equal variance (Breusch-Pagan)": ols.breusch_pagan(),
    "Independent errors (Durbin-Watson)": ols.durbin_watson(),
}
for name, test in tests.items():
    print(f"  {name:<42}{test.statistic:7.3f}   p = {test.p_value:.3f}")
for term, inflation in zip(ols.labels.terms[1:], ols.vif()[1:], strict=True):
    print(f"  {f'Variance inflation of {term}':<42}{inflation:7.3f}")

# Stack loss is positive and skewed, and a gamma model lets its spread grow with its mean. The
# identity link keeps the coefficients on the scale of least squares.
estimators = {
    "WLS": mf.WLS("gamma", link="identity"),
    "IWLS": mf.IWLS("gamma", link="identity"),
    "BWLS": mf.BWLS("gamma", link="identity", prior_df=4),
    "BIWLS": mf.BIWLS("gamma", link="identity", prior_df=4),
}
fits = {"OLS": ols} | {name: mf.fit(method, formula, plant) for name, method in estimators.items()}
gamma = fits["IWLS"].ks_test()
print(f"\nGamma errors (Kolmogorov-Smirnov): {gamma.statistic:.3f}, p = {gamma.p_value:.3f}\n")
print(mf.compare(fits))

weights = fits["BIWLS"].bayes_weights()
least = ", ".join(f"day {row + 1} ({weights[row]:.2f})" for row in np.argsort(weights)[:3])
print(f"\nBIWLS gives the least weight to {least}.")
