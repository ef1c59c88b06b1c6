"""Bayes-weighted equations for counts, whose scores must be centred to keep a fit consistent.

A sum over the support of every row would cost a hundred times the fit. But the centre depends only
on the expected count and a size (the binomial's trials, or the negative binomial's theta times the
row's weight), so it is read from a table of cubics in the first, interpolated in the second.
"""

import math
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.estimators.bayes.count_weighting import Weighting
from manyfit.families.binomial import Binomial
from manyfit.families.likelihood import Likelihood
from manyfit.families.links import LINKS
from manyfit.families.model import Model
from manyfit.families.negative_binomial import NegativeBinomial
from manyfit.families.poisson import Poisson
from manyfit.numerics.elementary import Curve, log
from manyfit.solve.problem import Local, Point, Problem

DEFAULT_DF = 4.0

# The grid of log expected counts. Beyond its ends the centre is constant to seven digits.
_FIRST, _SPACING, _INTERVALS = -22.0, 0.075, 511
_NEIGHBOURS = 6  # sizes that an interpolation uses
# The families that have tables. Any other is summed row by row.
_SIZES: dict[type, np.ndarray] = {
    Poisson: np.ones(1),
    NegativeBinomial: np.exp(np.arange(-22, 17, 0.2)),
    Binomial: np.unique(np.round(np.exp(np.arange(0, 17, 0.1)))),
}


def _cubics(weighting: Weighting, family: Any, size: Any, split: int = 1) -> Array:
    """The centre's cubic in each interval of the grid, or in each of ``split`` parts of it.

    The score is that in the log mean, or in the log odds.
    """
    spacing = _SPACING / split
    grid = _FIRST + spacing * jnp.arange(_INTERVALS * split + 1, dtype=weighting.rate.dtype)
    if family is Binomial:
        model = Model(Binomial(), LINKS["logit"])
        value, fall = weighting.centre(model, grid - jnp.log(size), jnp.full_like(grid, size))
    else:
        model = Model(Poisson() if family is Poisson else NegativeBinomial(size), LINKS["log"])
        value, fall = weighting.centre(model, grid, None)
    rise, left, right = jnp.diff(value), -spacing * fall[:-1], -spacing * fall[1:]
    return jnp.stack([value[:-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise], 1)


@cache
def _default_table(family: type, split: int) -> np.ndarray:
    """The cubics at every size under the default prior: a constant of the programs that use it."""

    def table() -> Array:
        weighting = Weighting(jnp.asarray(1 / DEFAULT_DF), jnp.asarray(1.0))
        return lax.map(lambda size: _cubics(weighting, family, size, split), _SIZES[family])

    # Compiled ahead of time, it gives numbers although its caller is being traced.
    with jax.enable_x64(True), jax.disable_jit(False):
        return np.asarray(jax.jit(table).lower().compile()())


def _neighbours(family: type, size: Array) -> tuple[Array, Array]:
    """The first of the tabulated sizes around ``size``, and their Lagrange weights in its log."""
    knots = jnp.asarray(np.log(_SIZES[family]), size.dtype)
    at = jnp.clip(log(size), knots[0], knots[-1])
    first = jnp.searchsorted(knots, at) - _NEIGHBOURS // 2
    first = jnp.clip(first, 0, len(knots) - _NEIGHBOURS)
    near = [knots[first + k] for k in range(_NEIGHBOURS)]
    shares = [math.prod((at - b) / (a - b) for b in near if b is not a) for a in near]
    return first, jnp.stack(shares)


class CountEquations(Problem):
    """Bayes-weighted scores, each less its expectation."""

    likelihood: Likelihood
    weighting: Weighting
    weighted: bool
    table: Array | None = None  # (intervals, 4), after an axis of sizes if those vary by row
    neighbours: tuple[Array, Array] | None = None

    @staticmethod
    def of(
        likelihood: Likelihood, rate: Array, scale: Array, default: bool, weighted: bool
    ) -> "CountEquations":
        """``default`` promises that ``rate`` and ``scale`` are the default prior's."""
        equations = CountEquations(likelihood, Weighting(rate, scale), weighted)
        family = likelihood.model.family
        kind: type = type(family)
        theta = vars(family).get("theta", 1)
        by_row = weighted and kind is not Poisson
        if kind not in _SIZES or (by_row and not default) or (kind is Binomial and not by_row):
            return equations
        if not default:
            return equations.replace(table=_cubics(equations.weighting, kind, theta))
        # Few trials bend the centre more sharply than any count does.
        table = jnp.asarray(_default_table(kind, 2 if by_row else 1).astype(rate.dtype))
        if kind is Poisson:
            return equations.replace(table=table[0])
        weight = 1 if equations.weights is None else equations.weights
        first, shares = _neighbours(kind, jnp.asarray(theta * weight, rate.dtype))
        if by_row:
            return equations.replace(table=table, neighbours=(first, shares))
        return equations.replace(table=sum(s * table[first + k] for k, s in enumerate(shares)))

    @property
    def weights(self) -> Array | None:
        """With 1 in the rows that do not count."""
        rows = self.likelihood.rows
        return rows.mask(rows.weights, 1) if self.weighted and rows.weights is not None else None

    def _centre(self, predictor: Array) -> tuple[Array, Array]:
        """The expected weighted score, and minus its derivative."""
        model, weight, table = self.likelihood.model, self.weights, self.table
        if table is None:
            return self.weighting.centre(model, predictor, weight)
        m = model.link.log_mean(predictor)
        if model.family.proportion:
            # Successes and failures mirror each other, and the table is in the rarer of the two.
            odds = Curve(*map(jnp.subtract, m, model.link.log_complement(predictor)))
            m = Curve(*(jnp.where(odds.value > 0, -part, part) for part in odds))
        log_count = m.value if weight is None else m.value + log(weight)
        spacing = _SPACING * _INTERVALS / table.shape[-2]
        place = jnp.clip((log_count - _FIRST) / spacing, 0, table.shape[-2] - 0.001)
        interval, t = place.astype(jnp.int32), place - jnp.floor(place)
        if self.neighbours is None:
            a, b, c, d = table[interval].T
        else:
            first, shares = self.neighbours
            parts = (s[:, None] * table[first + k, interval] for k, s in enumerate(shares))
            a, b, c, d = jnp.asarray(sum(parts)).T
        value, rise = a + t * (b + t * (c + t * d)), (b + t * (2 * c + 3 * t * d)) / spacing
        return value * m.slope, -rise * m.slope**2 - value * m.curvature

    def local(self, eta: Array, point: Point) -> Local:
        likelihood = self.likelihood
        terms = likelihood.terms(eta)
        psi, slope = self.weighting.score(terms)
        centre, centre_slope = map(likelihood.rows.mask, self._centre(likelihood.predictor(eta)))
        fallback = self.weighting.weights(terms.loss) * terms.expected
        unit = likelihood.least_unit
        return Local(None, psi - centre, slope - centre_slope, fallback, unit, likelihood.size)
