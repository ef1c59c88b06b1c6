"""Expectile regression: least squares that weighs the two signs of a residual unequally."""

import jax.numpy as jnp

from manyfit.extend import LossMinimiser, Model, check_number


class Expectile(LossMinimiser):
    """Residuals above the fit have weight ``tau``, and those below it 1 - tau."""

    tau: float = 0.5

    model = Model.named("gaussian")  # for predictions and residuals

    def check(self, n, p):
        check_number("tau", self.tau)
        check_number("1 - tau", 1 - self.tau)
        super().check(n, p)

    def loss(self, y, eta):
        return jnp.where(y > eta, self.tau, 1 - self.tau) * (y - eta) ** 2
