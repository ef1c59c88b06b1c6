"""Reduce estimates to counts, means and sums of squares that merge stably, chunk by chunk."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial, reduce
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from manyfit.core.value import Value, static
from manyfit.study.run.replication import Replicates

GROUPS = ("all", "slopes")
BUCKET_SHIFT = 45  # a float's leading bits: 128 buckets from each power of two to the next
_CACHED_NUMBERS = 2**16


class SummaryKey(NamedTuple):
    variable: str
    estimator: str
    other: str = ""  # the second estimator of a pair
    term: str = ""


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
    def _index(self) -> dict[tuple[str, ...], int]:
        return {key: i for i, key in enumerate(self.keys)}

    @cached_property
    def terms(self) -> dict[str, list[str]]:
        """Each estimator's coefficients, groups of coefficients and other quantities."""
        found: dict[str, list[str]] = {}
        for variable, estimator, _, term in self.keys:
            if variable == "squared_error":
                found.setdefault(estimator, []).append(term)
        return found

    def moment(self, key: tuple[str, ...], common: bool = False) -> Moment | None:
        if (i := self._index.get(key)) is None or self.moments[int(common), 0, i] == 0:
            return None
        return Moment(*self.moments[int(common), :, i])

    def failures(self, estimator: str) -> dict[int, int]:
        codes, counts = self.tallies[SummaryKey("status", estimator)]
        return {int(code): int(n) for code, n in zip(codes, counts[0], strict=True) if code}

    def __add__(self, other: "Summary") -> "Summary":
        if odd := self._index.keys() ^ other._index.keys():
            terms = ", ".join(sorted({term for *_, term in odd}))
            raise ValueError(f"Chunks of one cell disagree about the terms {terms}.")
        tallies = {}
        for key, (codes, counts) in self.tallies.items():
            more, more_counts = other.tallies[key]
            tallies[key] = _tally(np.hstack([codes, more]), np.hstack([counts, more_counts]))
        moments = _merge(self.moments, other.moments[..., [other._index[key] for key in self.keys]])
        return Summary(self.replications + other.replications, self.keys, moments, tallies)


