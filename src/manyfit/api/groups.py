"""One fit of a formula for each group of a long frame."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
import pandas as pd

from manyfit.api.formulas import adapt, enough_rows
from manyfit.api.result import FitWarning, warn_of_failures
from manyfit.batch.fitting import fit_batch, ready
from manyfit.batch.layout import cores, engine_settings
from manyfit.batch.statistics import map_statistic
from manyfit.core.checks import check_level
from manyfit.core.data import Data, Fit
from manyfit.core.limits import check_memory
from manyfit.core.status import Status
from manyfit.estimators.contract import Estimator, Kind
from manyfit.frames.causes import explain, lacking_levels, too_few
from manyfit.frames.groups import Chunk, chunks, unpadded_chunks
from manyfit.frames.model import ModelFrame
from manyfit.inference.profile import profile_interval, profile_tests
from manyfit.report.summary import coefficient_columns, tidy_frame

T = TypeVar("T")

_MOST_AHEAD = 4
_PROFILED = ["statistic", "p_value", "conf_low", "conf_high"]
_ROW_BYTES = 200  # of the result, with the arrays that it is made from


def fit_groups(
    estimator: Estimator, frame: ModelFrame, options: dict[str, Any], level: float
) -> pd.DataFrame:
    """A row per group and term."""
    if options["on_device"]:
        raise ValueError("on_device cannot be used with by, whose result is a data frame.")
    level = check_level(level)
    grouping, p = frame.grouping, len(frame.encoder.columns)
    assert grouping is not None
    count = len(grouping.keys)
    check_memory(f"A table of {count:,} groups and {p:,} terms", count * p * _ROW_BYTES)
    with engine_settings():
        estimator, _, y = adapt(estimator, frame, int(grouping.sizes.max()))
        status, causes = _ruled_out(estimator, frame, grouping.sizes)

        def gather(chunk: Chunk) -> tuple[np.ndarray, Data]:
            rows, real = grouping.padded(*chunk)
            data = frame.arrays(y, rows)
            if not estimator.drops_rows_by_weight:
                return chunk.groups, data
            weights = real if data.weights is None else np.where(real, data.weights, 0)
            labels = data.groups
            if labels is not None:
                labels = estimator.replace(groups=labels).prepare(data)[1].groups
            return chunk.groups, data.replace(weights=weights, groups=labels)

        profiles = estimator.profiles_by_default and frame.clusters is None
        fits, profiled = [], np.full((count, p, len(_PROFILED) * profiles), np.nan)
        divide = chunks if estimator.drops_rows_by_weight else unpadded_chunks
        plan = divide(grouping.sizes, status == Status.OK, p)
        for groups, data in _ahead(gather, plan, (options["threads"] or cores()) // 2):
            fitted = fit_batch(*ready(estimator, data), **options)
            status[groups] = fitted.status
            if profiles:
                profiled[groups] = _profiled(*ready(estimator, data), fitted, level, options)
            fits.append((groups, fitted))
    for group in np.flatnonzero(status).tolist():
        if group not in causes:
            causes[group] = explain(
                frame, y, grouping.rows(group), Status(status[group]), estimator
            )

    table = _table(estimator, frame, _assemble(fits, len(status), p), status, causes, level)
    if profiles:
        table[_PROFILED] = profiled.reshape(count * p, -1)
    table.attrs["dropped"] = frame.dropped
    if unlabelled := frame.dropped - int(frame.dropped_by_group.sum()):
        message = f"{unlabelled:,} row(s) have no group label, and were dropped."
        warnings.warn(message, FitWarning, stacklevel=3)
    warn_of_failures(status, "groups", stacklevel=4)
    return table


def _profiled(
    estimator: Estimator, data: Data, fit: Fit, level: float, options: dict[str, Any]
) -> np.ndarray:
    """``(groups, p, 4)``: the columns in which likelihood ratios replace Wald's figures."""
    test = map_statistic(profile_tests, estimator, data, fit, {}, batched={}, **options)
    limits = map_statistic(
        profile_interval, estimator, data, fit, {"level": level}, batched={}, **options
    )
    return np.dstack([test.statistic, test.p_value, limits])


