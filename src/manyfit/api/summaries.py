"""The methods of ``Result`` that report a fit."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from manyfit.api.inference import Inference
from manyfit.core.checks import Unavailable, check_level
from manyfit.inference.covariance import named
from manyfit.inference.multiplicity import Adjustment
from manyfit.inference.nested import Gain, is_classical
from manyfit.inference.profile import Method
from manyfit.inference.wald import Test
from manyfit.report.coefficients import f_tail, tidy_frame, with_adjusted
from manyfit.report.summary import Described, FitSummary, summarise

if TYPE_CHECKING:
    import pandas as pd


class Summaries(Inference):
    def tidy(
        self,
        level: float = 0.95,
        cov: str | None = None,
        method: Method | None = None,
        adjust: Adjustment | None = None,
    ) -> "pd.DataFrame":
        """A row per coefficient, and for a batch per data set and coefficient.

        ``adjust``, such as "bh", adds ``p_adjusted``: each term's, across the data sets.
        """
        columns = with_adjusted(self._columns(level, cov, method), adjust)
        return tidy_frame(self.labels.terms, columns, self.status)

    def summary(
        self, level: float = 0.95, cov: str | None = None, method: Method | None = None
    ) -> FitSummary:
        """A report to print, or to show in a notebook. A batch is summarised over its data sets."""
        return summarise(self._described(level, cov, method))

    def _described(self, level: float, cov: str | None, method: Method | None = None) -> Described:
        level, method, cov = (
            check_level(level),
            self._method(cov, method),
            named(cov, self.cov_type),
        )
        status, labels = np.asarray(self.status), self.labels
        partial = np.asarray(self.partial)
        measures = self._measures(cov) if self._alone and (self.ok or partial) else {}
        return Described(
            self.estimator, labels.terms, self._columns(level, cov, method), status, partial,
            self._data.unchecked.x.shape[-2], level, cov, measures,
            labels.response, labels.formula, labels.dropped, labels.cause, method,
        )  # fmt: skip

    def _measures(self, cov: str) -> dict[str, float]:
        own = {"dispersion": self.dispersion, "deviance": self.deviance, **self.extra}
        found = {name: value for name, value in own.items() if not np.isnan(value).any()}
        found |= {"df_resid": self.df_resid, **self._overview(cov)}
        model = self.estimator.model
        normal = model is None or model.family.variance_power == 0
        if not normal:
            found.pop("durbin_watson", None)
        wald = found.pop("f", None)
        if (test := None if normal else self._overall_ratio(found, cov)) is not None:
            name = "lr" if test.df_resid is None else "lr_f"
            found |= {name: test.statistic, "lr_p_value": test.p_value, "df_model": test.df}
        elif wald is not None:
            df, known = found["df_model"], self.estimator.fixed_dispersion and "df_f" not in found
            p_value = f_tail(wald, df, np.inf if known else found.get("df_f", self.df_resid))
            name = "wald" if known else "f"
            found |= {name: wald * df if known else wald, f"{name}_p_value": p_value}
        measures = {name: float(value) for name, value in found.items() if np.ndim(value) == 0}
        return {k: v for k, v in measures.items() if not (self.partial and np.isnan(v))}

    def _overall_ratio(self, found: dict[str, Any], cov: str) -> Test | None:
        """The likelihood-ratio test of all the slopes, where the errors rest on the likelihood."""
        model = self.estimator.model
        if model is None or not cov == "model" == self.cov_type:
            return None
        if is_classical(self.estimator) and not model.family.unknown:  # with no further program
            fall = np.maximum(found["null_deviance"] - self.deviance, 0)
            return self._test(Gain(np.asarray(fall), np.asarray(found["df_model"])))
        with suppress(Unavailable):
            return self.lr_test()
        return None
