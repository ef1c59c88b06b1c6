"""Sort a long frame's rows into groups, and groups of unequal size into a few padded shapes."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from manyfit.frames.dtypes import as_factor

_LEAST_LENGTH = 16
_WORTH_COMPILING = 2**24  # fitting this many numbers takes about as long as compiling a shape
_CHUNK_NUMBERS = 2**22


class Grouping:
    """``keys`` has a row per group, sorted. ``codes`` gives each row's place in it.

    Until they are dropped, the rows without a label have the place after the last.
    """

    def __init__(self, keys: pd.DataFrame, codes: np.ndarray) -> None:
        self.keys, self.codes = keys, codes
        self.sizes = np.bincount(codes, minlength=len(keys))
        self.starts = np.cumsum(self.sizes) - self.sizes

    def as_categorical(self) -> Any:
        return pd.Categorical.from_codes(self.codes, pd.RangeIndex(len(self.keys)), validate=False)

    @cached_property
    def order(self) -> np.ndarray | None:
        """The rows group by group, or None if they already are."""
        if (self.codes[1:] >= self.codes[:-1]).all():
            return None
        # Sorting values is far quicker than an argsort, so each carries its row in its low bits.
        bits = len(self.codes).bit_length()
        packed = self.codes.astype(np.int64)
        packed <<= bits
        packed |= np.arange(len(packed), dtype=np.min_scalar_type(-len(packed)))
        packed.sort()
        packed &= (1 << bits) - 1
        return packed

    def rows(self, group: int) -> np.ndarray:
        return self.padded(np.array([group]), self.sizes[group])[0][0]

    def padded(self, groups: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """``length`` rows for each group, its last repeated, and which of them are not repeats."""
        place, sizes = np.arange(length)[None], self.sizes[groups, None]
        rows = np.minimum(place, sizes - 1)
        rows += self.starts[groups, None]
        return rows if self.order is None else self.order[rows], place < sizes


def number_groups(columns: dict[str, pd.Series]) -> Grouping:
    labelled = ~np.logical_or.reduce([column.isna().to_numpy() for column in columns.values()])
    if labelled.all():
        return Grouping(*_distinct(columns))
    keys, own = _distinct({name: column[labelled] for name, column in columns.items()})
    codes = np.full(len(labelled), len(keys))
    codes[labelled] = own
    return Grouping(keys, codes)


def _distinct(columns: dict[str, pd.Series]) -> tuple[pd.DataFrame, np.ndarray]:
    """The distinct keys, sorted, and each row's place among them."""
    keys = pd.DataFrame(index=range(1))
    codes: Any = None
    for name, column in columns.items():
        factor = as_factor(column)
        own, labels = factor.cat.codes.to_numpy(), factor.cat.categories
        if codes is None:
            codes, seen = own, np.arange(len(labels))
        else:
            codes, seen = pd.factorize(codes.astype(np.int64) * len(labels) + own, sort=True)
        keys = keys.iloc[seen // len(labels)].reset_index(drop=True)
        keys[name] = labels.take(seen % len(labels))
    return keys, codes


class Chunk(NamedTuple):
    groups: np.ndarray
    length: int


def unpadded_chunks(sizes: np.ndarray, wanted: np.ndarray, p: int) -> Iterator[Chunk]:
    for length in np.unique(sizes[wanted]).tolist():
        yield from _pieces(np.flatnonzero(wanted & (sizes == length)), length, p)


def _pieces(groups: np.ndarray, length: int, p: int) -> Iterator[Chunk]:
    step = max(_CHUNK_NUMBERS // (length * (p + 3)), 1)
    for begin in range(0, len(groups), step):
        yield Chunk(groups[begin : begin + step], length)


def chunks(sizes: np.ndarray, wanted: np.ndarray, p: int) -> Iterator[Chunk]:
    """Share the wanted groups out over few lengths, in pieces of bounded memory.

    Lengths are powers of two, so that other data reuse the compiled code. The groups of one length
    join the next unless the extra padding would cost more than compiling another shape.
    """
    groups = np.flatnonzero(wanted)
    groups = groups[np.argsort(-sizes[groups], kind="stable")]
    powers = np.ceil(np.log2(np.maximum(sizes[groups], _LEAST_LENGTH))).astype(int)
    buckets: list[Chunk] = []
    for power in np.unique(powers)[::-1]:
        members, length = groups[powers == power], 1 << int(power)
        if buckets and len(members) * (buckets[-1].length - length) * p < _WORTH_COMPILING:
            buckets[-1] = Chunk(np.append(buckets[-1].groups, members), buckets[-1].length)
        else:
            buckets.append(Chunk(members, length))
    for members, length in buckets:
        if len(members) * length * p > _WORTH_COMPILING:  # large enough to earn a closer fit
            length = int(sizes[members[0]] + -sizes[members[0]] % (length // 16))
        yield from _pieces(members, length, p)