def _ruled_out(
    estimator: Estimator, frame: ModelFrame, sizes: np.ndarray
) -> tuple[np.ndarray, dict[int, str]]:
    """The groups that need no fit to fail, which spares them the slow and careful pass."""
    p = len(frame.encoder.columns)
    status = np.zeros(len(sizes), np.int8)
    # A selection leaves out the column of a level that a group lacks.
    causes = {} if estimator.kind is Kind.SELECTED else lacking_levels(frame)
    status[list(causes)] = Status.RANK_DEFICIENT
    if frame.clusters is not None and frame.grouping is not None:
        distinct = pd.Series(frame.clusters).groupby(frame.grouping.codes).nunique()
        for group in distinct.index[distinct < 2].tolist():
            status[group], causes[group] = (
                Status.TOO_FEW_OBSERVATIONS,
                "all rows are in one cluster",
            )
    short = [n for n in np.unique(sizes).tolist() if not enough_rows(estimator, n, p)]
    for group in np.flatnonzero(np.isin(sizes, short)).tolist():
        status[group], causes[group] = Status.TOO_FEW_OBSERVATIONS, too_few(int(sizes[group]), p)
    return status, causes


def _ahead(work: Callable[[Any], T], items: Iterable[Any], threads: int) -> Iterator[T]:
    """``map``, with a few results prepared in other threads while the caller uses the last."""
    if not threads:
        yield from map(work, items)
        return
    pending: deque[Future[T]] = deque()
    with ThreadPoolExecutor(threads := min(threads, _MOST_AHEAD), "manyfit") as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _assemble(fits: list[tuple[np.ndarray, Fit]], count: int, p: int) -> Fit:
    """The chunks' results in the order of the groups, with NaN for groups that had no fit."""
    if not fits:
        each = np.full(count, np.nan)
        per_term: Any = np.full((count, p), np.nan)
        return Fit(per_term, per_term, each, each, df_resid=each)
    places = np.concatenate([groups for groups, _ in fits])

    def join(*parts: np.ndarray) -> np.ndarray:
        whole = np.full((count, *parts[0].shape[1:]), np.nan)
        whole[places] = np.concatenate(parts)
        return whole

    def scalars(fit: Fit) -> Fit:
        return fit.replace(extra={name: v for name, v in fit.extra.items() if v.ndim == 1})

    return jax.tree.map(join, *(scalars(fit) for _, fit in fits))


def _table(
    estimator: Estimator,
    frame: ModelFrame,
    fit: Fit,
    status: np.ndarray,
    causes: dict[int, str],
    level: float,
) -> pd.DataFrame:
    assert frame.grouping is not None
    terms, count = frame.encoder.terms, len(status)
    df = np.full(count, np.inf) if estimator.fixed_dispersion else fit.df_resid
    df = df if fit.df is None else fit.df
    reasons = np.zeros(count, np.int32)
    reasons[list(causes)] = 1 + np.arange(len(causes))
    per_group = {
        "cause": pd.Index(["", *causes.values()]).array.take(reasons),
        "nobs": frame.grouping.sizes,
        "dropped": frame.dropped_by_group,
        "dispersion": fit.dispersion,
        "deviance": fit.deviance,
        **{name: np.where(status == Status.OK, v, np.nan) for name, v in fit.extra.items()},
    }
    group = np.arange(count).repeat(len(terms))
    tidy = tidy_frame(terms, coefficient_columns(fit.coef, fit.se, df, level), status)
    columns = dict(tidy.drop(columns="data_set").items())
    columns |= {name: values.take(group) for name, values in per_group.items()}
    keys = {
        f"by_{name}" if name in columns else name: labels.array.take(group)
        for name, labels in frame.grouping.keys.items()
    }
    return pd.DataFrame(keys | columns, copy=False)
