"""Ridge regression joined to M-estimation."""

from manyfit.core.data import Fit
from manyfit.core.numerics import total
from manyfit.core.status import first
from manyfit.core.workspace import Workspace
from manyfit.estimators.linear import response
from manyfit.estimators.ols import least_squares
from manyfit.estimators.robust import MEstimator
from manyfit.estimators.standardised import SHRUNKEN, shrink, standardise


class RobustRidge(MEstimator):
    """Least squares, shrunk by the 1975 rule at the M-estimate: k = p s_M²/‖b_M‖².

    s_M² is the M-estimate's residual mean square. Outliers still act on the fit that is shrunk,
    so prefer ``RidgeM``.
    """

    @property
    def caveat(self) -> str:
        return SHRUNKEN

    def solve(self, work: Workspace) -> Fit:
        robust, scale = self.estimate(work).fit, work.share(standardise)
        residuals = work.share(response).residuals(work.design.predict(robust.coef))
        variance = total(residuals**2) / work.df_resid
        ols = work.share(least_squares)
        fit = shrink(work, scale, scale.rule_of_1975(robust.coef, variance), ols)
        sloped = scale.require_slopes(robust.coef, robust.dispersion, work.factor)
        return fit.replace(
            dispersion=ols.dispersion,
            iterations=robust.iterations,
            status=first(robust.status, sloped, fit.status),
            cov=ols.dispersion * fit.cov,
            extra=fit.extra | robust.extra,
        )


class RidgeM(MEstimator):
    """The M-estimate, shrunk: (S + kP)⁻¹ S b_M with k = p A²/‖b_M‖² (Silvapulle 1991).

    A² S⁻¹ is the M-estimate's covariance.
    """

    @property
    def caveat(self) -> str:
        return SHRUNKEN

    def solve(self, work: Workspace) -> Fit:
        estimate, scale = self.estimate(work), work.share(standardise)
        robust, variance = estimate.fit, estimate.variance
        k = scale.rule_of_1975(robust.coef, variance)
        fit = shrink(work, scale, k, work.share(least_squares), robust.coef)
        sloped = scale.require_slopes(robust.coef, variance, work.factor)
        return fit.replace(
            dispersion=robust.dispersion,
            iterations=robust.iterations,
            status=first(robust.status, sloped, fit.status),
            cov=estimate.covariance(fit.cov),
            weights=robust.weights,
            extra=fit.extra | robust.extra,
        )
