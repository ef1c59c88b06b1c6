"""Reduce estimates to counts, means and sums of squares that merge stably, chunk by chunk."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from manyfit.study.measures.columns import GROUPS
from manyfit.study.measures.intervals import WaldRule, at_most_zero, holds, rejects
from manyfit.study.measures.medians import buckets_of
from manyfit.study.measures.messages import Message, commonest, gathered, messages_of
from manyfit.study.measures.moments import Moment, merge, moments_of
from manyfit.study.run.records import Replicates

_CACHED_NUMBERS = 2**16

Tally = tuple[np.ndarray, np.ndarray]


class SummaryKey(NamedTuple):
    variable: str
    estimator: str
    other: str = ""  # the second estimator of a pair
    term: str = ""


@dataclass(frozen=True)
class Summary:
    """Axis 0 of ``moments`` is each estimator's own valid replications, then the common ones.

    ``tallies`` counts statuses and, for medians, the squared errors in narrow buckets. Its arrays
    are sorted codes, and their counts on the same two bases.
    """

    replications: int
    keys: tuple[SummaryKey, ...]
    moments: np.ndarray  # (2, 3, keys)
    tallies: dict[SummaryKey, Tally]
    messages: tuple[Message, ...] = ()

    @cached_property
    def _index(self) -> dict[tuple[str, ...], int]:
        return {key: i for i, key in enumerate(self.keys)}

    @cached_property
    def variables(self) -> set[str]:
        return {key.variable for key in self.keys}

    def _terms_with(self, wanted: str) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {key.estimator: [] for key in self.tallies}
        for variable, estimator, _, term in self.keys:
            if variable == wanted:
                found[estimator].append(term)
        return found

    @cached_property
    def terms(self) -> dict[str, list[str]]:
        """Each estimator's estimands, groups of them and other quantities."""
        return self._terms_with("squared_error")

    @cached_property
    def estimands(self) -> dict[str, list[str]]:
        return self._terms_with("se")

    def has_groups(self, estimator: str) -> bool:
        """Whether its estimands are a whole vector of coefficients."""
        return SummaryKey("bucket", estimator, term="all") in self.tallies

    def moment(self, key: tuple[str, ...], common: bool = False) -> Moment | None:
        if (i := self._index.get(key)) is None or self.moments[int(common), 0, i] == 0:
            return None
        return Moment(*self.moments[int(common), :, i])

    def failures(self, estimator: str) -> dict[int, int]:
        codes, counts = self.tallies[SummaryKey("status", estimator)]
        return {int(code): int(n) for code, n in zip(codes, counts[0], strict=True) if code}

    def said(self, estimator: str, status: int) -> list[Message]:
        """The messages of one cause of failure, or for status 0 the warnings, commonest first."""
        return commonest(m for m in self.messages if (m.estimator, m.status) == (estimator, status))

    def __add__(self, other: "Summary") -> "Summary":
        """A variable that one side lacks, as an earlier release's summaries do, is dropped."""
        keys, shared = self.keys, self.variables & other.variables
        if odd := self._index.keys() ^ other._index.keys():
            if terms := sorted({term for variable, *_, term in odd if variable in shared}):
                raise ValueError(f"Chunks of one cell disagree about the terms {', '.join(terms)}.")
            keys = tuple(key for key in keys if key.variable in shared)
        tallies = {}
        for key, (codes, counts) in self.tallies.items():
            more, more_counts = other.tallies[key]
            tallies[key] = _tally(np.hstack([codes, more]), np.hstack([counts, more_counts]))
        moments = merge(*(s.moments[..., [s._index[key] for key in keys]] for s in (self, other)))
        messages = gathered(self.messages + other.messages)
        return Summary(self.replications + other.replications, keys, moments, tallies, messages)


def _tally(codes: np.ndarray, counts: Any) -> Tally:
    distinct, where = np.unique(codes, return_inverse=True)
    totals = [np.bincount(where, weights, len(distinct)) for weights in counts]
    return distinct.astype(np.int64), np.array(totals, np.int64)


class _Batch(NamedTuple):
    """Every estimator's numbers: (estimators, estimands, replications) unless said otherwise."""

    estimate: Any
    se: Any
    truth: Any
    lower: Any  # these three are None if no estimator has its own
    upper: Any
    p_value: Any
    interval_critical: Any
    test_critical: Any
    other: Any  # (quantities, replications)
    other_truth: Any
    seconds: Any  # (estimators, replications), or None
    common: Any  # (replications,)


