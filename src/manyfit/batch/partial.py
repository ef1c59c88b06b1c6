"""Partial answers for the data sets of a batch that failed: a further pass over those alone."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from manyfit.batch.arrays import batch_size, split
from manyfit.batch.fitting import fit_batch
from manyfit.batch.layout import engine_settings
from manyfit.batch.statistics import map_statistic
from manyfit.batch.transfer import Numbers
from manyfit.core.data import Data, Fit, Partial
from manyfit.core.each import select
from manyfit.core.estimability import Estimability
from manyfit.core.sparse import SparseMatrix
from manyfit.core.status import Status
from manyfit.estimators.contract import Estimator
from manyfit.estimators.reduced import Reducing, reducible_failures
from manyfit.inference.partial import has_rule, null_space, on_reduced

T = TypeVar("T")

_MOST_COPIED = 2**24  # numbers at a time, since every data set of a memory map may have failed


def take(data: Data, index: Any) -> Data:
    """Some data sets of a batch."""
    if batch_size(data) is None:
        return data
    return data.replace(**{name: getattr(data, name)[index] for name in split(data)[1]})


def partly_answered(fit: Fit) -> np.ndarray:
    """Whether each data set has a partial answer."""
    return np.zeros(len(fit.status), bool) if fit.partial is None else np.asarray(fit.partial.found)


def fit_partially(estimator: Estimator, data: Data, **options: Any) -> Fit:
    """``fit_batch``, with what the data determine of each fit that failed. Statuses stay."""
    fit = fit_batch(estimator, data, **options)
    status = np.asarray(fit.status)
    if not status.any():
        return fit
    wanted = np.isin(status, reducible_failures(select(estimator, 0)))
    if not wanted.any():
        return fit
    answers = _writable(fit).replace(partial=_none_reduced(fit, data))

    @engine_settings()
    def answer(wanted: np.ndarray) -> None:
        for index in _pieces(wanted, data):
            part = fit_reduced(select(estimator, index), take(data, index), **options)
            found, part = partly_answered(part), part.replace(status=status[index])
            _put(answers, index[found], part if found.all() else _rows(part, found))

    # Genes without a read can be most of the failures. If none of one's rows is left, it has
    # answered for them all.
    zeros = _all_zero(data, wanted & (status == Status.NO_FINITE_MLE))
    wanted[zeros[1:]] = False
    answer(wanted)
    if len(zeros) > 1 and answers.partial is not None:
        if answers.partial.idle[zeros[0]].all():
            _put(answers, zeros[1:], _rows(answers, zeros[:1]))
        else:
            answer(np.bincount(zeros[1:], minlength=len(wanted)) > 0)
    return _placed(answers, options) if partly_answered(answers).any() else fit


def _all_zero(data: Data, wanted: np.ndarray) -> np.ndarray:
    """The positions of those whose responses are all zero, if their rows are otherwise alike."""
    if batch_size(data) is None or split(data)[1].keys() - {"offset"} != {"y"}:
        return np.zeros(0, int)
    found = [index[~np.asarray(data.y[index]).any(axis=1)] for index in _pieces(wanted, data)]
    return np.concatenate([np.zeros(0, int), *found])


def fit_reduced(estimator: Estimator, data: Data, **options: Any) -> Fit:
    """Of data sets known to have no whole fit. The statuses are their reduced problems'."""
    options.update(dtype=np.float64, on_device=False)
    return fit_batch(Reducing(estimator), data, **options)


def map_partially(
    statistic: Callable[..., Any],
    estimator: Estimator,
    data: Data,
    fit: Fit,
    arguments: dict[str, Any],
    *,
    batched: dict[str, Any],
    **options: Any,
) -> Any:
    """``map_statistic``, with partial fits taken apart, through their reduced problems."""
    found = partly_answered(fit)
    values = None
    if not (found.all() and has_rule(statistic)):
        whole = _as_failures(fit, found)
        values = map_statistic(
            statistic, estimator, data, whole, arguments, batched=batched, **options
        )
        if not (found.any() and has_rule(statistic)):
            return values
        values = _writable(values)
    arguments = arguments | {"of": statistic}
    for index, part in _map_reduced(on_reduced, estimator, data, fit, arguments, batched, options):
        if values is None:
            values = jax.tree.map(lambda a: np.empty((len(found), *a.shape[1:]), a.dtype), part)
        _put(values, index, part)
    return _placed(values, options)


