"""Medians in flat memory: exactly from a stream of values, or roughly from counts in buckets.

The error is from the order statistics that bound a 95% interval (McKean and Schrader).
"""

from collections.abc import Callable

import numpy as np

from manyfit.study.measures.moments import Performance

_BUCKET_SHIFT = 45  # a float's leading bits: 128 buckets from each power of two to the next
_MOST_WAITING = 2**12
# In multiples of √R. The median's rank has a standard deviation of √R/2, so that of independent
# replications never leaves this window.
_WINDOW = 8


def _median(count: int, of_ranks: Callable[[np.ndarray], np.ndarray]) -> Performance:
    reach = min(np.ceil(0.98 * np.sqrt(count)), (count - 1) // 2)
    middle = np.array([(count - 1) // 2, count // 2])
    ranks = np.array([middle[0] - reach, *middle, middle[1] + reach], int)
    values = of_ranks(ranks)
    mcse = (values[3] - values[0]) / np.float64(ranks[3] - ranks[0]) * np.sqrt(count) / 2
    return Performance(values[1:3].mean(), mcse, count)


def buckets_of(values: np.ndarray) -> np.ndarray:
    """For values that are not negative."""
    return values.view(np.int64) >> _BUCKET_SHIFT


def bucket_median(codes: np.ndarray, counts: np.ndarray) -> Performance | None:
    def interpolated(ranks: np.ndarray) -> np.ndarray:
        at = np.searchsorted(counts.cumsum(), ranks, "right")
        low, high = (((codes[at] + i) << _BUCKET_SHIFT).view(float) for i in (0, 1))
        place = (ranks - counts.cumsum()[at] + counts[at] + 0.5) / counts[at]
        return np.where(low > 0, low + place * (high - low), 0)

    return _median(int(counts.sum()), interpolated) if counts.any() else None


class RunningMedian:
    """Keeps the values near the median so far, and counts the rest (Munro and Paterson, 1980)."""

    def __init__(self) -> None:
        self._count = self._below = self._waiting = 0
        self._low, self._high = -np.inf, np.inf
        self._values: np.ndarray = np.empty(0)
        self._counts: np.ndarray = np.empty(0)
        self._new: list[np.ndarray] = []

    def see(self, values: np.ndarray) -> None:
        self._count += int(np.count_nonzero(~np.isnan(values)))
        self._below += int(np.count_nonzero(values < self._low))
        self._new.append(values[(values >= self._low) & (values <= self._high)])
        self._waiting += len(self._new[-1])
        if self._waiting > _MOST_WAITING:
            self._narrow()

    def _places(self, ranks: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._below + self._counts.cumsum(), ranks, "right")

    def _narrow(self) -> None:
        # Equal values are held once: half of a lasso's estimates may be zero.
        values, where = np.unique(np.hstack([self._values, *self._new]), return_inverse=True)
        self._counts = np.bincount(where, np.append(self._counts, np.ones(self._waiting)))
        first, last = self._places(self._count / 2 + np.array([-1, 1]) * _WINDOW * self._count**0.5)
        self._low = values[first] if first else self._low
        self._high = values[last] if last < len(values) else self._high
        self._below += int(self._counts[:first].sum())
        self._values, self._counts = values[first : last + 1], self._counts[first : last + 1]
        self._new, self._waiting = [], 0

    def _of_ranks(self, ranks: np.ndarray) -> np.ndarray:
        at = self._places(ranks)
        if ranks[0] < self._below or at[-1] == len(self._values):
            raise ValueError(
                "The estimates drift from one replication to the next, so their median cannot be "
                "found. Does the code carry something over between replications?"
            )
        return self._values[at]

    def result(self) -> Performance | None:
        if not self._count:
            return None
        self._narrow()
        return _median(self._count, self._of_ranks)
