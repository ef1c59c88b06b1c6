"""What ``manyfit.fit`` returns."""

import os
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from manyfit.api.diagnostics import Diagnostics
from manyfit.api.summaries import Summaries
from manyfit.core.callers import warn
from manyfit.core.checks import check_choice
from manyfit.core.status import Status
from manyfit.inference.overview import plot_data
from manyfit.report import summary
from manyfit.report.fit_plots import PANELS, diagnostic_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class FitWarning(UserWarning):
    """Some data sets have no fit. ``Result.status`` says which, and why."""


class Result(Diagnostics, Summaries):
    """Estimates with a row per data set, or without that axis if one data set was given.

    What is particular to the estimator, such as ``prior_df``, is in ``extra`` and can be read as
    an attribute. Everything else is computed when it is asked for, is NaN for a failed fit, and
    raises ``ValueError`` if it would not be valid for the estimator.
    """

    @property
    def failures(self) -> dict[Status, int]:
        """The number of failed data sets by cause."""
        return count_failures(self.status)

    def plot(self, panels: str | Sequence[str] | None = None, seed: int = 0) -> "Figure":
        """Diagnostic plots of one data set: "residuals", "qq" and, if it has them, "weights"."""
        panels = [panels] if isinstance(panels, str) else panels
        for panel in panels or ():
            check_choice("panel", panel, PANELS)
        if not self._alone:
            raise ValueError("plot shows one data set. Choose one, as in fit[0].plot().")
        if not (self.ok or self.partial):
            raise ValueError(f"There is nothing to plot: {Status(int(self.status)).explanation}.")
        title = f"{summary.describe(self.estimator)}: {self.labels.formula or self.labels.response}"
        values = self._compute(plot_data, seed=seed)
        return diagnostic_figure(values, panels, self.labels.rows, title)

    def save(
        self,
        path: str | os.PathLike[str],
        cov: str | bool | None = None,
        supplied: Collection[str] = (),
    ) -> None:
        """Write a JSON file, with none of the data, from which ``manyfit.load_fit`` can predict.

        ``cov`` names the covariance for intervals, or is False to leave it out. ``supplied`` names
        any functions or links of your own, which you will hand to ``load_fit``.
        """
        from manyfit.api.saved import save

        save(self, path, cov, supplied)

    def __repr__(self) -> str:
        name = type(self.estimator).__name__
        if self._alone:
            return f"<{name} fit: {Status(int(self.status)).name}, coef={self.coef}>"
        return (
            f"<{name} fits: {len(self.status):,} data sets, {sum(self.failures.values()):,} failed>"
        )


def count_failures(status: Any) -> dict[Status, int]:
    counts = np.bincount(np.ravel(np.asarray(status)))
    return {Status(code): int(count) for code, count in enumerate(counts) if code and count}


def warn_of_failures(status: Any, things: str = "fits", partial: Any = False) -> None:
    """Warn once, with the counts by cause. ``partial`` marks those that have partial answers."""
    if failures := count_failures(status):
        causes = "; ".join(
            f"{n:,} {code.name} ({code.explanation})" for code, n in failures.items()
        )
        message = f"{sum(failures.values()):,} of {np.size(status):,} {things} failed: {causes}."
        if count := np.count_nonzero(partial):
            have = "has a partial answer" if count == 1 else "have partial answers"
            message += f" Of those, {count:,} {have}, with NaN for what the data do not determine."
        warn(message, FitWarning)
