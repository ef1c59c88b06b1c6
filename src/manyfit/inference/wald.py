"""Tests and intervals from the covariance of the coefficients."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from manyfit.core.padding import paddable
from manyfit.core.types import Floats
from manyfit.core.value import Value
from manyfit.estimators.clustered import CLUSTERED, clustered
from manyfit.estimators.contract import Kind
from manyfit.estimators.fitted import Fitted
from manyfit.inference.covariance import degrees_of_freedom, factored, named, standard_errors
from manyfit.inference.multiplicity import Adjustment, adjust_p_values
from manyfit.numerics.distributions import f_tail, t_critical
from manyfit.numerics.sums import dot, total
from manyfit.solve.design import invert


class Test(Value):
    """``df`` and ``df_resid`` are those of an F or chi-square statistic; otherwise they are None.

    A p-value by simulation counts the resamples that had no fit in ``failed``.
    """

    __test__ = False  # for pytest, in the tests of programs that import this name

    statistic: Any
    p_value: Any
    df: Any = None
    df_resid: Any = None
    failed: Any = None

    def adjusted(self, method: Adjustment = "bh") -> Floats:
        """The p-values of a batch, adjusted for their number. See ``manyfit.adjust_p_values``."""
        return adjust_p_values(self.p_value, method)


def coefficient_tests(fitted: Fitted, cov: str | None = None) -> Test:
    """A two-sided t test of each coefficient against zero, or z if the dispersion is known."""
    t = fitted.fit.coef / standard_errors(fitted, cov)
    return Test(t, f_tail(t * t, 1.0, degrees_of_freedom(fitted, cov)))


def conf_int(fitted: Fitted, level: Any = 0.95, cov: str | None = None) -> Array:
    """``(p, 2)``: the lower and upper limits."""
    reach = t_critical(level, degrees_of_freedom(fitted, cov)) * standard_errors(fitted, cov)
    return jnp.stack([fitted.fit.coef - reach, fitted.fit.coef + reach], axis=1)


def _quadratic_form(gap: Array, variance: Array) -> Array:
    inverse, definite = invert(variance)
    return jnp.where(definite, dot(gap, dot(inverse, gap)), jnp.nan)


def _as_f(
    fitted: Fitted, form: Array, matrix: Array, df: Any, cov: str | None
) -> tuple[Array, Any, Any]:
    """A quadratic form in ``df`` restrictions as F, with both its degrees of freedom."""
    cov = named(cov, fitted.fit.cov_type)
    scale, df_resid = (
        clustered(fitted, cov).joint(matrix, df) if cov in CLUSTERED else (1, fitted.df)
    )
    return jnp.where(df > 0, scale * form / df, jnp.nan), df, df_resid


def _f_test(fitted: Fitted, statistic: Array, df: Any, df_resid: Any) -> Test:
    statistic = fitted.checked(statistic)
    degrees = (jnp.asarray(count, statistic.dtype) for count in (df, df_resid))
    return Test(statistic, f_tail(statistic, df, df_resid), *degrees)


def wald_statistic(
    fitted: Fitted, matrix: Any, value: Any = 0.0, cov: str | None = None
) -> tuple[Array, Any, Any]:
    """F, and its two degrees of freedom."""
    coef = fitted.fit.coef
    matrix = jnp.atleast_2d(jnp.asarray(matrix, coef.dtype))
    if matrix.shape[1:] != coef.shape:
        raise ValueError(f"matrix needs a column per coefficient, {len(coef)}, not {matrix.shape}.")
    gap = dot(matrix, coef) - jnp.asarray(value, coef.dtype)
    form = _quadratic_form(gap, factored(fitted, cov).of(matrix))
    return _as_f(fitted, form, matrix, float(len(matrix)), cov)


@paddable
def wald_test(fitted: Fitted, matrix: Any, value: Any = 0.0, cov: str | None = None) -> Test:
    """The F test that ``matrix @ coef`` equals ``value``."""
    return _f_test(fitted, *wald_statistic(fitted, matrix, value, cov))


def overall_statistic(fitted: Fitted, cov: str | None = None) -> tuple[Array, Any, Any]:
    """The same for all the slopes. Without an intercept every coefficient is a slope."""
    remedy = "Use manyfit.permutation_test."
    fitted.refuse("an overall F test", Kind.SELECTED, Kind.NONLINEAR, remedy=remedy)
    coef, (has_intercept, level) = fitted.fit.coef, fitted.intercept
    df = len(coef) - has_intercept.astype(coef.dtype)
    if fitted.estimator.classical_covariance and named(cov, fitted.fit.cov_type) == "model":
        # As a sum of squares it needs no inverse, however ill-conditioned X is.
        eta, weights = fitted.eta, fitted.terms.expected
        centre = jnp.where(has_intercept, total(weights * eta) / total(weights), 0)
        form = total(weights * (eta - centre) ** 2) / fitted.dispersion
        matrix = jnp.eye(len(coef), dtype=coef.dtype)
    else:
        # Restrict every direction but the constant's, which one column is chosen to carry.
        reach = level**2 * fitted.work.intercept.known_moments.raw
        pivot = has_intercept & (jnp.arange(len(coef)) == jnp.argmax(reach))
        share = jnp.where(pivot[None, :], level[:, None] / level[None, :], 0)
        matrix = jnp.eye(len(coef), dtype=coef.dtype) - share
        variance = factored(fitted, cov).of(matrix) + jnp.diag(pivot.astype(coef.dtype))
        form = _quadratic_form(dot(matrix, coef), variance)
    return _as_f(fitted, form, matrix, df, cov)


@paddable
def f_test(fitted: Fitted, cov: str | None = None) -> Test:
    """The Wald test that every slope is zero. For least squares it is the usual F test."""
    return _f_test(fitted, *overall_statistic(fitted, cov))
