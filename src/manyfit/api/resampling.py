"""``manyfit.bootstrap`` and ``manyfit.permutation_test``."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.api.estimates import refuse_changed_code
from manyfit.api.fitting import Method
from manyfit.api.fitting import fit as fit_arguments
from manyfit.api.result import Result, count_failures, warn_of_failures
from manyfit.batch.layout import engine_settings
from manyfit.batch.resampling import code_digests, map_resamples
from manyfit.core.checks import check_choice, check_count, check_level, choose
from manyfit.core.clusters import Resampled
from manyfit.core.data import Fit
from manyfit.core.limits import MOST_RESAMPLES
from manyfit.core.status import Status
from manyfit.core.types import Floats
from manyfit.core.value import Value
from manyfit.estimators.contract import Estimator
from manyfit.estimators.fitted import Fitted
from manyfit.inference.hypotheses import columns_of
from manyfit.inference.resampling import summaries
from manyfit.inference.resampling.analyses import coefficients, limiting_coefficients
from manyfit.inference.resampling.evidence import Evidence
from manyfit.inference.resampling.schemes import (
    BOOTSTRAPS,
    MOST_JACKKNIFE_GROUPS,
    Jackknife,
    Measured,
    Pairs,
    Permutation,
    Resampling,
)
from manyfit.inference.wald import Test
from manyfit.report.coefficients import tidy_frame

if TYPE_CHECKING:
    import pandas as pd


def _result(fit: Any, data: tuple[Any, ...], options: dict[str, Any]) -> Result:
    if (isinstance(fit, Estimator) or callable(fit)) and "by" not in options:
        if options.get("clusters") is not None:
            options = options | {"clusters": Resampled(options["clusters"])}
        return fit_arguments(fit, *data, **options)
    if not isinstance(fit, Result):
        raise TypeError(
            "fit must be a result of manyfit.fit, or an estimator followed by its data."
        )
    if data or options:
        extra = ", ".join(options) or "further data"
        raise TypeError(f"A result already holds its data, so {extra} cannot be given with it.")
    return fit


def _run(
    result: Result, resampling: Resampling, numbers: range, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    with engine_settings():
        fitted = result._as_fitted, result._data.data, result._fit
        found = map_resamples(resampling, *fitted, numbers, seed, result._options["threads"])
    return result._shown(found)


class _OfFit(Value):
    statistic: Callable[[Fit], Any]

    def __call__(self, fitted: Fitted) -> Array:
        return fitted.checked(jnp.ravel(jnp.asarray(self.statistic(fitted.fit), float)))


class Bootstrap:
    """``draws`` has a row per resample, which is NaN where ``status`` says that it has no fit.

    For a batch, every array has a leading axis of data sets.
    """

    def __init__(
        self, result: Result, method: str, measure: Any, draws: np.ndarray, status: np.ndarray
    ) -> None:
        self.result, self.method, self.status, self._measure = result, method, status, measure
        self.draws = np.where(status[..., None] == Status.OK, draws, np.nan)
        # A separated resample has no moments, but its limit has a place among the others.
        self._resamples, self._ranked = (np.moveaxis(part, -2, 0) for part in (self.draws, draws))
        named = measure is coefficients
        self.terms = result.labels.terms if named else tuple(map(str, range(draws.shape[-1])))
        self._code = self._current_code()

    def _current_code(self) -> list[str]:
        if self._measure is coefficients:
            return []
        result, jackknife = self.result, Measured(Jackknife(), self._measure)
        return code_digests(jackknife, result.estimator, result._data.unchecked, result._fit)

    @property
    def failures(self) -> dict[Status, int]:
        """The number of resamples without a fit, by cause."""
        return count_failures(self.status)

    def _jackknife(self, groups: range, whole: bool = False) -> np.ndarray:
        if self._current_code() != self._code:
            refuse_changed_code()
        return _run(self.result, Measured(Jackknife(whole), self._measure), groups, 0)[0]

    @cached_property
    def estimate(self) -> Floats:
        if self._measure is coefficients:
            return np.asarray(self.result.coef, float)
        nothing_left_out = range(MOST_JACKKNIFE_GROUPS, MOST_JACKKNIFE_GROUPS + 1)
        whole = not self.result.estimator.drops_rows_by_weight
        return self._jackknife(nothing_left_out, whole)[..., 0, :]

    @cached_property
    def se(self) -> Floats:
        return summaries.spread(self._resamples)

    @cached_property
    def bias(self) -> Floats:
        return summaries.centred(self._resamples)[0] - self.estimate

    @cached_property
    def _acceleration(self) -> np.ndarray:
        data = self.result._data.data
        n = data.x.shape[-2]
        count = n if data.weights is None else np.sum(np.asarray(data.weights) > 0, -1)[..., None]
        if data.clusters is not None:
            n, count = data.clusters.slots, np.asarray(self.result.extra["clusters"])[..., None]
        groups = range(min(n, MOST_JACKKNIFE_GROUPS))
        left_out = self._jackknife(groups)
        real = np.arange(len(groups)) < count
        return summaries.acceleration(
            np.moveaxis(np.where(real[..., None], left_out, np.nan), -2, 0)
        )

    def conf_int(self, level: float = 0.95, interval: str = "bca") -> Floats:
        """``(..., p, 2)``: the lower and upper limits. ``interval`` is "bca" or "percentile"."""
        check_choice("interval", interval, summaries.INTERVALS)
        level, skew = check_level(level), self._acceleration if interval == "bca" else None
        limits = summaries.limits(self.estimate, self._ranked, level, interval, skew)
        return np.moveaxis(limits, 0, -1)

    def tidy(self, level: float = 0.95, interval: str = "bca") -> "pd.DataFrame":
        """A row per coefficient, with the number of resamples that failed."""
        limits, failed = self.conf_int(level, interval), np.sum(self.status != Status.OK, axis=-1)
        columns = {
            "estimate": self.estimate,
            "bias": self.bias,
            "std_error": self.se,
            "conf_low": limits[..., 0],
            "conf_high": limits[..., 1],
            "failed": np.broadcast_to(failed[..., None], self.se.shape),
        }
        return tidy_frame(self.terms, columns, self.result.status)

    def __repr__(self) -> str:
        counts = f"{self.status.size:,} resamples, {sum(self.failures.values()):,} failed"
        return f"<{self.method} bootstrap of {type(self.result.estimator).__name__}: {counts}>"


def bootstrap(
    fit: Result | Method,
    *data: Any,
    method: str = "pairs",
    resamples: int = 9999,
    seed: int = 0,
    statistic: Callable[[Fit], Any] | None = None,
    **options: Any,
) -> Bootstrap:
    """Refit an estimator to resamples of its data.

    ``fit`` is a result, or an estimator followed by the arguments of ``manyfit.fit``. ``method`` is
    "pairs", "wild" or "parametric". ``statistic`` is a JAX function of a ``Fit`` to resample in
    place of the coefficients. Resamples without a fit are counted, warned of and left out,
    except that separated ones enter the intervals of the coefficients at their limits.
    If the fit has clusters, they are resampled whole.
    """
    scheme = choose("method", method, BOOTSTRAPS)
    check_count("resamples", resamples, least=2, most=MOST_RESAMPLES)
    check_count("seed", seed)
    if not (statistic is None or callable(statistic)):
        raise ValueError("statistic must be a function of a fit, such as lambda fit: fit.coef[1].")
    result = _result(fit, data, options)
    measure = coefficients if statistic is None else _OfFit(statistic)
    if method == "pairs":
        pairs, clusters = (
            Pairs(coefficients_only=statistic is None),
            result._data.unchecked.clusters,
        )
        gathers = clusters is not None and not pairs.shares_design(result.estimator)
        scheme = pairs.for_clusters(clusters.codes) if gathers else pairs
    resampling = Measured(scheme, limiting_coefficients if statistic is None else measure)
    draws, status = _run(result, resampling, range(resamples), seed)
    warn_of_failures(status, "resamples")
    return Bootstrap(result, method, measure, draws, status)


def permutation_test(
    fit: Result | Method,
    *data: Any,
    terms: Any = None,
    resamples: int = 9999,
    alternative: str = "two-sided",
    cov: str = "model",
    seed: int = 0,
    **options: Any,
) -> Test:
    """Test that the coefficients of ``terms``, by default all the slopes, are zero.

    ``fit`` is as for ``bootstrap``. ``terms`` is the name or position of a column, the name of a
    factor, or a list of those. One column can be tested against "greater" or "less". With
    ``cov="hc3"`` the test also holds its size, in large samples, when variances are unequal.
    """
    check_count("resamples", resamples, least=1, most=MOST_RESAMPLES)
    check_count("seed", seed)
    result, columns = _result(fit, data, options), None
    if terms is not None:
        names = [terms] if np.ndim(terms) == 0 else terms
        found = (j for name in names for j in columns_of(name, result.labels.terms))
        columns = tuple(dict.fromkeys(found))
    evidence = Evidence(Permutation(columns), alternative, cov)
    evidence.check(result._data.unchecked.x.shape[-1])
    draws, status = _run(result, evidence, range(resamples + 1), seed)
    warn_of_failures(status[..., 1:], "permutations")
    test = evidence.verdict(draws.T, np.sum(status[..., 1:] != Status.OK, axis=-1))
    return test.replace(p_value=test.p_value[()])
