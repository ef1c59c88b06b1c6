"""The eigendecomposition of an inverted Gram matrix, accurate whatever the units of its columns."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.numerics import kernels
from manyfit.numerics.sums import dot
from manyfit.numerics.tolerances import epsilon
from manyfit.solve.design import Factor

_SWEEPS = 14  # convergence is quadratic: ten suffice for hundreds of columns


def inverse_spectrum(factor: Factor, scale: Array) -> tuple[Array, Array]:
    """The eigenvalues of diag(scale) H⁻¹ diag(scale), largest first, and the vectors as columns.

    From a quick factor, each value's error is relative to the largest. From a careful one it is
    relative to the value itself.
    """
    if factor.back is None:
        matrix = factor.inverse * jnp.outer(scale, scale)
        # LAPACK need not be given a failed fit's NaNs.
        values, vectors = kernels.current().factorise(
            jnp.linalg.eigh, jnp.where(factor.positive, matrix, 0)
        )
        return values[::-1], vectors[:, ::-1]
    root = scale[:, None] * dot(factor.back, jnp.linalg.cholesky(factor.basis_inverse))
    values, vectors = _jacobi(root)
    order = jnp.argsort(-values)
    return values[order], vectors[:, order]


def _jacobi(root: Array) -> tuple[Array, Array]:
    """The spectrum of root root', by rotating pairs of rows until all are orthogonal.

    A rotation keeps the relative accuracy of a small row, which a library's reduction to
    tridiagonal form does not (Demmel and Veselić 1992).
    """
    p = len(root)
    half = (p + 1) // 2
    rows = jnp.concatenate([root, jnp.eye(p, dtype=root.dtype)], axis=1)
    rows = jnp.pad(rows, ((0, p % 2), (0, 0)))
    # A round-robin tournament: row i meets row half + i, then all but the first move one seat.
    seats = np.r_[1:half, 2 * half - 1 : half - 1 : -1]
    move = np.arange(2 * half)
    move[seats] = np.roll(seats, 1)

    def rotate(_: int, rows: Array) -> Array:
        a, b = rows[:half], rows[half:]
        aa, bb, ab = (jnp.sum((u * v)[:, :p], axis=1) for u, v in ((a, a), (b, b), (a, b)))
        gap = bb - aa
        distinct = jnp.abs(gap) + jnp.abs(ab) > 8 * epsilon(rows) * (aa + bb)
        opposite = jnp.where(distinct, jnp.where(gap < 0, -2 * ab, 2 * ab), 0)
        size = jnp.where(distinct, aa + bb, 1)
        adjacent = jnp.where(distinct, jnp.where(gap < 0, -gap, gap), 1)
        angle = jnp.arctan2(opposite / size, adjacent / size)[:, None] / 2
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        return jnp.concatenate([cos * a - sin * b, sin * a + cos * b])[move]

    # Whole sweeps bring every row back to its seat, and so the padding to the end.
    rows = lax.fori_loop(0, _SWEEPS * (2 * half - 1), rotate, rows)[:p]
    return jnp.sum(rows[:, :p] ** 2, axis=1), rows[:, p:].T
