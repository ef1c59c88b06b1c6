"""Reduce estimates to counts, means and sums of squares that merge stably, chunk by chunk."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from manyfit.study.run.replication import Replicates

GROUPS = ("all", "slopes")
BUCKET_SHIFT = 45  # a float's leading bits: 128 buckets from each power of two to the next
_CACHED_NUMBERS = 2**16

SummaryKey = tuple[str, str, str, str]  # variable, estimator, the other estimator of a pair, term


class WaldRule(NamedTuple):
    level: float
    alternative: str

    def critical(self, df: Any, sides: int = 2) -> Any:
        from scipy.special import stdtrit

        df = np.asarray(df)
        distinct, where = np.unique(
            df[..., :1] if (df == df[..., :1]).all() else df, return_inverse=True
        )
        return stdtrit(distinct, 1 - (1 - self.level) / sides)[where]


class Moment(NamedTuple):
    size: float
    mean: float
    squares: float  # about the mean


@dataclass(frozen=True)
class Summary:
    """Axis 0 of ``moments`` is each estimator's own valid replications, then the common ones.

    ``tallies`` counts statuses and, for medians, the squared errors in narrow buckets. Its arrays
    are sorted codes, and their counts on the same two bases.
    """

    replications: int
    keys: tuple[SummaryKey, ...]
    moments: np.ndarray  # (2, 3, keys)
    tallies: dict[SummaryKey, tuple[np.ndarray, np.ndarray]]

    @cached_property
    def _index(self) -> dict[SummaryKey, int]:
        return {key: i for i, key in enumerate(self.keys)}

    @cached_property
    def terms(self) -> dict[str, list[str]]:
        """Each estimator's coefficients, groups of coefficients and other quantities."""
        found: dict[str, list[str]] = {}
        for variable, estimator, _, term in self.keys:
            if variable == "squared_error":
                found.setdefault(estimator, []).append(term)
        return found

    def moment(self, key: SummaryKey, common: bool = False) -> Moment | None:
        if (i := self._index.get(key)) is None or self.moments[int(common), 0, i] == 0:
            return None
        return Moment(*self.moments[int(common), :, i])

    def failures(self, estimator: str) -> dict[int, int]:
        codes, counts = self.tallies["status", estimator, "", ""]
        return {int(code): int(n) for code, n in zip(codes, counts[0], strict=True) if code}

    def __add__(self, other: "Summary") -> "Summary":
        if self.keys != other.keys:
            odd = Counter(key[3] for key in {*self.keys} ^ {*other.keys})
            raise ValueError(f"Chunks of one cell disagree about the terms {', '.join(odd)}.")
        tallies = {}
        for key, (codes, counts) in self.tallies.items():
            more, more_counts = other.tallies[key]
            tallies[key] = _tally(np.hstack([codes, more]), np.hstack([counts, more_counts]))
        moments = _merge(self.moments, other.moments)
        return Summary(self.replications + other.replications, self.keys, moments, tallies)