def grouped(values: Any, vector: Sequence[str], mean: bool = False) -> Any:
    """Sums or means over all the coefficients and over the slopes, along the last axis but one.

    ``vector`` names the coefficients, which come first. Without any there are no groups.
    """
    if not vector:
        return values[..., :0, :]
    whole = values[..., : len(vector), :]
    slopes = whole[..., int(vector[0] == "intercept") :, :]
    parts = [whole, slopes if slopes.shape[-2] else whole * np.nan]
    return np.stack([(np.mean if mean else np.sum)(part, axis=-2) for part in parts], axis=-2)


class _Block(NamedTuple):
    """A variable, and what the rows of its values stand for."""

    variable: str
    terms: Literal["estimands", "with groups", "quantities", "none"]
    paired: bool = False


class _Reduced(NamedTuple):
    blocks: tuple[_Block, ...]
    moments: Any


def _variables(
    batch: _Batch, vector: tuple[str, ...], rule: WaldRule
) -> Iterator[tuple[_Block, Any]]:
    """The values behind each measure. NaN marks a missing one."""

    def with_groups(values: Any, mean: bool = False) -> Any:
        return np.concatenate([values, grouped(values, vector, mean)], axis=1)

    def relative(error: Any, truth: Any) -> Any:
        return error / np.where(truth == 0, np.nan, truth)

    error, half_width = batch.estimate - batch.truth, batch.interval_critical * batch.se
    squared, absolute = with_groups(error * error), abs(error)
    covered, width = at_most_zero(absolute - half_width), 2 * half_width
    if batch.lower is not None:
        absent = np.isnan(batch.lower) | np.isnan(batch.upper)
        covered = np.where(absent, covered, holds(batch.lower, batch.upper, batch.truth))
        width = np.where(absent, width, batch.upper - batch.lower)
    own = batch.lower, batch.upper, batch.p_value
    rejected = rejects(rule, batch.estimate, batch.test_critical * batch.se, *own)
    other_error = batch.other - batch.other_truth
    yield _Block("estimate", "estimands"), batch.estimate
    yield _Block("error", "estimands"), error
    yield _Block("relative_error", "estimands"), relative(error, batch.truth)
    yield _Block("se", "estimands"), batch.se
    yield _Block("variance", "estimands"), batch.se**2
    yield _Block("squared_error", "with groups"), squared
    yield _Block("absolute_error", "with groups"), with_groups(absolute)
    yield _Block("width", "with groups"), with_groups(width, mean=True)
    yield _Block("covered", "with groups"), with_groups(covered, mean=True)
    yield _Block("rejected", "with groups"), with_groups(rejected, mean=True)
    yield _Block("estimate", "quantities"), batch.other
    yield _Block("error", "quantities"), other_error
    yield _Block("relative_error", "quantities"), relative(other_error, batch.other_truth)
    yield _Block("squared_error", "quantities"), other_error**2
    yield _Block("absolute_error", "quantities"), abs(other_error)
    if batch.seconds is not None:
        yield _Block("seconds", "none"), batch.seconds
    first, second = np.triu_indices(len(error), 1)
    pairs = {_Block("error", "estimands"): error, _Block("squared_error", "with groups"): squared}
    for (variable, terms, _), values in pairs.items():
        a, b = values[first], values[second]
        # Adding zero times the other spreads its NaN, so both count the same replications.
        for side, paired in ("first", a + 0 * b), ("second", b + 0 * a), ("difference", a - b):
            yield _Block(f"{variable}_{side}", terms, paired=True), paired


class _Terms(NamedTuple):
    """Those of one estimator."""

    name: str
    estimands: tuple[str, ...]
    groups: tuple[str, ...]
    quantities: tuple[str, ...]

    @staticmethod
    def of(name: str, each: Replicates) -> "_Terms":
        p = len(each.se)
        return _Terms(name, each.terms[:p], GROUPS if each.vector and p else (), each.terms[p:])


@lru_cache(maxsize=64)
def _keys(
    blocks: tuple[_Block, ...], terms: tuple[_Terms, ...], whole: _Terms
) -> tuple[tuple[SummaryKey, ...], np.ndarray]:
    """The keys, and which reduced rows they belong to: an estimator may lack some estimands."""
    keys, kept = [], []
    covers = {own.name: {*own.estimands, *own.groups, *own.quantities, ""} for own in terms}
    for block in blocks:
        pairs = itertools.combinations(terms, 2) if block.paired else ((t, t) for t in terms)
        for own, other in pairs:
            rows = {
                "estimands": whole.estimands,
                "with groups": whole.estimands + whole.groups,
                "quantities": own.quantities,
                "none": ("",),
            }
            for term in rows[block.terms]:
                keys.append(SummaryKey(block.variable, own.name, other.name * block.paired, term))
                # One estimator's quantity may have the name of another's estimand.
                elsewhere = block.terms != "quantities" and term in own.quantities
                kept.append(
                    term in covers[own.name] and term in covers[other.name] and not elsewhere
                )
    return tuple(itertools.compress(keys, kept)), np.flatnonzero(kept)


