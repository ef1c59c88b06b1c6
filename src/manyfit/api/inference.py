"""The methods of ``Result`` for tests, intervals and measures of fit."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from manyfit import inference
from manyfit.api.effects import Effects
from manyfit.core.checks import check_choice, check_level
from manyfit.core.habits import refusing_habits
from manyfit.core.types import Floats
from manyfit.estimators.clustered import CLUSTERED
from manyfit.families.gamma import Shape
from manyfit.inference.covariance import named
from manyfit.inference.hypotheses import restrictions
from manyfit.inference.overview import MEASURES, overview
from manyfit.inference.profile import METHODS, Method
from manyfit.inference.wald import Test
from manyfit.report.coefficients import coefficient_columns

if TYPE_CHECKING:
    from manyfit.api.across.moderation import Moderated


class Inference(Effects):
    """Wherever it appears, ``cov`` is "model", the estimator's own, "hc0" to "hc3", "cr1" or "cr2".

    The default is ``cov_type``, which is "model" unless the fit has clusters.
    """

    def covariance(self, cov: str | None = None) -> Floats:
        cov = named(cov, self.cov_type)
        return self.cov if cov == self.cov_type else self._compute(inference.covariance, cov=cov)

    def standard_errors(self, cov: str | None = None) -> Floats:
        cov = named(cov, self.cov_type)
        if cov in self._overviews:
            return self._overviews[cov]["se"]
        return (
            self.se if cov == self.cov_type else self._compute(inference.standard_errors, cov=cov)
        )

    def degrees_of_freedom(self, cov: str | None = None) -> Floats:
        """Of each coefficient's t statistic. They are infinite for a z statistic."""
        df = self._df(cov)
        return np.broadcast_to(df if df.ndim == self.coef.ndim else df[..., None], self.coef.shape)

    def _df(self, cov: str | None) -> np.ndarray:
        if (cov := named(cov, self.cov_type)) in CLUSTERED:
            if cov == self.cov_type:
                return np.asarray(self._shown(self._fit.df), float)
            return np.asarray(self._compute(inference.degrees_of_freedom, cov=cov))
        df = np.asarray(self.df_resid, float)
        return np.full_like(df, np.inf) if self.estimator.fixed_dispersion else df

    def _method(self, cov: str | None, method: Method | None) -> Method:
        usual = named(cov, self.cov_type) == "model" == self.cov_type
        if method is None:
            return "profile" if usual and self.estimator.profiles_by_default else "wald"
        check_choice("method", method, METHODS)
        if method == "profile" and not usual:
            raise ValueError(
                "Profile intervals rest on the model's likelihood, so they cannot go with the "
                f'{cov or self.cov_type} covariance. Use method="wald".'
            )
        return method

    def _columns(
        self, level: float = 0.95, cov: str | None = None, method: Method | None = None
    ) -> dict[str, np.ndarray]:
        level, method = check_level(level), self._method(cov, method)
        columns = coefficient_columns(self.coef, self.standard_errors(cov), self._df(cov), level)
        if method == "wald":
            return columns
        low, high = np.moveaxis(self.conf_int(level, cov, method), -1, 0)
        return columns | self._profile_tests | {"conf_low": low, "conf_high": high}

    @cached_property
    def _profile_tests(self) -> dict[str, np.ndarray]:
        test = self._compute(inference.profile_tests)
        return {"statistic": np.asarray(test.statistic), "p_value": np.asarray(test.p_value)}

    @property
    def _tests(self) -> dict[str, np.ndarray]:
        return self._columns() if self._method(None, None) == "wald" else self._profile_tests

    @cached_property
    def statistic(self) -> Floats:
        """Each coefficient's t statistic, or z if the family fixes the dispersion."""
        return self._tests["statistic"]

    @cached_property
    def p_value(self) -> Floats:
        """Two-sided, for each coefficient being zero."""
        return self._tests["p_value"]

    @refusing_habits
    def conf_int(
        self, level: float = 0.95, cov: str | None = None, method: Method | None = None
    ) -> Floats:
        """``(..., p, 2)``: the lower and upper limits.

        ``method`` is "wald", from t or z, or "profile". The estimator declares the default.
        """
        if self._method(cov, method) == "profile":
            return np.asarray(self._compute(inference.profile_interval, level=check_level(level)))
        columns = self._columns(level, cov, "wald")
        return np.stack([columns["conf_low"], columns["conf_high"]], axis=-1)

    def wald_test(self, hypothesis: Any, value: Any = None, cov: str | None = None) -> Test:
        """The F test of linear restrictions.

        ``hypothesis`` is text such as ``"a = b, c = 1"``, the name of a term or factor, a list of
        those, or a matrix whose product with the coefficients is ``value`` (zero by default).
        """
        matrix, value = restrictions(hypothesis, value, self.labels.terms)
        return self._compute(inference.wald_test, matrix=matrix, value=value, cov=cov)

    def f_test(self, cov: str | None = None) -> Test:
        """The Wald test that every slope is zero. For least squares it is the usual F test."""
        return self._compute(inference.f_test, cov=cov)

    def moderated(self, trend: Any = False) -> "Moderated":
        """A batch's tests, with each dispersion shrunk towards the others', as by limma's eBayes.

        With ``trend=True`` they are shrunk towards a curve in the mean response. ``trend`` can also
        be a number for each data set, for that curve to follow.
        """
        from manyfit.api.across.moderation import Moderated

        return Moderated(self, trend)

    def _overview(self, cov: str | None = None) -> dict[str, Any]:
        cov = named(cov, self.cov_type)
        if cov not in self._overviews:
            self._overviews[cov] = self._compute(overview, cov=cov)
        return self._overviews[cov]

    def _measure(self, name: str) -> Any:
        # For one data set the cost is all in compiling, so the measures share one program.
        if self._alone and name in self._overview():
            return self._overview()[name]
        return self._compute(MEASURES[name])

    @cached_property
    def r2(self) -> Floats:
        """R² on the scale of y under the known weights alone, so that estimators compare."""
        return self._measure("r2")

    @cached_property
    def null_deviance(self) -> Floats:
        """The deviance with only the intercept, if X has one, and the offset."""
        return self._measure("null_deviance")

    @cached_property
    def loglik(self) -> Floats:
        """The log-likelihood at these coefficients, with all its constants."""
        return self.extra["loglik"] if "loglik" in self.extra else self._measure("loglik")

    @cached_property
    def aic(self) -> Floats:
        """An estimated dispersion, theta or power counts as a parameter."""
        return self._measure("aic")

    @cached_property
    def bic(self) -> Floats:
        return self._measure("bic")

    def gamma_shape(self) -> Shape:
        """The maximum-likelihood shape of a gamma response, and its standard error."""
        return self._compute(inference.gamma_shape)
