"""Ordinary least squares."""

import jax.numpy as jnp

from manyfit.core.data import Fit
from manyfit.core.estimator import Estimator
from manyfit.core.numerics import total
from manyfit.core.workspace import Workspace
from manyfit.models.glm import Model


class OLS(Estimator):
    """Least squares of y - offset on X, under the known weights if there are any."""

    @property
    def model(self) -> Model:
        return Model.named("gaussian")

    def solve(self, work: Workspace) -> Fit:
        return work.share(least_squares)


def least_squares(work: Workspace) -> Fit:
    rows = work.rows
    target = rows.minus_offset(rows.y)
    coef = work.regress_exactly(target)
    squares = total(rows.weigh((target - work.design.predict(coef)) ** 2))
    dispersion = squares / work.df_resid
    return Fit(
        coef,
        dispersion=dispersion,
        deviance=squares,
        iterations=1,
        status=work.status,
        cov=dispersion * work.factor.inverse,
        weights=rows.weigh(jnp.ones_like(target)),
    )
