"""The methods of ``Result`` that predict."""

from typing import Any

import numpy as np

from manyfit import inference
from manyfit.api.estimates import Estimates
from manyfit.batch.arrays import as_numbers
from manyfit.batch.transfer import Numbers
from manyfit.core.checks import check_level
from manyfit.core.indexes import check_column_order, index_of, shared_index
from manyfit.core.limits import check_memory
from manyfit.core.types import Floats
from manyfit.inference.prediction import Prediction


class Predictions(Estimates):
    def predict(self, new: Any = None, offset: Any = None, scale: str = "response") -> Floats:
        """The mean at the data, or at ``new``: a design, or a frame if a formula was fitted.

        ``scale="link"`` gives the linear predictor.
        """
        return self._at(inference.predict, new, offset, scale=scale)

    def predict_interval(
        self,
        new: Any = None,
        offset: Any = None,
        scale: str = "response",
        level: float = 0.95,
        cov: str | None = None,
    ) -> Prediction:
        """``predict``, with a confidence interval for the mean and a standard error."""
        settings = {"scale": scale, "level": check_level(level), "cov": cov}
        return self._at(inference.predict_interval, new, offset, **settings)

    def _at(self, statistic: Any, new: Any, offset: Any, **settings: Any) -> Any:
        data = self._data.unchecked
        rows, p = data.x.shape[-2:]
        parts = {}
        if new is None:
            self._check_index(offset=offset)
        else:
            shared_index(index_of(new), {"offset": offset}, "new")
            check_column_order(self._column_index, new)
            if self.labels.encode is not None and not _is_array(new):
                new, encoded = self.labels.encode(new)
                if offset is not None and encoded is not None:
                    raise ValueError("offset cannot be given: it is read from the new frame.")
                offset = encoded if offset is None else offset
            new = as_numbers("new", new)
            new = new[None] if new.ndim == 1 else new
            rows = new.shape[-2] if new.ndim > 1 else 0
            check_memory(f"Predicting {rows:,} rows", 8 * rows * (p + 4))
            parts["x"] = self._check_batch("new", new, (max(rows, 1), p))
            if offset is None and data.offset is not None:
                raise ValueError("The fit has an offset, so give offset for the new rows too.")
        if offset is not None:
            offset = as_numbers("offset", offset)
            offset = np.broadcast_to(offset, rows) if offset.ndim == 0 else offset
            parts["offset"] = self._check_batch("offset", offset, (rows,))
        batched = {name: Numbers(part) for name, (part, each) in parts.items() if each}
        settings |= {k: np.asarray(part, float) for k, (part, each) in parts.items() if not each}
        more = 0 if new is None else rows * (p + 4)
        return self._compute(statistic, batched, more_numbers=more, **settings)

    def _check_batch(self, name: str, array: Any, shape: tuple[int, ...]) -> tuple[Any, bool]:
        """The array, and whether it has a row per data set."""
        allowed = [shape] if self._alone else [shape, (len(self.status), *shape)]
        if array.shape not in allowed:
            shapes = " or ".join(map(str, allowed))
            raise ValueError(f"{name} must have shape {shapes}, not {array.shape}.")
        return array, array.shape != shape


def _is_array(value: Any) -> bool:
    return isinstance(value, list | tuple) or hasattr(value, "__array_namespace__")
