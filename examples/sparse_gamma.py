"""Recover five slopes from five hundred in a gamma regression, and plot them beside the truth."""

import manyfit as mf
from manyfit.scenarios import Normal, SparseGamma

scenario = SparseGamma(n=200, p=500, size=5, design=Normal(correlation=0.8, structure="ar"))
estimator = mf.BestSubset("gamma", link="inverse", size=5)
study = mf.Study(scenario, {"swaps": estimator}, seed=1)

replay = study.replay(0)
coef, truth = replay.fits["swaps"].coef, replay.truth
for name, value in mf.support_recovery(coef[1:], truth[1:])._asdict().items():
    print(f"{name:<22}{value:g}")
mf.plot_support(coef[1:], truth[1:]).savefig("sparse_gamma.png", dpi=150)
print("Wrote sparse_gamma.png")