@np.errstate(all="ignore")
def _merge(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Chan, Golub and LeVeque's (1979) update."""
    count = a[:, 0] + b[:, 0]
    share, gap = b[:, 0] / np.maximum(count, 1), b[:, 1] - a[:, 1]
    mean = np.where(np.isfinite(gap), a[:, 1] + share * gap, a[:, 1] + b[:, 1])
    return np.stack([count, mean, a[:, 2] + b[:, 2] + a[:, 0] * share * gap * gap], axis=1)


def _tally(codes: np.ndarray, counts: Any) -> tuple[np.ndarray, np.ndarray]:
    distinct, where = np.unique(codes, return_inverse=True)
    totals = [np.bincount(where, weights, len(distinct)) for weights in counts]
    return distinct.astype(np.int64), np.array(totals, np.int64)


class _Batch(NamedTuple):
    """Every estimator's numbers: (estimators, coefficients, replications) unless said otherwise."""

    coef: Any
    se: Any
    truth: Any
    reach: Any  # the critical value for an interval
    threshold: Any  # and for a test
    other: Any  # (quantities, replications)
    other_truth: Any
    common: Any  # (replications,)


def grouped(xp: Any, values: Any, intercept: bool, mean: bool = False) -> Any:
    """Sums or means over all the coefficients and over the slopes, along the last axis but one."""
    slopes = values[..., int(intercept) :, :]
    parts = [values, slopes if slopes.shape[-2] else values * np.nan]
    return xp.stack([(xp.mean if mean else xp.sum)(part, axis=-2) for part in parts], axis=-2)


def _variables(xp: Any, batch: _Batch, intercept: bool, alternative: str) -> Iterator[Any]:
    """The values behind each measure, in the order of ``_keys``. NaN marks a missing one."""

    def with_groups(values: Any, mean: bool = False) -> Any:
        return xp.concatenate([values, grouped(xp, values, intercept, mean)], axis=1)

    def at_most_zero(values: Any) -> Any:
        return xp.where(xp.isnan(values), np.nan, values <= 0)

    error, half = batch.coef - batch.truth, batch.reach * batch.se
    squared = with_groups(error * error)
    signed = {"two-sided": abs, "greater": xp.positive, "less": xp.negative}[alternative]
    yield from (batch.coef, error, error / xp.where(batch.truth == 0, np.nan, batch.truth))
    yield from (batch.se, batch.se**2, squared, with_groups(2 * half, True))
    yield with_groups(at_most_zero(abs(error) - half), True)
    yield with_groups(1 - at_most_zero(signed(batch.coef) - batch.threshold * batch.se), True)
    other = batch.other - batch.other_truth
    yield from (
        batch.other,
        other,
        other / xp.where(batch.other_truth == 0, np.nan, batch.other_truth),
        other**2,
    )
    first, second = np.triu_indices(len(error), 1)
    for values in (error, squared):
        a, b = values[first], values[second]
        yield from (a + 0 * b, b + 0 * a, a - b)


@lru_cache(maxsize=64)
def _keys(terms: tuple[tuple[str, tuple[str, ...]], ...], p: int) -> tuple[SummaryKey, ...]:
    names, coefs = [name for name, _ in terms], terms[0][1][:p]
    keys: list[SummaryKey] = []
    for variable in ("estimate", "error", "relative_error", "se", "variance"):
        keys += itertools.product([variable], names, [""], coefs)
    for variable in ("squared_error", "width", "covered", "rejected"):
        keys += itertools.product([variable], names, [""], coefs + GROUPS)
    for variable in ("estimate", "error", "relative_error", "squared_error"):
        keys += [(variable, name, "", term) for name, own in terms for term in own[p:]]
    for variable, these in ("error", coefs), ("squared_error", coefs + GROUPS):
        for side in ("first", "second", "difference"):
            for pair in itertools.combinations(names, 2):
                keys += [(f"{variable}_{side}", *pair, term) for term in these]
    return tuple(keys)


def _moments(xp: Any, values: Any) -> Any:
    values = values.reshape(-1, values.shape[-1])
    if xp is np and not np.isnan(mean := values.mean(axis=1)).any():
        count, centred = np.full(len(mean), values.shape[1]), values - mean[:, None]
    else:
        missing = xp.isnan(values)
        count = values.shape[1] - xp.count_nonzero(missing, axis=1)
        mean = xp.where(missing, 0, values).sum(axis=1) / xp.maximum(count, 1)
        centred = xp.where(missing, 0, values - mean[:, None])
    return xp.stack([count, mean, xp.vecdot(centred, centred)])


def _reduce(xp: Any, intercept: bool, alternative: str, complete: bool, batch: _Batch) -> Any:
    own, common = [], []
    for values in _variables(xp, batch, intercept, alternative):
        own.append(_moments(xp, values))
        if not complete:
            common.append(
                _moments(
                    xp,
                    xp.where(
                        batch.common.reshape((1,) * (values.ndim - 1) + (-1,)), values, np.nan
                    ),
                )
            )
    return xp.stack([xp.hstack(own), xp.hstack(common or own)])


_reduce_on_device = jax.jit(partial(_reduce, jnp), static_argnums=(0, 1, 2))


@np.errstate(all="ignore")
def summarise(estimates: Mapping[str, Replicates], inference: WaldRule) -> Summary:
    """Reduce where the estimates are. NumPy does it on a CPU, which spares a compilation."""
    names = sorted(estimates)
    each = [estimates[name] for name in names]
    xp = np if isinstance(each[0].estimate, np.ndarray) else jnp
    (p, count), intercept = each[0].se.shape, each[0].terms[0] == "intercept"
    status, df = (np.array([getattr(e, part) for e in each]) for part in ("status", "df"))
    sides = 2 if inference.alternative == "two-sided" else 1
    common = ~status.any(axis=0)
    batch = _Batch(
        xp.stack([e.estimate[:p] for e in each]),
        xp.stack([e.se for e in each]),
        each[0].truth[None, :p],
        inference.critical(df)[:, None],
        inference.critical(df, sides)[:, None],
        xp.vstack([e.estimate[p:] for e in each]),
        xp.vstack([e.truth[p:] for e in each]),
        common,
    )
    options = intercept, inference.alternative
    if xp is np:
        step, parts = max(64, _CACHED_NUMBERS // (len(each) ** 2 * p // 2 + 1)), []
        for begin in range(0, count, step):
            part = _Batch(*(a[..., begin : begin + step] if a.shape[-1] > 1 else a for a in batch))
            parts.append(_reduce(np, *options, bool(part.common.all()), part))
        moments = reduce(_merge, parts)
    else:
        moments = np.asarray(_reduce_on_device(*options, False, batch))

    squares = np.asarray(grouped(xp, (batch.coef - batch.truth) ** 2, intercept))
    tallies, bases = {}, np.stack([np.ones(count), common])
    for i, name in enumerate(names):
        tallies["status", name, "", ""] = _tally(status[i], bases)
        for term, values in zip(GROUPS, squares[i], strict=True):
            valid = ~np.isnan(values)
            buckets = values[valid].view(np.int64) >> BUCKET_SHIFT
            tallies["bucket", name, "", term] = _tally(buckets, bases[:, valid])
    keys = _keys(tuple((name, estimates[name].terms) for name in names), p)
    return Summary(count, keys, moments, tallies)