@np.errstate(all="ignore")
def _merge(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Chan, Golub and LeVeque's (1979) update."""
    (count_a, mean_a, squares_a), (count_b, mean_b, squares_b) = a.swapaxes(0, 1), b.swapaxes(0, 1)
    count = count_a + count_b
    share, gap = count_b / np.maximum(count, 1), mean_b - mean_a
    mean = np.where(np.isfinite(gap), mean_a + share * gap, mean_a + mean_b)
    return np.stack([count, mean, squares_a + squares_b + count_a * share * gap * gap], axis=1)


def _tally(codes: np.ndarray, counts: Any) -> tuple[np.ndarray, np.ndarray]:
    distinct, where = np.unique(codes, return_inverse=True)
    totals = [np.bincount(where, weights, len(distinct)) for weights in counts]
    return distinct.astype(np.int64), np.array(totals, np.int64)


class _Batch(NamedTuple):
    """Every estimator's numbers: (estimators, coefficients, replications) unless said otherwise."""

    coef: Any
    se: Any
    truth: Any
    interval_critical: Any
    test_critical: Any
    other: Any  # (quantities, replications)
    other_truth: Any
    common: Any  # (replications,)


def grouped(xp: Any, values: Any, intercept: bool, mean: bool = False) -> Any:
    """Sums or means over all the coefficients and over the slopes, along the last axis but one."""
    slopes = values[..., int(intercept) :, :]
    parts = [values, slopes if slopes.shape[-2] else values * np.nan]
    return xp.stack([(xp.mean if mean else xp.sum)(part, axis=-2) for part in parts], axis=-2)


class _Block(NamedTuple):
    """A variable, and what the rows of its values stand for."""

    variable: str
    terms: Literal["coefficients", "with groups", "quantities"]
    paired: bool = False


class _Reduced(Value):
    blocks: tuple[_Block, ...] = static()
    moments: Any


def _variables(
    xp: Any, batch: _Batch, intercept: bool, alternative: str
) -> Iterator[tuple[_Block, Any]]:
    """The values behind each measure. NaN marks a missing one."""

    def with_groups(values: Any, mean: bool = False) -> Any:
        return xp.concatenate([values, grouped(xp, values, intercept, mean)], axis=1)

    def at_most_zero(values: Any) -> Any:
        return xp.where(xp.isnan(values), np.nan, values <= 0)

    def relative(error: Any, truth: Any) -> Any:
        return error / xp.where(truth == 0, np.nan, truth)

    error, half_width = batch.coef - batch.truth, batch.interval_critical * batch.se
    squared = with_groups(error * error)
    signed = {"two-sided": abs, "greater": xp.positive, "less": xp.negative}[alternative]
    accepted = at_most_zero(signed(batch.coef) - batch.test_critical * batch.se)
    covered = at_most_zero(abs(error) - half_width)
    other_error = batch.other - batch.other_truth
    yield _Block("estimate", "coefficients"), batch.coef
    yield _Block("error", "coefficients"), error
    yield _Block("relative_error", "coefficients"), relative(error, batch.truth)
    yield _Block("se", "coefficients"), batch.se
    yield _Block("variance", "coefficients"), batch.se**2
    yield _Block("squared_error", "with groups"), squared
    yield _Block("width", "with groups"), with_groups(2 * half_width, mean=True)
    yield _Block("covered", "with groups"), with_groups(covered, mean=True)
    yield _Block("rejected", "with groups"), with_groups(1 - accepted, mean=True)
    yield _Block("estimate", "quantities"), batch.other
    yield _Block("error", "quantities"), other_error
    yield _Block("relative_error", "quantities"), relative(other_error, batch.other_truth)
    yield _Block("squared_error", "quantities"), other_error**2
    first, second = np.triu_indices(len(error), 1)
    pairs = {
        _Block("error", "coefficients"): error,
        _Block("squared_error", "with groups"): squared,
    }
    for (variable, terms, _), values in pairs.items():
        a, b = values[first], values[second]
        # Adding zero times the other spreads its NaN, so both count the same replications.
        for side, paired in ("first", a + 0 * b), ("second", b + 0 * a), ("difference", a - b):
            yield _Block(f"{variable}_{side}", terms, paired=True), paired


@lru_cache(maxsize=64)
def _keys(
    blocks: tuple[_Block, ...], terms: tuple[tuple[str, tuple[str, ...]], ...], p: int
) -> tuple[SummaryKey, ...]:
    own, keys = dict(terms), list[SummaryKey]()
    for block in blocks:
        pairs = itertools.combinations(own, 2) if block.paired else ((name, "") for name in own)
        for name, other in pairs:
            coefs, quantities = own[name][:p], own[name][p:]
            rows = {"coefficients": coefs, "with groups": coefs + GROUPS, "quantities": quantities}
            keys += [SummaryKey(block.variable, name, other, term) for term in rows[block.terms]]
    return tuple(keys)


def _moments(xp: Any, values: Any) -> Any:
    if xp is np and not np.isnan(mean := values.mean(axis=1)).any():
        count, centred = np.full(len(mean), values.shape[1]), values - mean[:, None]
    else:
        missing = xp.isnan(values)
        count = values.shape[1] - xp.count_nonzero(missing, axis=1)
        mean = xp.where(missing, 0, values).sum(axis=1) / xp.maximum(count, 1)
        centred = xp.where(missing, 0, values - mean[:, None])
    return xp.stack([count, mean, xp.vecdot(centred, centred)])


def _reduce(xp: Any, intercept: bool, alternative: str, complete: bool, batch: _Batch) -> _Reduced:
    blocks, own, common = [], [], []
    for block, values in _variables(xp, batch, intercept, alternative):
        values = values.reshape(-1, values.shape[-1])
        blocks.append(block)
        own.append(_moments(xp, values))
        if not complete:
            common.append(_moments(xp, xp.where(batch.common[None], values, np.nan)))
    return _Reduced(tuple(blocks), xp.stack([xp.hstack(own), xp.hstack(common or own)]))


_reduce_on_device = jax.jit(partial(_reduce, jnp), static_argnums=(0, 1, 2))


@np.errstate(all="ignore")
def summarise(estimates: Mapping[str, Replicates], inference: WaldRule) -> Summary:
    """Reduce where the estimates are. NumPy does it on a CPU, which spares a compilation."""
    names = sorted(estimates)
    each = [estimates[name] for name in names]
    xp = np if isinstance(each[0].estimate, np.ndarray) else jnp
    (p, count), intercept = each[0].se.shape, each[0].terms[0] == "intercept"
    status = np.array([e.status for e in each])
    df = np.stack(np.broadcast_arrays(*(np.atleast_2d(e.df) for e in each)))
    sides = 2 if inference.alternative == "two-sided" else 1
    common = ~status.any(axis=0)
    batch = _Batch(
        xp.stack([e.estimate[:p] for e in each]),
        xp.stack([e.se for e in each]),
        each[0].truth[None, :p],
        inference.critical(df),
        inference.critical(df, sides),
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
    else:
        parts = [_reduce_on_device(*options, False, batch)]
    moments = reduce(_merge, (np.asarray(part.moments) for part in parts))

    squares = np.asarray(grouped(xp, (batch.coef - batch.truth) ** 2, intercept))
    tallies, bases = {}, np.stack([np.ones(count), common])
    for i, name in enumerate(names):
        tallies[SummaryKey("status", name)] = _tally(status[i], bases)
        for term, values in zip(GROUPS, squares[i], strict=True):
            valid = ~np.isnan(values)
            buckets = values[valid].view(np.int64) >> BUCKET_SHIFT
            tallies[SummaryKey("bucket", name, term=term)] = _tally(buckets, bases[:, valid])
    keys = _keys(parts[0].blocks, tuple((name, estimates[name].terms) for name in names), p)
    return Summary(count, keys, moments, tallies)
