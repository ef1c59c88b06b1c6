"""The methods of ``Result`` that check a model's assumptions."""

from numbers import Integral
from typing import Any

import numpy as np

from manyfit import inference
from manyfit.api.inference import Inference
from manyfit.core.checks import check_count
from manyfit.core.clusters import label_codes
from manyfit.core.limits import MOST_BINS, MOST_RESAMPLES
from manyfit.core.types import Floats
from manyfit.inference.resampling import analyses
from manyfit.inference.wald import Test


class Diagnostics(Inference):
    """``seed`` fixes the resamples, and the jitter in the quantile residuals of counts."""

    def residuals(self, kind: str = "response", seed: int = 0) -> Floats:
        """``kind`` is "response", "pearson", "deviance", "weighted" or "quantile"."""
        return self._compute(inference.residuals, kind=kind, seed=seed)

    def bayes_weights(self) -> Floats:
        """The factor by which BWLS or BIWLS multiplied each row's classical weight."""
        return self._compute(inference.bayes_weights)

    def leverage(self) -> Floats:
        """The diagonal of the hat matrix of the fit's last weighted regression."""
        return self._compute(inference.leverage)

    def cooks_distance(self) -> Floats:
        return self._compute(inference.cooks_distance)

    def vif(self) -> Floats:
        """Variance inflation factors, in the order of ``coef``, with NaN for the intercept."""
        return self._compute(inference.vif)

    def levene(
        self,
        groups: Any = None,
        center: str = "median",
        residuals: str | None = None,
        seed: int = 0,
    ) -> Test:
        """Levene's test of equal spread around each group's "median" or "mean".

        ``groups`` is a label per row, or a number of bands by fitted value. The default is the
        estimator's own groups if it has any, else two bands.
        """
        settings: dict[str, Any] = {"center": center, "residuals": residuals, "seed": seed}
        if groups is None or isinstance(groups, Integral):
            return self._compute(inference.levene, groups=groups, **settings)
        self._check_index(groups=groups)
        labels, kept = np.asarray(groups), self.labels.rows
        n = self._data.unchecked.x.shape[-2]
        whole = n + self.labels.dropped
        if kept is not None and labels.shape == (whole,) and np.max(kept) < whole:
            labels = labels[kept]  # a column of the whole frame, of which some rows were dropped
        self._inputs.check_shape("groups", labels, (n,))
        codes = label_codes(labels)
        if codes.ndim == 2:
            return self._compute(inference.levene, {"groups": codes}, **settings)
        if not 0 < codes.max() < n - 1:
            raise ValueError("groups must have at least two labels, and fewer labels than rows.")
        return self._compute(inference.levene, groups=codes, **settings)

    def breusch_pagan(
        self, studentise: bool = True, residuals: str | None = None, seed: int = 0
    ) -> Test:
        """The test that squared residuals do not depend on X, in Koenker's form by default."""
        return self._compute(
            inference.breusch_pagan, studentise=studentise, residuals=residuals, seed=seed
        )

    def durbin_watson(self, alternative: str = "two-sided") -> Test:
        """The test for serial correlation in row order. "greater" looks for a positive one."""
        return self._compute(inference.durbin_watson, alternative=alternative)

    def ks_test(self, resamples: int = 999, seed: int = 0) -> Test:
        """Kolmogorov and Smirnov's test of fit, with its p-value from refits to simulated data."""
        return self._simulated(analyses.ks_test, resamples=resamples, seed=seed)

    def chi_square_test(self, bins: int | None = None, resamples: int = 999, seed: int = 0) -> Test:
        """Pearson's test of fit over bins of equal probability, with its p-value likewise."""
        return self._simulated(analyses.chi_square_test, bins=bins, resamples=resamples, seed=seed)

    def _simulated(self, test: Any, **settings: Any) -> Test:
        check_count("resamples", settings["resamples"], least=1, most=MOST_RESAMPLES)
        check_count("bins", settings.get("bins"), least=2, words=[None], most=MOST_BINS)
        more = analyses.working_numbers(self.estimator, *self._data.unchecked.x.shape[-2:])
        return self._compute(test, more_numbers=more, **settings)
