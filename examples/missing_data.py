"""Complete cases against multiple imputation, when a confounder is often missing.

If x2 is missing completely at random, both are unbiased, and imputation is the more precise for
x1. If it is missing more often where y is large, only imputation is unbiased.
"""

import numpy as np

import manyfit as mf
from manyfit.scenarios import Missing, Normal, Regression


def least_squares(x, y):
    inverse = np.linalg.inv(x.T @ x)
    coef, df = inverse @ x.T @ y, len(y) - x.shape[1]
    return coef, inverse, np.sum((y - x @ coef) ** 2) / df, df


def imputation(frame, rng, m=20):
    """Draws of x2 from its regression on x1 and y, pooled by Rubin's rules."""
    y, x1, x2 = frame[["y", "x1", "x2"]].to_numpy().T
    gaps, known = np.isnan(x2), np.column_stack([np.ones_like(y), x1, y])
    coef, inverse, variance, df = least_squares(known[~gaps], x2[~gaps])
    slopes, variances, filled = np.empty(m), np.empty(m), x2.copy()
    for i in range(m):
        sd = np.sqrt(variance * df / rng.chisquare(df))
        drawn = coef + sd * np.linalg.cholesky(inverse) @ rng.normal(size=3)
        filled[gaps] = rng.normal(known[gaps] @ drawn, sd)
        b, unscaled, s2, full = least_squares(np.column_stack([known[:, :2], filled]), y)
        slopes[i], variances[i] = b[1], s2 * unscaled[1, 1]
    between = (1 + 1 / m) * slopes.var(ddof=1)
    total = variances.mean() + between
    lost = between / total  # and below, Barnard and Rubin's degrees of freedom
    df = 1 / (lost**2 / (m - 1) + (full + 3) / ((full + 1) * full * (1 - lost)))
    return {"x1": mf.Estimate(slopes.mean(), se=np.sqrt(total), df=df)}


study = mf.Study(
    Regression(coef=[0, 0.5, 0.5], n=200, design=Normal(correlation=0.4)),
    {"Complete cases": mf.OLS(), "Imputation": imputation},
    grid={
        "missing": {"MCAR": Missing("$share", "x2"), "MAR": Missing("$share", "x2", {"y": 1.5})},
        "share": [0.1, 0.3, 0.5],
    },
    replications=400,
    labels={"missing": "Mechanism", "share": "Share of x2 missing"},
)

if __name__ == "__main__":
    results = study.run()
    print(results.table(["bias:x1", "empirical_se:x1", "coverage:x1"]))
    results.plot("coverage:x1", x="share", path="missing_data.png")
