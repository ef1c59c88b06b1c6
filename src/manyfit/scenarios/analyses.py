"""Tests and intervals that refit resamples, as pure functions of one ``Fitted``.

Resample i depends only on the key and on i, so these agree with ``manyfit.bootstrap`` and
``manyfit.permutation_test``, which spread the same resamples over threads.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from manyfit import inference
from manyfit.core.checks import check_choice, check_count, choose
from manyfit.core.estimator import Estimator
from manyfit.core.lapack import safe_vmap
from manyfit.core.limits import MOST_RESAMPLES
from manyfit.core.status import Status
from manyfit.core.value import Value
from manyfit.inference.assumptions import ALTERNATIVES
from manyfit.inference.covariance import COVARIANCES
from manyfit.inference.distributions import Test
from manyfit.inference.fitted import Fitted
from manyfit.inference.kinds import Kind
from manyfit.inference.resampled import acceleration, limits, spread, tail_share
from manyfit.inference.wald import overall_statistic, wald_statistic
from manyfit.scenarios.resamples import (
    BOOTSTRAPS,
    MOST_JACKKNIFE_GROUPS,
    Jackknife,
    Parametric,
    Permutation,
    Scheme,
    size_of_effect,
)

_MOST_AT_ONCE = 32
_MOST_NUMBERS_AT_ONCE = 2**20


class Interval(NamedTuple):
    lower: Any
    upper: Any
    se: Any
    failed: Any  # resamples that had no fit


def _at_once(estimator: Estimator, n: int, p: int) -> int:
    return max(1, min(_MOST_AT_ONCE, _MOST_NUMBERS_AT_ONCE // (estimator.workload(n, p) + n * p)))


def working_numbers(estimator: Estimator, n: int, p: int) -> int:
    """Roughly how many numbers the refits of one data set work on at a time."""
    return _at_once(estimator, n, p) * (estimator.workload(n, p) + n * p)


def resample(
    fitted: Fitted, scheme: Scheme, measure: Callable[[Fitted], Array], resamples: int
) -> tuple[Array, Array]:
    """``measure`` of each resample, NaN if it has no fit, and the number that have none."""
    check_count("resamples", resamples, least=1, most=MOST_RESAMPLES)
    if not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        raise ValueError("Resamples are drawn in float64: call this inside jax.enable_x64(True).")
    refit, solver = scheme.refitter(fitted, measure), fitted.work.solver.replace(axis=None)
    rounds = -(-resamples // _at_once(fitted.estimator, *fitted.work.x.shape))
    numbers = jnp.arange(rounds * -(-resamples // rounds), dtype=jnp.uint32).reshape(rounds, -1)
    found = lax.map(partial(safe_vmap, lambda number: refit(number, solver)), numbers)
    values, status = (part.reshape(-1, *part.shape[2:])[:resamples] for part in found)
    fitted.doubt(status)
    return values, jnp.sum(status != Status.OK)


def coefficients(fitted: Fitted) -> Array:
    return fitted.fit.coef


def bootstrap_interval(
    fitted: Fitted,
    method: str = "pairs",
    resamples: int = 999,
    level: Any = 0.95,
    interval: str = "bca",
) -> Interval:
    """For each coefficient. ``interval`` is "bca" or "percentile"."""
    draws, failed = resample(fitted, choose("method", method, BOOTSTRAPS), coefficients, resamples)
    skew = None
    if interval == "bca":
        groups = min(len(fitted.work.x), MOST_JACKKNIFE_GROUPS)
        left_out = resample(fitted, Jackknife(), coefficients, groups)[0]
        real = jnp.arange(groups) < fitted.rows.count
        skew = acceleration(jnp.where(real[:, None], left_out, jnp.nan))
    lower, upper = limits(fitted.fit.coef, draws, level, interval, skew)
    return Interval(lower, upper, spread(draws), failed)


def _test_of_fit(fitted: Fitted, distance: Callable[[Fitted], Array], resamples: int) -> Test:
    """Refitting each simulated data set is what allows for the estimated parameters."""
    observed = distance(fitted)
    draws, failed = resample(fitted, Parametric(), distance, resamples)
    # Binned counts often tie. Counting ties in full would make the test conservative.
    return Test(observed, tail_share(observed, draws, ties=0.5), failed=failed)


def ks_test(fitted: Fitted, resamples: int = 199) -> Test:
    return _test_of_fit(fitted, inference.ks_distance, resamples)


def chi_square_test(fitted: Fitted, bins: int | None = None, resamples: int = 199) -> Test:
    return _test_of_fit(fitted, partial(inference.chi_square_distance, bins=bins), resamples)


class Evidence(Value):
    """The statistic of a permutation test, which is large when the null hypothesis is wrong.

    It is F, or t for one side. Without a usable covariance it is the size of the effect, and
    for a user's likelihood, whose parameters need not be those of columns, it is the maximum.
    """

    scheme: Permutation
    alternative: str = "two-sided"
    cov: str = "model"

    def check(self, p: int) -> None:
        check_choice("alternative", self.alternative, ALTERNATIVES)
        check_choice("cov", self.cov, COVARIANCES)
        columns = self.scheme.columns
        if columns is not None and not (columns and set(columns) <= set(range(p))):
            raise ValueError(f"columns must be positions from 0 to {p - 1}, not {columns}.")
        if self.alternative != "two-sided" and len(columns or ()) != 1:
            raise ValueError(f"alternative={self.alternative!r} needs a single term to test.")

    def verdict(self, draws: Any, failed: Any) -> Test:
        """From the statistic of every resample, the data as they are first."""
        observed = draws[0]
        statistic = -observed if self.alternative == "less" else observed
        return Test(statistic, tail_share(observed, draws[1:]), failed=failed)

    def __call__(self, fitted: Fitted) -> Array:
        fit, columns = fitted.fit, self.scheme.columns
        plain = self.cov == "model" and (fit.cov is None or fitted.kind is Kind.SELECTED)
        if fitted.kind is Kind.CUSTOM and self.alternative == "two-sided" and self.cov == "model":
            return inference.loglik(fitted)
        fitted.refuse("this permutation test", Kind.CUSTOM, remedy="Use the default settings.")
        if columns is None:
            if plain:
                return size_of_effect(fitted, fitted.work.x, fit.coef)
            return overall_statistic(fitted, self.cov)[0]
        if self.alternative != "two-sided":
            se = 1 if plain else inference.standard_errors(fitted, self.cov)
            return (fit.coef / se)[columns[0]] * (1 if self.alternative == "greater" else -1)
        if plain:
            return size_of_effect(fitted, self.scheme.parts(fitted)[1], fit.coef)
        return wald_statistic(fitted, jnp.eye(len(fit.coef))[jnp.array(columns)], cov=self.cov)


def permutation_test(
    fitted: Fitted,
    columns: Sequence[int] | int | None = None,
    resamples: int = 199,
    alternative: str = "two-sided",
    cov: str = "model",
) -> Test:
    """The test that the coefficients of ``columns``, by default all the slopes, are zero."""
    columns = [columns] if isinstance(columns, int) else columns
    scheme = Permutation(None if columns is None else tuple(dict.fromkeys(columns)))
    evidence = Evidence(scheme, alternative, cov)
    evidence.check(fitted.work.x.shape[1])
    check_count("resamples", resamples, least=1, most=MOST_RESAMPLES)
    draws, failed = resample(fitted, scheme, evidence, resamples + 1)
    return evidence.verdict(draws, failed)


TESTS: dict[str, Callable[..., Test]] = {
    "f": inference.f_test,
    "wald": inference.wald_test,
    "levene": inference.levene,
    "levene_mean": partial(inference.levene, center="mean"),
    "breusch_pagan": inference.breusch_pagan,
    "durbin_watson": inference.durbin_watson,
    "ks": ks_test,
    "chi_square": chi_square_test,
    "permutation": permutation_test,
}
