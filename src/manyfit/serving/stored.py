"""A model's mean function and errors as JSON. Each array keeps its axis of data sets."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from manyfit.core.checks import Unavailable
from manyfit.core.data import Fit
from manyfit.core.estimability import Estimability
from manyfit.core.names import snake_case
from manyfit.estimators.catalogue import method_class
from manyfit.estimators.contract import Estimator
from manyfit.families.consistency import interior
from manyfit.families.links import LINKS, Link
from manyfit.inference.prediction import MeanFunction
from manyfit.serving.errors import MOST_QUARTIC, ByCluster, Errors, Satterthwaite
from manyfit.serving.file import numbers
from manyfit.serving.means import Means

_SHARES = (0.05, 0.3, 0.55, 0.8, 0.95)  # of the link's domain, where a mean is checked
_SAME = 1e-9  # relative: another machine's exp may round otherwise


class NotSupplied(ValueError):
    """The user's code is missing, or is not what was fitted."""


class Code:
    """The user's code in a model, which a file cannot hold and ``load_fit`` must be handed."""

    def __init__(self, supplied: Mapping[str, Any] | None = None) -> None:
        self.values = dict(supplied or {})

    def leave_out(self, name: str, value: Any) -> None:
        if self.values.setdefault(name, value) is not value:
            raise ValueError(f"Two parts of the model are called {name!r}. Rename one to save it.")

    def check_promised(self, promised: Collection[str]) -> None:
        if others := [name for name in self.values if name not in promised]:
            raise ValueError(
                f"The model needs your own {', '.join(map(repr, others))}, which JSON cannot "
                f"hold. Save it with supplied={list(self.values)}, and load it with "
                f"{_example(self.values)}."
            )

    def supplied(self, name: str) -> Any:
        if name not in self.values:
            raise NotSupplied(
                f"The model needs your own {name!r}, which is not in its file. Hand it over: "
                f"{_example([name])}."
            )
        return self.values[name]


def _example(names: Collection[str]) -> str:
    return f"load_fit(path, supplied={{{', '.join(f'{name!r}: ...' for name in names)}}})"


def _probe(means: Means, position: int) -> np.ndarray:
    eta = np.array([[interior(*means.function.domain, share) for share in _SHARES]])
    return means(MeanFunction.fitted, slice(position, position + 1), eta)[0][0]


def means_to_json(means: Means, leave_out: Callable[[str, Any], None]) -> dict[str, Any]:
    function, source = means.function, means.function.source
    if isinstance(source, Link):
        kind, name, ours = "link", source.name, source in LINKS.values()
    else:
        owner: Any = next(cls for cls in type(source).__mro__ if "mean" in vars(cls))
        kind, ours = "estimator", owner.is_built_in()
        name = snake_case(owner.__name__) if ours else type(source).__name__
    if not ours:
        leave_out(name, source)
    position = int(np.argmax(np.isfinite(means.fit.coef).any(axis=1)))
    return {
        kind if ours else "supplied": name,
        "domain": numbers(function.domain),
        "range": numbers(function.mean_range),
        "check": {"data_set": position, "means": numbers(_probe(means, position))},
    }


def means_from_json(stored: dict[str, Any], fit: Fit, supplied: Callable[[str], Any]) -> Means:
    name = stored.get("supplied") or stored.get("link") or stored["estimator"]
    if "supplied" in stored:
        source = supplied(name)
    else:
        source = LINKS[name] if "link" in stored else method_class(name)()
    if not isinstance(source, Link | Estimator):
        raise NotSupplied(f"{name!r} must be the Link or the estimator that was fitted.")
    domain, mean_range = (
        (float(low), float(high)) for low, high in (stored["domain"], stored["range"])
    )
    means, check = Means(MeanFunction(source, domain, mean_range), fit), stored["check"]
    expected = np.array(check["means"], float)
    if not np.allclose(_probe(means, check["data_set"]), expected, _SAME, 0, equal_nan=True):
        raise NotSupplied(f"{name!r} gives other means than it did when the model was saved.")
    return means


def rules_to_json(rules: dict[int, Estimability]) -> list[dict[str, Any]]:
    """Each rule once, with the data sets that share it."""
    entries: dict[int, dict[str, Any]] = {}
    for position, rule in rules.items():
        if id(rule) not in entries:
            entries[id(rule)] = {"data_sets": [], **rule.to_json()}
        entries[id(rule)]["data_sets"].append(position)
    return list(entries.values())


def rules_from_json(stored: list[dict[str, Any]]) -> dict[int, Estimability]:
    rules = zip(stored, map(Estimability.from_json, stored), strict=True)
    return {position: rule for entry, rule in rules for position in entry["data_sets"]}


def errors_to_json(errors: Errors) -> dict[str, Any]:
    inner, back, df = errors
    if isinstance(df, ByCluster):
        raise Unavailable(
            f"CR2's degrees of freedom can be saved for up to {MOST_QUARTIC} coefficients. "
            'Save with cov="cr1", or with cov=False for no intervals.'
        )
    rows, columns = np.tril_indices(inner.shape[-1])
    if isinstance(df, Satterthwaite):
        df = df._replace(variance=_by_monomial(df.variance, inner.shape[-1]))
    return {
        "df": numbers(df)
        if isinstance(df, np.ndarray)
        else {k: numbers(v) for k, v in df._asdict().items()},
        "basis": None if back is None else numbers(back),
        "lower_triangle": numbers(inner[:, rows, columns]),
    }


def errors_from_json(stored: dict[str, Any], count: int, p: int) -> Errors:
    def array(values: Any, *shape: int) -> np.ndarray:
        return np.array(values, float).reshape(count, *shape)

    rows, columns = np.tril_indices(p)
    inner, df, pairs = np.empty((count, p, p)), stored["df"], len(rows)
    inner[:, rows, columns] = inner[:, columns, rows] = array(stored["lower_triangle"], pairs)
    back = stored["basis"] and array(stored["basis"], p, p)
    if not isinstance(df, dict):
        return Errors(inner, back, array(df))
    variance = np.zeros((count, pairs, pairs))
    variance[:, _in_order(p)] = array(df["variance"], -1)
    quadratic = array(df["mean"], pairs), array(df["truth"], pairs)
    return Errors(inner, back, Satterthwaite(array(df["root"], p, p), *quadratic, variance))


def _in_order(p: int) -> np.ndarray:
    """The pairs of pairs whose four indices rise. Each product of four entries has one."""
    s, t = np.triu_indices(p)
    return t[:, None] <= s


def _by_monomial(variance: np.ndarray, p: int) -> np.ndarray:
    """A quartic's distinct coefficients, which are about a sixth of its matrix."""
    s, t = np.triu_indices(p)
    pair = np.zeros((p, p), int)
    pair[s, t] = np.arange(len(s))
    a, b, c, d = np.sort(np.broadcast_arrays(s[:, None], t[:, None], s, t), axis=0)
    folded = np.zeros_like(variance)
    np.add.at(folded.T, (pair[c, d].T, pair[a, b].T), variance.T)
    return folded[:, _in_order(p)]
