"""Find the columns that others determine, and what can be estimated in spite of them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from manyfit.numerics import tolerances
from manyfit.numerics.elementary import divide
from manyfit.numerics.sums import dot, total
from manyfit.numerics.tolerances import epsilon, rounding
from manyfit.solve.design import Design, Factor
from manyfit.solve.workspace import Workspace

_SAFETY = 16  # on an estimate of rounding error


class Aliasing(NamedTuple):
    idle: Array  # (p,): without these the columns are independent, and span as much
    squares: Array  # (p,): each column's sum of squares, or 1 if that is zero


def aliasing(design: Design, used: Array) -> Aliasing:
    """On the rows where ``used`` is 1. A close dependence can pass for an exact one."""
    squares = jnp.diagonal(design.gram(used))
    squares, p = jnp.where(squares > 0, squares, 1), len(squares)
    # As the damping vanishes, it times the damped inverse becomes the projection on the null space.
    fine, coarse = (10 * rounding(used)) ** 2, tolerances.RESOLVED(used)
    damping = jnp.where(design.orthogonalised, fine, coarse)
    scale = jnp.sqrt(damping * squares)
    projection = design.factor(used, jnp.diag(scale**2)).inverse * jnp.outer(scale, scale)
    later = 1 + jnp.arange(p, dtype=used.dtype) / (4 * p)  # of two alike, the first is kept

    def left(state: tuple[Array, Array]) -> Array:
        # What is left is a projection too, so its diagonal adds up to a whole number.
        return jnp.max(jnp.where(state[1], 0, jnp.diagonal(state[0]))) > 0.5 / p

    def remove(state: tuple[Array, Array]) -> tuple[Array, Array]:
        matrix, idle = state
        j = jnp.argmax(jnp.where(idle, 0, later * jnp.diagonal(matrix)))
        return matrix - jnp.outer(matrix[j], matrix[j] / matrix[j, j]), idle.at[j].set(True)

    return Aliasing(lax.while_loop(left, remove, (projection, jnp.zeros(p, bool)))[1], squares)


class NullSpace(NamedTuple):
    """The changes in the coefficients that move no row: a column for each idle one, else zeros."""

    basis: Array  # (p, p): exactly zero for a coefficient that plays no part
    error: Array  # (p, p): what rounding may have added to each other entry
    probe: Array  # (p,): one such change, which moves any row that some other does
    noise: Array  # how far rounding lets that move a row
    exact: Array  # whether the dependences hold but for rounding

    @staticmethod
    def of(design: Design, reduced: Workspace) -> "NullSpace":
        """On the rows of ``reduced``. ``design`` has its idle columns as they were."""
        used, idle = reduced.rows.mask(design.ones), jnp.asarray(reduced.idle)
        gram, factor = design.gram(used), reduced.design.factor(used)
        if design.careful:
            basis = _by_residuals(design, factor, used, idle)
        else:
            moments = jnp.where(~idle[:, None] & idle[None, :], gram, 0)
            basis = jnp.diag(idle.astype(used.dtype)) - dot(factor.inverse, moments)

        lengths = jnp.sqrt(jnp.diagonal(gram))
        sizes = dot(lengths, jnp.abs(basis))  # of the terms that cancel
        # Irrational shares cannot cancel by the arithmetic of a design.
        shares = jnp.sqrt(2 + jnp.sin(jnp.arange(1, len(idle) + 1, dtype=used.dtype) ** 2))
        probe = dot(basis, shares / jnp.where(sizes > 0, sizes, 1))
        misfit = jnp.sqrt(total(used * design.predict(probe) ** 2))

        inflation = jnp.where(idle, 0, jnp.diagonal(gram) * jnp.diagonal(factor.inverse))
        # The normal equations square the condition number.
        growth = 1 if design.careful else jnp.sqrt(jnp.max(inflation))
        noise = _SAFETY * (misfit + epsilon(used) * (1 + total(used) ** 0.25) * growth)
        error = noise * jnp.outer(divide(jnp.sqrt(inflation), lengths), sizes)
        basis = jnp.where(jnp.abs(basis) > error, basis, 0)
        error = jnp.where(basis == 0, 0, error + tolerances.RESOLVED(used) * jnp.abs(basis))
        return NullSpace(basis, error, probe, noise, misfit < tolerances.RESOLVED(used))

    @property
    def determined(self) -> Array:
        """Whether each coefficient is estimable."""
        return ~jnp.any(self.basis != 0, axis=1)

    def estimable(self, rows: Array) -> Array:
        """Whether each of ``rows @ coef`` is."""
        return jnp.all(jnp.abs(dot(rows, self.basis)) <= dot(jnp.abs(rows), self.error), axis=1)


def _by_residuals(design: Design, factor: Factor, used: Array, idle: Array) -> Array:
    """Each idle column's axis, less that column's regression on the others."""

    def add(state: tuple[Array, Array]) -> tuple[Array, Array]:
        basis, left = state
        j = jnp.argmax(left)
        change = jnp.zeros(len(idle), used.dtype).at[j].set(1)
        for _ in range(2):  # the second time takes out the rounding of the first
            change -= factor.solve(used * design.predict(change))
        return basis.at[:, j].set(change), left.at[j].set(False)

    start = jnp.zeros((len(idle), len(idle)), used.dtype), idle
    return lax.while_loop(lambda state: state[1].any(), add, start)[0]
