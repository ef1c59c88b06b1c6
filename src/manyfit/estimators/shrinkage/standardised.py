"""The scale on which ridge penalties are stated, and the penalised solve."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.core.data import Fit
from manyfit.core.status import Status, when
from manyfit.estimators.equations import Equations
from manyfit.estimators.fitted import Fitted
from manyfit.estimators.glm.ols import least_squares
from manyfit.numerics.sums import dot, total
from manyfit.numerics.tolerances import rounding
from manyfit.solve.design import Factor
from manyfit.solve.workspace import Workspace

SHRUNKEN = "Standard errors ignore the bias of shrinkage, and treat its amount as known."


class Standardised(NamedTuple):
    """Predictors centred and of unit length. Without an intercept they are not centred."""

    squares: Array  # (p,): each column's squared length before scaling; zero for the intercept
    intercept: Array  # (p,): true for at most one column

    @property
    def slopes(self) -> Array:
        return jnp.sum(~self.intercept).astype(self.squares.dtype)

    def penalty(self, k: Array) -> Array:
        return jnp.diag(k * self.squares)

    def norm(self, coef: Array) -> Array:
        """‖b‖² over the standardised slopes."""
        return jnp.sum(self.squares * coef**2)

    def rule_of_1975(self, coef: Array, variance: Array) -> Array:
        """k = p s²/‖b‖² (Hoerl, Kennard and Baldwin)."""
        return self.slopes * variance / self.norm(coef)

    def require_slopes(self, coef: Array, variance: Array, factor: Factor) -> Array:
        """The status of a rule that divides by ‖b‖², which may be zero but for rounding."""
        size = jnp.sum(factor.diagonal * coef**2) + variance
        return when(~(self.norm(coef) > rounding(coef) ** 2 * size), Status.DEGENERATE)


def standardise(work: Workspace, weighted: bool = True) -> Standardised:
    """Under the known weights, or else with every row that counts alike."""
    intercept, moments = work.intercept.column, work.intercept.known_moments
    if not weighted:
        moments = work.intercept.moments(work.rows.mask(work.design.ones))
    squares = jnp.where(intercept.any(), moments.centred, moments.raw)
    return Standardised(jnp.where(intercept, 0, squares), intercept)


def effective_df(factor: Factor, penalty: Array) -> Array:
    """The trace of the hat matrix, from a factor that includes this diagonal penalty."""
    return len(penalty) - jnp.sum(penalty * jnp.diagonal(factor.inverse))


def shrink(
    work: Workspace, scale: Standardised, k: Array, plain: Fit, source: Array | None = None
) -> Fit:
    """(X'WX + kP)⁻¹ X'WX b, with the covariance that a dispersion of one would give it.

    ``plain`` is a least-squares fit with the weights W. b is its estimate, or else ``source``.
    """
    design, penalty = work.design, k * scale.squares
    # The known weights are formed as the workspace forms them, so that X'WX is computed once.
    known = plain is work.share(least_squares)
    weights = work.rows.weigh(design.ones) if known else plain.weights
    factor = design.factor(weights, jnp.diag(penalty))
    if work.solver.careful:
        # From the data, because dependent columns have a ridge fit but no plain one.
        observed = work.rows.minus_offset(work.rows.y)
        target = observed if source is None else design.predict(source)
        coef = factor.solve(weights * target)
        coef += factor.solve(weights * (target - design.predict(coef)), -penalty * coef)
        squares = total(weights * (observed - design.predict(coef)) ** 2)
    else:
        gram, source = design.gram(weights), plain.coef if source is None else source
        coef = source - factor.divide(penalty * source)
        coef += factor.divide(dot(gram, source - coef) - penalty * coef)
        squares = plain.deviance + dot(coef - plain.coef, dot(gram, coef - plain.coef))
    return Fit(
        coef,
        deviance=squares,
        iterations=1,
        status=factor.status,
        cov=factor.sandwich(weights),
        weights=plain.weights,
        extra={"k": k, "effective_df": effective_df(factor, penalty)},
    )


def ridge_equations(fitted: Fitted, weighted: bool = True) -> Equations:
    """Of least squares under the penalty that the fit reports, which is held fixed."""
    penalty = fitted.work.share(standardise, weighted).penalty(fitted.fit.extra["k"])
    return fitted.score_equations._replace(penalty=penalty)
