"""Tune a ridge penalty by gradient descent on the cross-validated error, with optax.

A fold is left out by giving its rows weight zero, so all five fits are one vmap over one design.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import manyfit as mf

jax.config.update("jax_enable_x64", True)

rng = np.random.default_rng(0)
n, p = 60, 6
x = np.column_stack([np.ones(n), rng.normal(size=(n, 1)) + 0.2 * rng.normal(size=(n, p))])
y = x @ np.r_[1, np.full(p, 0.5)] + 2 * rng.normal(size=n)
training = np.arange(n) % 5 != np.arange(5)[:, None]


def cross_validated_error(log_k):
    def held_out(weights):
        fit = mf.Ridge(k=jnp.exp(log_k)).fit(mf.Data(x, y, weights))
        return jnp.sum((1 - weights) * (y - x @ fit.coef) ** 2)

    return jax.vmap(held_out)(training.astype(float)).sum() / n


optimiser = optax.adam(0.2)


@jax.jit
def step(log_k, state):
    error, gradient = jax.value_and_grad(cross_validated_error)(log_k)
    update, state = optimiser.update(gradient, state)
    return optax.apply_updates(log_k, update), state, error


log_k = np.log(1e-3)
state = optimiser.init(log_k)
for turn in range(151):
    k = np.exp(log_k)
    log_k, state, error = step(log_k, state)
    if turn % 30 == 0:
        print(f"step {turn:>3}   k = {k:.4f}   cross-validated MSE = {error:.4f}")
