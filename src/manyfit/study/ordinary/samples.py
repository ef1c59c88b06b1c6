"""One replication's data on the host, as ordinary Python draws and reads them."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from manyfit.study.ordinary.names import BadReturn, check_named, columns_of_arrays

if TYPE_CHECKING:
    import pandas as pd

_FORMS = (
    "The function must return (columns, truths), where the columns are a dict or a data frame, "
    "or else (x, y, truth)."
)


class Sample(NamedTuple):
    """``data`` is a frame or a dict of columns, or with ``arrays`` the fields of a ``Data``."""

    data: Any
    truth: Any  # a vector, or numbers by name
    extra: dict[str, Any]
    arrays: bool
    test: "Sample | None" = None

    @property
    def rows(self) -> int:
        return len(self.data[next(iter(self.data))])

    @property
    def outline(self) -> tuple[Any, ...]:
        """What must be the same in every replication of a cell."""
        columns = [*self.data, *([self.data["x"].shape[1]] if self.arrays else [])]
        truths = sorted(self.truth) if isinstance(self.truth, Mapping) else len(self.truth)
        return frozenset(columns), truths, sorted(self.extra), self.test and self.test.outline[0]

    @property
    def has_intercept(self) -> bool:
        return self.arrays and bool((self.data["x"][:, 0] == 1).all())

    def columns(self, terms: Sequence[str] | None) -> Any:
        return columns_of_arrays(self.data, terms) if self.arrays else self.data

    def frame(self, terms: Sequence[str] | None) -> "pd.DataFrame":
        """A copy, which its reader is free to change."""
        import pandas as pd

        columns = self.columns(terms)
        if not isinstance(columns, dict):
            return columns.copy()
        # Making an index of text would take most of the time.
        frame = pd.DataFrame(dict(enumerate(columns.values())), copy=True)
        frame.columns = _index(tuple(columns)).view()
        return frame


@lru_cache(maxsize=16)
def _index(names: tuple[str, ...]) -> "pd.Index":
    import pandas as pd

    return pd.Index(names)


def as_sample(returned: Any) -> Sample:
    """Copied, since the function may write its next draws into the same arrays."""
    if _is_ours(returned, "Draw"):
        test = None if returned.test is None else as_sample(returned.test)
        return _sample(returned.data, returned.truth, returned.extra)._replace(test=test)
    match returned:
        case (data, truth):
            return _sample(data, truth, {})
        case (data, truth, test) if isinstance(truth, Mapping) or _is_ours(data, "Data"):
            return _sample(data, truth, {})._replace(test=_sample(test, truth, {}))
        case (x, y, truth):
            return _of_arrays({"x": x, "y": y}, truth, {})
    raise BadReturn(_FORMS)


def _is_ours(item: Any, name: str) -> bool:
    """Asked without importing the class, which would bring JAX into every worker."""
    return type(item).__name__ == name and type(item).__module__.startswith("manyfit.")


def _sample(data: Any, truth: Any, extra: Mapping[str, Any]) -> Sample:
    if _is_ours(data, "Data"):
        return _of_arrays({k: v for k, v in vars(data).items() if v is not None}, truth, extra)
    if isinstance(data, Mapping):
        check_named(data, truth)
        data = {name: _column(column) for name, column in data.items()}
    else:
        data = _frame(data)
        check_named(dict.fromkeys(data.columns, data.index), truth)
    return Sample(data, _truth(truth), _truth(extra), False)


def _column(values: Any) -> Any:
    """A series gives up its index, so that rows are matched by position."""
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(float), np.nan)
    values = getattr(values, "values", values)
    if hasattr(values, "isna"):  # one of pandas' own arrays, such as a categorical
        return values.copy()
    array = np.array(values)
    # Beside text, NumPy would spell out a NaN.
    return np.array(values, object) if array.dtype.kind == "U" else array


def _frame(data: Any) -> "pd.DataFrame":
    import pandas as pd

    if not isinstance(data, pd.DataFrame):
        import narwhals as nw

        if not isinstance(data := nw.from_native(data, pass_through=True), nw.DataFrame):
            raise BadReturn(_FORMS)
        data = data.to_pandas()
    if data.columns.has_duplicates:
        raise BadReturn(f"Two columns are named {data.columns[data.columns.duplicated()][0]!r}.")
    return data.copy()


def _of_arrays(parts: dict[str, Any], truth: Any, extra: Mapping[str, Any]) -> Sample:
    check_named(None, truth)
    labels = ("groups", "clusters")
    parts = {name: np.array(v, None if name in labels else float) for name, v in parts.items()}
    x = parts["x"]
    if x.ndim != 2:
        raise BadReturn(f"x must have shape (n, p), not {x.shape}.")
    for name, part in parts.items():
        if name != "x" and part.shape != x.shape[:1]:
            raise BadReturn(f"{name} must have shape ({len(x)},) to match x, not {part.shape}.")
    return Sample(parts, _truth(truth), _truth(extra), True)


def _truth(truth: Any) -> Any:
    try:
        if isinstance(truth, Mapping):
            return {name: float(value) for name, value in truth.items()}
        vector = np.array(truth, float, ndmin=1)
    except (TypeError, ValueError):
        raise BadReturn(f"The truths must be numbers, not {truth!r}.") from None
    if vector.ndim != 1:
        raise BadReturn(f"The truth must be a vector, but has shape {vector.shape}.")
    return vector
