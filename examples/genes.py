"""Which of 5,000 genes respond to a treatment, from read counts in ten samples."""

import warnings

import numpy as np
import pandas as pd

import manyfit as mf

rng = np.random.default_rng(0)
genes = 5000
design = pd.DataFrame({"Intercept": 1.0, "treated": np.repeat([0, 1], 5)})
depth = rng.lognormal(0, 0.3, 10)  # each sample's library size, relative to the others'
level = rng.lognormal(3, 2.5, genes)
effect = np.where(rng.random(genes) < 0.1, rng.normal(0, 1.5, genes), 0)
mean = np.outer(level, depth) * np.exp(np.outer(effect, design.treated))
shape = (rng.lognormal(0, 0.3, genes) / (0.05 + 0.5 / level))[:, None]
counts = rng.poisson(rng.gamma(shape, mean / shape))

theta = mf.shrink_theta(design, counts, offset=np.log(depth))
estimator = mf.IWLS("negative_binomial", theta=mf.each(theta))
with warnings.catch_warnings(action="ignore", category=mf.FitWarning):  # they are counted below
    fit = mf.fit(estimator, design, counts, offset=np.log(depth))
test = fit.lr_test("treated")

table = pd.DataFrame(
    {
        "mean_count": counts.mean(axis=1),
        "theta": theta,
        "log2_fold_change": fit.coef[:, 1] / np.log(2),
        "p_value": test.p_value,
        "p_adjusted": test.adjusted(),
    }
)
print(table.nsmallest(5, "p_value"))
found = table.p_adjusted < 0.05
print(f"\n{found.sum()} genes are found, of which {np.mean(effect[found] == 0):.1%} are false.")
print(f"{fit.partial.sum()} are zero in a group. They have no fold change, but do have a test:")
print(table[fit.partial].nsmallest(3, "p_value"))
