"""Robust standard errors in a small sample: the design of Angrist and Pischke's table 8.1.1.

Three of thirty are treated, to no effect. The treated have SD 1 and the controls 0.5. Every 5%
test rejects too often: 0.253, 0.216, 0.205, 0.162 and 0.118 of the time, in the order below, with
mean standard errors of 0.331, 0.433, 0.448, 0.525 and 0.638.
"""

import jax
import jax.numpy as jnp

import manyfit as mf


def experiment(key):
    treated = jnp.arange(30) < 3
    y = jnp.where(treated, 1, 0.5) * jax.random.normal(key, (30,))
    return jnp.column_stack([jnp.ones(30), treated]), y, jnp.zeros(2)


robust = {f"HC{i}": {"method": mf.OLS(), "se": f"hc{i}"} for i in range(4)}
study = mf.Study(experiment, {"conventional": mf.OLS()} | robust, replications=50_000)
print(study.run().table(["mean_se:x1", "size:x1"]))
