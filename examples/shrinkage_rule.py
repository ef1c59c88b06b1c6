"""A new shrinkage rule in five lines, tried against the published ones.

In each replication all five estimators share one likelihood fit, and the four rules share one
eigendecomposition. Equal slopes flatter shrinkage, so opposed slopes are tried too.
"""

import jax.numpy as jnp

import manyfit as mf
from manyfit.scenarios import Collinear, Regression


class MedianRidge(mf.Shrinkage):
    def factors(self, fit):
        k = jnp.median(fit.dispersion / fit.alpha**2)
        return fit.eigenvalues / (fit.eigenvalues + k)


study = mf.Study(
    Regression(n=50, family="gamma", dispersion=0.5, design=Collinear(rho=0.99)),
    {
        "MLE": mf.IWLS("gamma"),
        "HKB": mf.GLMRidge("gamma"),
        "Liu": mf.Liu("gamma"),
        "KL": mf.KibriaLukman("gamma"),
        "median": MedianRidge("gamma"),
    },
    cells=[
        {"name": "equal", "coef": [0, 0.5, 0.5, 0.5, 0.5]},
        {"name": "opposed", "coef": [0, 2, -2, 2, -2]},
    ],
    replications=2000,
)
print(study.run().table("mse:all"))
