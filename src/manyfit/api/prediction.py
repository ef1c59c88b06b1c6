"""The methods of ``Result`` that predict, now or in another process."""

from functools import cached_property
from typing import Any

import jax
import numpy as np

from manyfit.api.estimates import Estimates
from manyfit.batch.layout import engine_settings
from manyfit.batch.partial import estimability
from manyfit.core.each import select
from manyfit.core.estimability import Estimability
from manyfit.estimators.clustered import CLUSTERED
from manyfit.families.links import Link
from manyfit.inference.covariance import named
from manyfit.inference.prediction import MeanFunction, check_predicts
from manyfit.serving.errors import Errors, errors_of, is_well_conditioned
from manyfit.serving.means import Means
from manyfit.serving.predicting import Predicting
from manyfit.serving.rows import Inputs, Rows, as_design


def _on_host(tree: Any) -> Any:
    """With NumPy arrays, and float64 for any of lower precision."""

    def convert(leaf: Any) -> np.ndarray:
        leaf = np.asarray(leaf)
        return leaf.astype(np.float64, copy=False) if leaf.dtype.kind == "f" else leaf

    return jax.tree.map(convert, tree)


class Predictions(Estimates, Predicting):
    @cached_property
    def _inputs(self) -> Inputs:
        data, labels = self._data.unchecked, self.labels
        count = None if self._alone else len(self.status)
        has_offset = data.offset is not None
        return Inputs(data.x.shape[-1], count, has_offset, labels.columns, labels.encode)

    @cached_property
    def _solution(self) -> np.ndarray:
        check_predicts(self.estimator)
        partial = self._fit.partial
        return _on_host(self._fit.coef if partial is None else partial.solution)

    @cached_property
    def _rules(self) -> dict[int, Estimability]:
        if self._fit.partial is None:
            return {}
        with engine_settings():
            return estimability(self._as_fitted, self._data.data, self._fit, **self._options)

    @cached_property
    def _means(self) -> Means:
        function = self._mean_function()
        if not isinstance(function.source, Link):
            function = function.replace(source=self.estimator)  # with each data set's settings
        fit = _on_host(self._fit.replace(cov=None, weights=None, partial=None))
        return Means(function, fit, self._mean_function)

    def _mean_function(self) -> MeanFunction:
        return MeanFunction.of(select(self._as_fitted, 0))

    @cached_property
    def _known_errors(self) -> dict[str, Errors]:
        return {}

    def _errors(self, cov: str | None) -> Errors:
        if (cov := named(cov, self.cov_type)) not in self._known_errors:
            self._known_errors[cov] = self._kept_errors(cov) or self._computed_errors(cov)
        return self._known_errors[cov]

    def _kept_errors(self, cov: str) -> Errors | None:
        """The fit's own covariance, if it will do, for that needs no further program."""
        matrices = self._fit.cov
        if cov != self.cov_type or cov in CLUSTERED or matrices is None or np.any(self.partial):
            return None
        matrices = np.asarray(matrices)
        if self._options["dtype"] != np.float64 or not is_well_conditioned(matrices):
            return None
        df = _on_host(self._fit.df_resid)
        known = select(self.estimator, 0).fixed_dispersion
        return Errors(matrices, None, np.full_like(df, np.inf) if known else df)

    def _computed_errors(self, cov: str) -> Errors:
        errors = _on_host(self._compute(errors_of, cov=cov))
        errors = jax.tree.map(lambda leaf: leaf[None], errors) if self._alone else errors
        return errors.simplified()

    def _rows(self, new: Any, offset: Any) -> Rows:
        if new is not None:
            return self._inputs.rows(new, offset)
        self._check_index(offset=offset)
        data = self._data.data
        offset = data.offset if offset is None else offset
        rows = Rows(as_design("X", data.x), self._inputs.offset(offset, data.x.shape[-2]))
        # A row of weight zero need not be like any that was fitted.
        if self._fit.partial is None or not (data.weights is None or np.all(data.weights)):
            return rows
        return rows._replace(aside=np.asarray(self._fit.partial.aside))

    def _delivered(self, values: np.ndarray) -> Any:
        values = super()._delivered(values)
        if not self._options.get("on_device"):
            return values
        with engine_settings():
            return jax.device_put(values)
