"""Any likelihood: beta regression on 2,000 data sets, with standard errors from the Hessian."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

import manyfit as mf


def loglik(params, x, y):
    mean, precision = jax.nn.sigmoid(x @ params[:-1]), jnp.exp(params[-1])
    return stats.beta.logpdf(y, mean * precision, (1 - mean) * precision)


rng = np.random.default_rng(0)
X = np.column_stack([np.ones(100), rng.normal(size=100)])
truth = np.array([-0.5, 0.8, np.log(20)])
mean = 1 / (1 + np.exp(-X @ truth[:-1]))
y = rng.beta(20 * mean, 20 * (1 - mean), size=(2000, 100))

fit = mf.fit(mf.MLE(loglik, start=np.zeros(3)), X, y)

print(f"{'':<15}{'truth':>8}{'mean':>8}{'SD':>8}{'mean SE':>9}")
for j, name in enumerate(["intercept", "slope", "log precision"]):
    coef, se = fit.coef[:, j], fit.se[:, j]
    print(f"{name:<15}{truth[j]:>8.3f}{coef.mean():>8.3f}{coef.std():>8.3f}{se.mean():>9.3f}")