def estimability(
    estimator: Estimator, data: Data, fit: Fit, **options: Any
) -> dict[int, Estimability]:
    """By position, the rule for predictions of each data set that has a partial answer."""
    if fit.partial is None:
        return {}
    asides, rules = np.asarray(fit.partial.aside), {}
    apart = bool(split(data)[1].keys() & {"x", "weights"})
    known: dict[Any, Estimability] = {}  # genes on one design have few patterns of zeros
    for index, (nulls, errors) in _map_reduced(null_space, estimator, data, fit, {}, {}, options):
        for i, null, error in zip(index.tolist(), nulls, errors, strict=True):
            if (key := i if apart else asides[i].tobytes()) not in known:
                x, rows = data.x[i] if data.x.ndim == 3 else data.x, np.flatnonzero(asides[i])
                known[key] = Estimability.of(null, error, _as_host(x[rows]), asides[i, rows])
            rules[i] = known[key]
    return rules


def _as_host(x: Any) -> Any:
    return x.tocsr() if isinstance(x, SparseMatrix) else np.asarray(x, float)


def _map_reduced(
    statistic: Callable[..., Any],
    estimator: Estimator,
    data: Data,
    fit: Fit,
    arguments: dict[str, Any],
    batched: dict[str, Any],
    options: dict[str, Any],
) -> Iterator[tuple[np.ndarray, Any]]:
    options = options | {"on_device": False}
    for index in _pieces(partly_answered(fit), data):
        part = _rows(fit.replace(cov=None, weights=None), index)
        part = part.replace(status=np.zeros_like(part.status))
        given = select(estimator, index), take(data, index), part, arguments
        yield index, map_statistic(statistic, *given, batched=_rows(batched, index), **options)


def _pieces(wanted: np.ndarray, data: Data) -> Iterator[np.ndarray]:
    (n, p), index = data.x.shape[-2:], np.flatnonzero(wanted)
    step = max(_MOST_COPIED // (n * (p if data.x.ndim == 3 else 1) + p * p), 1)
    return (index[begin : begin + step] for begin in range(0, len(index), step))


def _none_reduced(fit: Fit, data: Data) -> Partial:
    (count, p), n = fit.coef.shape, data.x.shape[-2]
    idle, aside = np.zeros((count, p), bool), np.zeros((count, n), np.int8)
    solution, rank = np.array(fit.coef, np.float64), np.full(count, float(p))
    return Partial(np.zeros(count, bool), solution, idle, aside, rank)


def _as_failures(fit: Fit, found: np.ndarray) -> Fit:
    """Without its partial answers, of which a statistic that has no rule must see nothing."""
    fit = fit.replace(partial=None)
    if not found.any():
        return fit
    blank = jax.tree.map(np.array, fit)
    for array in jax.tree.leaves(blank):
        if array.dtype.kind == "f":
            array[found] = np.nan
    return blank


def _rows(tree: T, index: np.ndarray) -> T:
    def chosen(leaf: Any) -> Any:
        return Numbers(leaf.array[index]) if isinstance(leaf, Numbers) else leaf[index]

    return jax.tree.map(chosen, tree)


def _writable(tree: T) -> T:
    return jax.tree.map(lambda array: np.require(array, requirements="W"), tree)


def _put(tree: Any, index: np.ndarray, part: Any) -> None:
    jax.tree.map(lambda array, rows: array.__setitem__(index, rows), tree, part)


def _placed(tree: T, options: dict[str, Any]) -> T:
    if not options.get("on_device"):
        return tree
    with engine_settings():  # which keeps float64
        return jax.device_put(tree)
