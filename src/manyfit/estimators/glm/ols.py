"""Ordinary least squares."""

import jax.numpy as jnp
from jax import Array

from manyfit.core.data import Fit
from manyfit.estimators.contract import Estimator
from manyfit.estimators.equations import Equations
from manyfit.estimators.fitted import Fitted
from manyfit.families.model import Model
from manyfit.numerics.sums import total
from manyfit.solve.workspace import Workspace


class LinearEstimator(Estimator, abstract=True):
    """Its residuals are tested against normal errors, but it claims no likelihood."""

    @property
    def model(self) -> Model:
        return Model.named("gaussian")

    def log_likelihood(self, fitted: Fitted) -> Array:
        raise self.lacks("likelihood")


class OLS(LinearEstimator):
    """Least squares of y - offset on X, under the known weights if there are any."""

    paddable = True
    takes_sparse = True
    maximises_likelihood = True

    def solve(self, work: Workspace) -> Fit:
        return work.share(least_squares)

    def equations(self, fitted: Fitted) -> Equations:
        # As in clubSandwich for lm, since weights given to least squares are often not precisions.
        return fitted.score_equations._replace(variance=None, equal_variances=True)

    def parameters(self, fitted: Fitted) -> Array:
        return fitted.model_parameters

    def log_likelihood(self, fitted: Fitted) -> Array:
        return fitted.family_loglik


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
