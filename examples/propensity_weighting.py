"""Weighting by the propensity score, against adjusting for the confounders.

Both remove the bias of the crude difference. But as confounding grows, a few rows get huge
weights: the weighted estimate is then noisy and biased again, and its intervals miss too often.
"""

import jax
import jax.numpy as jnp

import manyfit as mf
from manyfit.scenarios import Regression, Treatment


def weighted(x, y):
    """Two stages, compiled. Its sandwich takes the weights as known, which widens intervals."""
    confounders, treated = x[:, :-1], x[:, -1]
    score = jax.nn.sigmoid(
        confounders @ mf.IWLS("binomial").fit(mf.Data(confounders, treated)).coef
    )
    weights = jnp.where(treated == 1, 1 / score, 1 / (1 - score))
    return mf.OLS().fit(mf.Data(x[:, [0, -1]], y, weights))


ols = {"method": mf.OLS(), "estimands": {"ate": "treatment"}}
study = mf.Study(
    Regression(coef=[0, 1, 0.5], n=300, treatment=Treatment(0.5, [0, "$strength", "$strength"])),
    {
        "Crude": ols | {"formula": "y ~ treatment"},
        "Adjusted": ols | {"formula": "y ~ treatment + x1 + x2"},
        "Weighted": {"function": weighted, "estimands": {"ate": 1}, "se": "hc0"},
    },
    grid={"strength": [0, 0.5, 1, 1.5]},
    replications=2000,
    labels={"strength": "Strength of confounding", "ate": "ATE"},
)

if __name__ == "__main__":
    results = study.run()
    print(results.table(["bias", "empirical_se", "rmse", "coverage"]))
    results.plot("rmse", x="strength", scale="log", path="propensity_weighting.png")
