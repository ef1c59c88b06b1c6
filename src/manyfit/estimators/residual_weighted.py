"""One pass of least squares with weights from the residuals, and its ridge version."""

from dataclasses import KW_ONLY
from typing import Any

import jax.numpy as jnp

from manyfit.core.checks import check_number
from manyfit.core.data import Fit
from manyfit.core.estimator import Estimator
from manyfit.core.numerics import total
from manyfit.core.status import first
from manyfit.core.workspace import Workspace
from manyfit.estimators.linear import response
from manyfit.estimators.ols import least_squares
from manyfit.estimators.standardised import SHRUNKEN, shrink, standardise

_LEAST_RESIDUAL = 1e-6  # as a share of the mean absolute residual


class ResidualWLS(Estimator):
    """Least squares again, with weights 1/|e| from the least-squares residuals.

    Such weights leave no valid standard errors. ``reweight=False`` uses the known weights
    instead, and reports them.
    """

    _: KW_ONLY
    reweight: bool = True

    @property
    def caveat(self) -> str | None:
        if self.reweight:
            return "There are no standard errors: with weights from residuals they are too small."
        return None

    def check(self, n: int, p: int) -> None:
        if not isinstance(self.reweight, bool):
            raise ValueError(f"reweight must be True or False, not {self.reweight!r}.")
        super().check(n, p)

    def solve(self, work: Workspace) -> Fit:
        return work.share(residual_weighted if self.reweight else least_squares)


class WeightedRidge(ResidualWLS):
    """(Z'WZ + kP)⁻¹ Z'Wy with the weights of ``ResidualWLS`` (Holland 1973).

    Z is standardised without the weights. ``k`` is a number, or "hkb1975" for p s_W²/‖b_W‖² from
    the weighted fit.
    """

    k: Any = "hkb1975"

    @property
    def caveat(self) -> str:
        return super().caveat or SHRUNKEN

    def check(self, n: int, p: int) -> None:
        check_number("k", self.k, words=["hkb1975"], zero=True)
        super().check(n, p)

    def solve(self, work: Workspace) -> Fit:
        plain, k = super().solve(work), self.k
        scale, status = work.share(standardise, False), plain.status
        if isinstance(k, str):
            k = scale.rule_of_1975(plain.coef, plain.dispersion)
            variance = work.share(least_squares).dispersion
            status = first(status, scale.require_slopes(plain.coef, variance, work.factor))
        fit = shrink(work, scale, k, plain)
        return fit.replace(
            dispersion=plain.dispersion,
            status=first(status, fit.status),
            cov=None if self.reweight else plain.dispersion * fit.cov,
        )


def residual_weighted(work: Workspace) -> Fit:
    data, ols, design = work.share(response), work.share(least_squares), work.design
    residuals = data.target - design.predict(ols.coef)
    sizes = jnp.abs(data.standardise(residuals))
    mean = data.mean(sizes)
    weights = data.weigh(1 / jnp.maximum(sizes, jnp.where(mean > 0, _LEAST_RESIDUAL * mean, 1)))
    factor = design.factor(weights)
    coef = ols.coef + factor.solve(weights * residuals)
    coef += factor.solve(weights * (data.target - design.predict(coef)))
    squares = total(weights * (data.target - design.predict(coef)) ** 2)
    return Fit(
        coef,
        dispersion=squares / work.df_resid,
        deviance=squares,
        iterations=1,
        status=first(ols.status, factor.status),
        weights=weights,
    )
