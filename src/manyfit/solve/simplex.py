"""Minimise a sum of absolute residuals exactly, by the simplex method with long steps.

A vertex is a fit through p rows. A pivot frees one of them and follows that edge to its lowest
point, which is a weighted quantile, as in Barrodale and Roberts (1973). Reweighting only creeps
towards a vertex, so this is not a problem for the Newton loop.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from manyfit.numerics import tolerances
from manyfit.numerics.order import weighted_rank
from manyfit.numerics.sums import anywhere, dot, total
from manyfit.numerics.tolerances import epsilon, rounding
from manyfit.solve.design import Design, Factor

_PIVOTS_PER_COLUMN = 200  # ten times what hard problems take
_MOST_ROUNDS = 30


class Vertex(NamedTuple):
    coef: Array  # in the factor's working basis
    free: Array  # (n,): the rows that count, but for the p that define the fit
    pivots: Array
    optimal: Array
    level: Array  # whether the sum stays the same along some edge; if not, the fit is unique


class _Tableau(NamedTuple):
    residuals: Array  # exactly zero in the rows held, and in no other row that counts
    held: Array  # (p,): the rows the fit passes through; -1 for a coefficient still at its start
    edges: Array  # (p, p): row j moves the fit by one at held[j], and not at the other rows held
    pivots: Array
    optimal: Array


class _Programme(NamedTuple):
    """Σ |root · (target - X coef)|."""

    design: Design
    target: Array
    root: Array
    gram: Array
    jitter: Array

    def residuals(self, coef: Array) -> Array:
        return self.root * (self.target - self.design.predict(coef))

    def magnitude(self, coef: Array) -> Array:
        """The size of the terms in each residual, which sets its rounding."""
        typical = jnp.sqrt(jnp.sum(jnp.diagonal(self.gram) * coef**2) / total(self.root**2))
        return self.root * (jnp.abs(self.target) + typical)

    def untie(self, residuals: Array, magnitude: Array) -> Array:
        """Replace what is zero but for rounding with scattered values of that size.

        It is a change to y too small to matter, after which no vertex is degenerate. So every
        pivot descends, and the method cannot cycle.
        """
        noise = 4 * epsilon(residuals) * magnitude
        return jnp.where(jnp.abs(residuals) <= noise, noise * self.jitter, residuals)

    def start(self, coef: Array, pivots: Array) -> _Tableau:
        least = jnp.where(self.root > 0, float(jnp.finfo(coef.dtype).tiny) ** 0.5, 0)
        residuals = self.untie(self.residuals(coef), self.magnitude(coef) + least)
        held, edges = jnp.full(len(coef), -1, jnp.int32), jnp.eye(len(coef), dtype=coef.dtype)
        return _Tableau(residuals, held, edges, pivots, jnp.asarray(False))

    def pull(self, at: _Tableau) -> Array:
        """How fast the sum over the free rows falls along each edge."""
        return dot(at.edges, self.design.moment(self.root * jnp.sign(at.residuals)))

    def pivot(self, at: _Tableau) -> _Tableau:
        n, p = self.design.x.shape
        signs, pull = jnp.sign(at.residuals), self.pull(at)
        loose = (at.held < 0) & (jnp.diagonal(self.gram) > 0)  # an idle column has no edge
        gain = jnp.abs(pull) - jnp.where(loose, 0, 1)
        length = jnp.sqrt(jnp.sum(dot(at.edges, self.gram) * at.edges, axis=1))
        # The steepest edge, measured in fitted values so that the units of X cannot matter.
        steepness = jnp.where(loose | ~loose.any(), gain / length, -jnp.inf)
        slack = rounding(gain) * n**0.5
        optimal = ~loose.any() & ~(steepness > slack).any()
        j = jnp.argmax(steepness)
        chosen = jnp.arange(p) == j
        edge = jnp.where(pull[j] < 0, -1, 1) * at.edges[j]

        moves = self.root * self.design.predict(edge)
        ahead = jnp.maximum(signs * moves, 0)
        # Stopping a little short keeps a tie from being settled by a row that barely moves.
        margin = slack * length[j] / 4
        entering = weighted_rank(
            at.residuals / moves, ahead, jnp.maximum(gain[j] / 2 - margin, margin)
        ).astype(jnp.int32)
        step = at.residuals[entering] / moves[entering]

        index = jnp.arange(n, dtype=jnp.int32)
        residuals = self.untie(at.residuals - step * moves, jnp.abs(at.residuals))
        stays = ((at.residuals == 0) & (index != at.held[j])) | (index == entering)
        crossing = self.root[entering] * dot(at.edges, self.design.x[entering])
        edge = at.edges[j] / crossing[j]
        edges = jnp.where(chosen[:, None], edge[None, :], at.edges - jnp.outer(crossing, edge))
        return _Tableau(
            jnp.where(optimal, at.residuals, jnp.where(stays, 0, residuals)),
            jnp.where(chosen & ~optimal, entering, at.held),
            jnp.where(optimal, at.edges, edges),
            at.pivots + ~optimal,
            optimal,
        )

    def through(self, at: _Tableau, coef: Array) -> Array:
        """Correct ``coef`` so that it passes through the rows held."""
        missed = self.target[at.held] - dot(self.design.x[at.held], coef)
        return coef + dot(self.root[at.held] * missed, at.edges)


def least_absolute(factor: Factor, target: Array, root: Array, *, skip: Array) -> Vertex:
    """Minimise Σ |root · (target - X coef)|, where ``factor`` is that of X' diag(root²) X."""
    design, (n, p) = factor.basis, factor.basis.x.shape
    wave = jnp.sin(jnp.arange(1, n + 1, dtype=target.dtype) ** 2)
    live = _Programme(design, target, root, design.gram(root**2), wave + jnp.sign(wave) / 8)
    # The search is discrete. Derivatives come from the last correction alone.
    fixed, start = lax.stop_gradient((live, factor.divide(factor.moment(root**2 * target))))

    def unfinished(at: _Tableau) -> Array:
        return ~(at.optimal | skip) & (at.pivots < _PIVOTS_PER_COLUMN * (p + 5))

    def descend(
        state: tuple[Array, _Tableau, Array, Array],
    ) -> tuple[Array, _Tableau, Array, Array]:
        coef, at, _, rounds = state
        at = lax.while_loop(unfinished, fixed.pivot, fixed.start(coef, at.pivots))
        coef = fixed.through(at, fixed.through(at, jnp.zeros_like(coef)))
        # Residuals were carried from the start, which a huge outlier can put so far away that
        # they lost their digits. If fresh ones disagree in sign, go again from here.
        agreement = jnp.sign(at.residuals) * fixed.residuals(coef)
        drifted = anywhere(agreement < -rounding(coef) * fixed.magnitude(coef))
        return coef, at, at.optimal & drifted, rounds + 1

    coef, at, drifted, _ = lax.while_loop(
        lambda state: state[2] & (state[3] < _MOST_ROUNDS),
        descend,
        (start, fixed.start(start, jnp.int32(0)), jnp.asarray(True), jnp.int32(0)),
    )
    level = jnp.any(jnp.abs(fixed.pull(at)) > 1 - tolerances.LEVEL(coef))
    optimal = at.optimal & ~drifted
    return Vertex(live.through(at, coef), at.residuals != 0, at.pivots, optimal, level)


def sole_minimum(factor: Factor, residuals: Array, root: Array, *, skip: Array) -> Array:
    """Whether every other fit has a larger Σ|r|. Rows on this one have residuals of exactly zero.

    It is so if the sum rises in every direction, and then it still does when the rows on the fit
    weigh a little less. So the test is whether the simplex method stays put under those weights.
    """
    residuals, root = lax.stop_gradient((residuals, root))
    # Near the fit only the signs of the residuals matter, and they keep the sum free of units.
    sides = jnp.sign(residuals) / jnp.where(root > 0, root, 1)
    lighter = root * jnp.where(residuals == 0, 1 - tolerances.LEVEL(root), 1)
    found = least_absolute(lax.stop_gradient(factor), sides, lighter, skip=skip)
    # Any other vertex passes through one of the other rows, and so has moved by a whole unit.
    moved = root * factor.basis.predict(found.coef)
    return found.optimal & ~anywhere(jnp.abs(moved) > 0.5)