def _reduce(batch: _Batch, vector: tuple[str, ...], rule: WaldRule) -> _Reduced:
    blocks, own, common, complete = [], [], [], batch.common.all()
    for block, values in _variables(batch, vector, rule):
        values = values.reshape(-1, values.shape[-1])
        blocks.append(block)
        own.append(moments_of(values))
        if not complete:
            common.append(moments_of(np.where(batch.common[None], values, np.nan)))
    return _Reduced(tuple(blocks), np.stack([np.hstack(own), np.hstack(common or own)]))


def _batch(each: list[Replicates], estimands: tuple[str, ...], rule: WaldRule) -> _Batch:
    """The estimators side by side, with NaN for the estimands that one does not cover."""
    count = len(each[0].status)
    ragged = any(e.estimands != estimands for e in each)

    def aligned(own: Replicates, values: Any, absent: float = np.nan) -> Any:
        p = len(own.se)
        values = np.full((p, count), absent) if values is None else values[:p]
        if not ragged:
            return values
        places = {term: j for j, term in enumerate(own.terms[:p])}
        rows = np.array([places.get(term, p) for term in estimands], int)
        return np.vstack([np.broadcast_to(values, (p, count)), np.full(count, absent)])[rows]

    def stacked(name: str) -> Any:
        arrays = [e.arrays.get(name) for e in each]
        if all(values is None for values in arrays):
            return None
        return np.stack([aligned(e, values) for e, values in zip(each, arrays, strict=True)])

    own_df = [aligned(e, np.atleast_2d(e.df), np.inf) for e in each]
    df = np.stack(np.broadcast_arrays(*own_df))
    critical = rule.critical(df)
    timed = [np.full(count, np.nan) if e.seconds is None else e.seconds for e in each]
    return _Batch(
        **{
            name: stacked(name) for name in ("estimate", "se", "truth", "lower", "upper", "p_value")
        },
        interval_critical=critical,
        test_critical=critical if rule.sides == 2 else rule.critical(df, 1),
        other=np.vstack([e.estimate[len(e.se) :] for e in each]),
        other_truth=np.vstack([e.truth[len(e.se) :] for e in each]),
        seconds=np.stack(timed) if any(e.seconds is not None for e in each) else None,
        common=~np.any([e.status for e in each], axis=0),
    )


def _reduced(batch: _Batch, vector: tuple[str, ...], rule: WaldRule) -> list[_Reduced]:
    """In pieces that stay in a core's cache."""
    estimators, p, count = batch.estimate.shape
    step, parts = max(64, _CACHED_NUMBERS // (estimators**2 * p // 2 + 1)), []
    for begin in range(0, count, step):
        cut = slice(begin, begin + step)
        part = _Batch(*(a if a is None or a.shape[-1] == 1 else a[..., cut] for a in batch))
        parts.append(_reduce(part, vector, rule))
    return parts


@np.errstate(all="ignore")
def summarise(estimates: Mapping[str, Replicates], inference: WaldRule) -> Summary:
    """One chunk of a cell, from each estimator's results in the same replications."""
    names = sorted(estimates)
    each, terms = [estimates[n] for n in names], tuple(_Terms.of(n, estimates[n]) for n in names)
    vector = next((own.estimands for own in terms if own.groups), ())
    estimands = tuple(dict.fromkeys(itertools.chain(vector, *(own.estimands for own in terms))))
    batch = _batch(each, estimands, inference)
    parts = _reduced(batch, vector, inference)
    moments = reduce(merge, (part.moments for part in parts))

    count = len(batch.common)
    squares = grouped((batch.estimate - batch.truth) ** 2, vector)
    tallies, bases = {}, np.stack([np.ones(count), batch.common])
    for i, own in enumerate(terms):
        tallies[SummaryKey("status", own.name)] = _tally(np.asarray(each[i].status), bases)
        for term, values in zip(own.groups, squares[i], strict=False):
            valid = ~np.isnan(values)
            tally = _tally(buckets_of(values[valid]), bases[:, valid])
            tallies[SummaryKey("bucket", own.name, term=term)] = tally
    keys, rows = _keys(parts[0].blocks, terms, _Terms("", estimands, GROUPS if vector else (), ()))
    messages = tuple(m for name in names for m in messages_of(name, estimates[name]))
    return Summary(count, keys, moments[..., rows], tallies, messages)
