"""Find the intercept, wherever X keeps it."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.numerics import tolerances
from manyfit.numerics.sums import total
from manyfit.solve.design import Design

if TYPE_CHECKING:
    from manyfit.solve.workspace import Workspace


class Moments(NamedTuple):
    """Of each column."""

    mean: Array
    centred: Array  # the sum of squares about the mean
    raw: Array  # and about zero

    @staticmethod
    def of(design: Design, weights: Array, row: Array | int) -> "Moments":
        mean, centred = design.spread(weights, row)
        return Moments(mean, centred, centred + total(weights) * mean**2)


class Level(NamedTuple):
    """The regression of a column of ones on X."""

    coef: Array  # exactly zero for the columns that play no part
    residual: Array  # exactly zero if X spans the constant
    spanned: Array


class Intercept:
    """One constant column, or a combination of columns such as a full set of indicators."""

    def __init__(self, work: "Workspace") -> None:
        self._work, self._ones = work, work.design.ones

    def moments(self, weights: Array) -> Moments:
        known = self._work.rows.weights
        return Moments.of(self._work.design, weights, 0 if known is None else jnp.argmax(known))

    @cached_property
    def known_moments(self) -> Moments:
        return self.moments(self._work.rows.weigh(self._ones))

    @cached_property
    def column(self) -> Array:
        """True for the first constant column, if there is one. This needs no X'X."""
        _, centred, raw = self.known_moments
        constant = centred < tolerances.SPANNED(raw) * raw
        return constant & (jnp.arange(len(raw)) == jnp.argmax(constant))

    @cached_property
    def varying(self) -> Array:
        """False for every constant column, zeros included."""
        _, centred, raw = self.known_moments
        return centred > tolerances.SPANNED(raw) * raw

    @cached_property
    def rough(self) -> Array:
        """The coefficients that give a constant, near enough for a start."""
        return self._work.regress(self._ones)

    @cached_property
    def level(self) -> Level:
        work = self._work
        coef = work.regress_exactly(self._ones)
        residual, tiny = self._ones - work.design.predict(coef), tolerances.SPANNED(coef)
        spanned = work.rows.mean(residual**2) < tiny
        # A large multiple of these coefficients may be added to small slopes, so rounding must go.
        idle = coef**2 * work.factor.diagonal < tiny * total(work.rows.weigh(self._ones))
        return Level(jnp.where(spanned & idle, 0, coef), jnp.where(spanned, 0, residual), spanned)
