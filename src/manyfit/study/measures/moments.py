"""Counts, means and sums of squares, and the measures with errors that follow from them.

The formulas are those of Morris, White and Crowther (2019).
"""

from typing import Any, NamedTuple

import numpy as np


class Moment(NamedTuple):
    size: float
    mean: float
    squares: float  # about the mean


class Performance(NamedTuple):
    value: float
    mcse: float
    replications: int


def moments_of(values: Any) -> Any:
    """Each row's moment, as a column. NaN marks a missing value."""
    if not np.isnan(mean := values.mean(axis=1)).any():
        count, centred = np.full(len(mean), values.shape[1]), values - mean[:, None]
    else:
        missing = np.isnan(values)
        count = values.shape[1] - np.count_nonzero(missing, axis=1)
        mean = np.where(missing, 0, values).sum(axis=1) / np.maximum(count, 1)
        centred = np.where(missing, 0, values - mean[:, None])
    return np.stack([count, mean, np.vecdot(centred, centred)])


@np.errstate(all="ignore")
def merge(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Chan, Golub and LeVeque's (1979) update, of moments that lie along the last axis but one."""
    (count_a, mean_a, squares_a), (count_b, mean_b, squares_b) = (
        np.moveaxis(side, -2, 0) for side in (a, b)
    )
    count = count_a + count_b
    share, gap = count_b / np.maximum(count, 1), mean_b - mean_a
    mean = np.where(np.isfinite(gap), mean_a + share * gap, mean_a + mean_b)
    return np.stack([count, mean, squares_a + squares_b + count_a * share * gap * gap], axis=-2)


def _variance(moment: Moment) -> float:
    return np.float64(moment.squares) / (moment.size - 1)


def mean(moment: Moment) -> tuple[float, float]:
    return moment.mean, np.sqrt(_variance(moment) / moment.size)


def share(moment: Moment) -> tuple[float, float]:
    """For zeros and ones the error is √(P(1 - P)/R)."""
    return moment.mean, np.sqrt(moment.squares) / moment.size


def root_mean(moment: Moment) -> tuple[float, float]:
    """With the delta method's error."""
    square, error = mean(moment)
    return np.sqrt(square), error / (2 * np.sqrt(square)) if square else error


def empirical_se(error: Moment) -> tuple[float, float]:
    spread = np.sqrt(_variance(error))
    return spread, spread / np.sqrt(2 * (error.size - 1))


def model_se_error(variance: Moment, error: Moment) -> tuple[float, float]:
    (model, model_mcse), (spread, spread_mcse) = root_mean(variance), empirical_se(error)
    return model / spread - 1, model / spread * np.hypot(model_mcse / model, spread_mcse / spread)


def precision_gain(own: Moment, base: Moment, gap: Moment) -> tuple[float, float]:
    ratio = base.squares / own.squares
    correlation = (own.squares + base.squares - gap.squares) / (
        2 * np.sqrt(own.squares * base.squares)
    )
    return ratio - 1, 2 * ratio * np.sqrt(max(1 - correlation**2, 0) / (own.size - 1))


def mse_difference(own: Moment, base: Moment, gap: Moment) -> tuple[float, float]:
    return mean(gap)


def mse_ratio(own: Moment, base: Moment, gap: Moment) -> tuple[float, float]:
    """The delta method, from the variance of own - ratio · base."""
    ratio = own.mean / base.mean
    squares = (1 - ratio) * (own.squares - ratio * base.squares) + ratio * gap.squares
    return ratio, mean(Moment(own.size, 0, max(squares, 0)))[1] / base.mean
