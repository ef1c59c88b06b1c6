"""What ``manyfit.fit`` returns."""

import warnings
from functools import cached_property
from typing import Any

import jax
import numpy as np

from manyfit.api.labels import Labels
from manyfit.batch.arrays import Snapshot, batch_size
from manyfit.batch.fitting import fit_batch
from manyfit.core.data import Fit
from manyfit.core.estimator import Estimator
from manyfit.core.status import Status


class FitWarning(UserWarning):
    """Some data sets have no fit. ``Result.status`` says which, and why."""


class Result:
    """Estimates with a row per data set, or without that axis if one data set was given.

    What is particular to the estimator, such as ``prior_df``, is in ``extra`` and can be read as
    an attribute. ``cov`` and ``weights`` are computed when first asked for.
    """

    def __init__(
        self,
        estimator: Estimator,
        data: Snapshot,
        fit: Fit,
        options: dict[str, Any],
        labels: Labels | None = None,
    ) -> None:
        self.labels = labels or Labels.numbered(fit.coef.shape[-1])
        self.estimator = estimator
        self._data, self._fit, self._options = data, fit, options
        self._alone = batch_size(data.unchecked) is None
        shown = self._shown(fit.replace(cov=None))
        self.coef, self.se = shown.coef, shown.se
        self.dispersion, self.deviance = shown.dispersion, shown.deviance
        self.iterations, self.status, self.df_resid = shown.iterations, shown.status, shown.df_resid
        self.extra: dict[str, Any] = shown.extra

    def _shown(self, batched: Any) -> Any:
        return jax.tree.map(lambda array: array[0], batched) if self._alone else batched

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["extra"][name]
        except KeyError:
            raise AttributeError(f"this result has no {name!r}") from None

    @property
    def ok(self) -> Any:
        """Whether each data set has a fit."""
        return self.status == Status.OK

    @property
    def failures(self) -> dict[Status, int]:
        """The number of failed data sets by cause."""
        return count_failures(self.status)

    def _detail(self, name: str) -> Any:
        """``cov`` or ``weights`` with its batch axis, from a second fit if it was not kept."""
        if getattr(self._fit, name) is None:
            wanted = {f"with_{name}": True}
            again = fit_batch(self.estimator, self._data.data, **wanted, **self._options)
            if getattr(again, name) is None:
                raise ValueError(f"{type(self.estimator).__name__} has no {name}.")
            self._fit = self._fit.replace(**{name: getattr(again, name)})
        return getattr(self._fit, name)

    @cached_property
    def cov(self) -> Any:
        """The covariance of the coefficients."""
        return self._shown(self._detail("cov"))

    @cached_property
    def weights(self) -> Any:
        """The final least-squares weight of each observation."""
        return self._shown(self._detail("weights"))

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


def warn_of_failures(status: Any, things: str = "fits", stacklevel: int = 3) -> None:
    """Warn once, with the counts by cause."""
    if failures := count_failures(status):
        causes = "; ".join(
            f"{n:,} {code.name} ({code.explanation})" for code, n in failures.items()
        )
        message = f"{sum(failures.values()):,} of {np.size(status):,} {things} failed: {causes}."
        warnings.warn(message, FitWarning, stacklevel=stacklevel)
