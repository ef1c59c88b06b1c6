"""Find the rows that an estimate at infinity fits perfectly, as under separation.

A row's side is 1 or -1 if its loss falls all the way to that infinity, and otherwise 0. A direction
separates if it moves no row against its side, nor any row whose side is 0. Each row is either moved
by some such direction, or has a positive multiplier in a sum of the signed rows that is zero, and
never both (Goldman and Tucker 1956). A primal-dual interior-point method closes in on that split,
in a number of weighted solves that hardly depends on the size of the data or on their margins.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from manyfit.solve.design import Design

# A row is decided once one of its margin and its multiplier is this many times the other.
_DECIDED, _DECIDED_IF_CAREFUL = 1e4, 1e10
_MOST_ITERATIONS = 60
_TOWARDS_EDGE = 0.99  # the share taken of the longest step that keeps everything positive


class Separation(NamedTuple):
    aside: Array  # (n,): the side of each row that can be fitted perfectly, else 0
    direction: Array  # (p,): moves those rows to their sides, and the others hardly at all


class _Iterate(NamedTuple):
    """A row has a constraint for each way that it must not move, so the arrays are (2, n)."""

    direction: Array
    margins: Array  # how far the direction moves the row the way it may, plus the allowance
    multipliers: Array
    allowance: Array  # falls from 1 to 0


def separation(design: Design, sides: Array, used: Array, pinned: Array) -> Separation:
    """``pinned`` is the sum of squares of each aliased column, and zero for the others."""
    signs = jnp.array([[1], [-1]], pinned.dtype)
    active = used[None] & (signs * sides[None] >= 0)
    on_edge = active & (sides != 0)[None]
    clear = _DECIDED_IF_CAREFUL if design.careful else _DECIDED

    def undecided(at: _Iterate) -> Array:
        ratio = at.margins / at.multipliers
        return jnp.any(on_edge & (ratio < clear) & (ratio > 1 / clear))

    def advance(state: tuple[_Iterate, Array, Array]) -> tuple[_Iterate, Array, Array]:
        at, count, _ = state
        moved = _mehrotra_step(design, signs, active, pinned, at)
        # The weights spread as the split nears. When they outrun the arithmetic, it is plain.
        sound = jnp.isfinite(moved.allowance) & (moved.allowance < at.allowance)
        moved = jax.tree.map(lambda new, old: jnp.where(sound, new, old), moved, at)
        return moved, count + 1, sound & undecided(moved)

    ones = jnp.ones(active.shape, pinned.dtype)
    start = _Iterate(jnp.zeros_like(pinned), ones, ones * active, jnp.ones((), pinned.dtype))
    end, _, _ = lax.while_loop(
        lambda state: state[2] & (state[1] < _MOST_ITERATIONS),
        advance,
        (start, jnp.int32(0), jnp.any(on_edge)),
    )
    free = jnp.any(on_edge & (end.margins > end.multipliers), axis=0)
    return Separation(jnp.where(free, sides, 0).astype(jnp.int8), end.direction)


def _mehrotra_step(
    design: Design, signs: Array, active: Array, pinned: Array, at: _Iterate
) -> _Iterate:
    """A predictor and a corrector, on one factor (Mehrotra 1992)."""
    weights = at.multipliers / at.margins
    each = weights[0] + weights[1]
    factor = design.factor(each, jnp.diag(pinned * jnp.max(each)))

    def step(target: Array, removed: Array | float) -> _Iterate:
        """Change each margin times multiplier by ``target``, and remove a share of the misfit."""
        pull = target / at.margins + removed * (weights * at.allowance + at.multipliers)
        direction = factor.solve(pull[0] - pull[1])
        moved = signs * design.predict(direction)[None] - removed * at.allowance
        moved = jnp.where(active, moved, 0)
        change = target / at.margins - weights * moved
        return _Iterate(direction, moved, change, -removed * at.allowance)

    def taken(by: _Iterate, share: float) -> _Iterate:
        falls = jnp.maximum(-by.margins / at.margins, -by.multipliers / at.multipliers)
        length = share / jnp.maximum(jnp.max(jnp.where(active, falls, 0)), 1)
        return jax.tree.map(lambda value, change: value + length * change, at, by)

    products = at.margins * at.multipliers
    predictor = step(-products, 1.0)
    centring = (taken(predictor, 1.0).allowance / at.allowance) ** 3
    centre = centring * jnp.sum(products) / jnp.sum(active)
    target = centre - products - predictor.margins * predictor.multipliers
    return taken(step(jnp.where(active, target, 0), 1 - centring), _TOWARDS_EDGE)
