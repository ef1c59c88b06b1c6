"""Weighted least squares on one design. Nothing here knows a family."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import solve_triangular

from manyfit.core.lapack import self_grouping
from manyfit.core.numerics import computed_once, dot, epsilon, full_precision, rounding
from manyfit.core.status import DOUBTFUL, Status, when
from manyfit.core.value import Value

_MOST_SWEPT = 10  # beyond this many columns a library call per matrix is the quicker inverse
_MOST_SHARED_PRODUCTS = 2**21  # beyond this they take longer to read than to form
_MOST_BY_COLUMN = 16  # beyond this a row of X is long enough to vectorise over
_LEAST_HALVED = 24  # from here a Gram matrix is quicker as two products than as one
_MOST_FUSED = 8  # beyond this a GPU reduction over all the products runs out of registers


@jax.jit
def invert(matrix: Array) -> tuple[Array, Array]:
    """The inverse of a symmetric matrix, and whether it is positive definite beyond rounding."""
    p = matrix.shape[0]
    diagonal = jnp.diagonal(matrix)
    if p > _MOST_SWEPT:
        root = _inverse_root(matrix)
        inverse = dot(_transposed(root), root)
    else:
        # A CPU compiles a loop far sooner than its unrolling. A GPU would launch every turn of it.
        inverse = -lax.fori_loop(0, p, _sweep, matrix, unroll=jax.default_backend() != "cpu")
    # Rounding can leave a dependent column a tiny positive pivot, so a finite inverse proves
    # nothing. The product is the variance inflation factor, which is free of column units.
    inflation = diagonal * jnp.diagonal(inverse)
    return inverse, jnp.all((diagonal > 0) & (inflation < 1 / rounding(matrix)))


@self_grouping
def _inverse_root(matrix: Array) -> Array:
    low = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return solve_triangular(low, jnp.eye(len(matrix), dtype=matrix.dtype), lower=True)


def _transposed(matrix: Array) -> Array:
    """A real copy. XLA on a CPU would fold a plain transpose into a product, and slow it down."""
    return lax.optimization_barrier(matrix.T) if jax.default_backend() == "cpu" else matrix.T


def _sweep(k: Array, matrix: Array) -> Array:
    """Eliminate column k. Under vmap this is one vector operation and no library call."""
    on_pivot = jnp.arange(matrix.shape[0]) == k
    row = matrix[k]
    pivot = row[k]
    row = jnp.where(on_pivot, -1, row)
    kept = jnp.where(on_pivot[:, None] | on_pivot[None, :], 0, matrix)
    # Dividing first keeps the product of two very large or small entries from overflowing.
    return kept - row[:, None] * (row / jnp.where(pivot > 0, pivot, jnp.nan))[None, :]


def keeps_products(n: int, p: int) -> bool:
    """Whether a shared design this size spares each data set a weighted copy of it."""
    return n * p * p <= _MOST_SHARED_PRODUCTS


class Design(Value):
    """A design matrix, laid out for repeated weighted solves.

    A careful design works in a basis that QR makes orthonormal under the current weights, so its
    error grows with the condition number of X and not with its square.
    """

    x: Array
    columns: Array  # x.T, kept beside it: each product has a layout in which it is quickest
    products: Array | None  # (p(p + 1)/2, n): these times a tile's weights are its Gram matrices
    half: Array | None  # the leading columns of a wide X
    shared: bool  # by the data sets of a tile
    careful: bool

    @staticmethod
    def of(x: Array, *, careful: bool = False, shared: bool = False) -> "Design":
        n, p = x.shape
        products = None
        if shared and not careful and keeps_products(n, p):
            high, low = np.tril_indices(p)
            products = x.T[high] * x.T[low]
        wide = p >= _LEAST_HALVED and jax.default_backend() == "cpu"
        half = x[:, : p // 8 * 4 + 4] if wide else None  # a whole number of vectors
        return Design(x, _transposed(x), products, half, shared, careful)

    @property
    def ones(self) -> Array:
        """Ones that vmap sees as belonging to X, or it would rearrange X to share it."""
        return 0 * self.columns[0] + 1

    def predict(self, coef: Array) -> Array:
        if self.columns.shape[0] <= _MOST_FUSED and jax.default_backend() != "cpu":
            return jnp.sum(coef[:, None] * self.columns, axis=0)
        return dot(self.x, coef) if len(coef) > _MOST_BY_COLUMN else dot(coef, self.columns)

    def moment(self, values: Array) -> Array:
        """X' values."""
        if self.columns.shape[0] <= _MOST_FUSED and jax.default_backend() != "cpu":
            return jnp.sum(self.columns * values[None, :], axis=1)
        if self.columns.shape[0] > _MOST_BY_COLUMN:
            return dot(values, self.x)
        return lax.dot_general(values, self.columns, (((0,), (1,)), ((), ())), full_precision())

    def gram(self, weights: Array | None) -> Array:
        """X' diag(weights) X."""
        p = self.columns.shape[0]
        if self.products is not None and weights is not None:
            packed = dot(self.products, weights)
        elif p <= _MOST_FUSED and jax.default_backend() != "cpu":
            packed = _fused_products(self.columns, self.ones if weights is None else weights)
        else:
            if weights is None and self.half is not None:
                weights = self.ones  # halving copies X anyway
            # A weighted copy of a shared X for each of a wide tile would flood the cache.
            in_turn = self.shared and weights is not None and jax.default_backend() == "cpu"
            dense = sequential_vmap(_dense_gram) if in_turn else _dense_gram
            return dense(self.x, self.columns, self.half, weights)
        high, low = np.maximum(*np.indices((p, p))), np.minimum(*np.indices((p, p)))
        return packed[high * (high + 1) // 2 + low]

    def factor(self, weights: Array | None, penalty: Array | None = None) -> "Factor":
        """Invert X' diag(weights) X + penalty."""
        basis, back = self, None
        if self.careful:
            rows = self.x if weights is None else self.x * jnp.sqrt(jnp.abs(weights))[:, None]
            if penalty is not None:
                rows = jnp.concatenate([rows, jnp.diag(jnp.sqrt(jnp.abs(jnp.diagonal(penalty))))])
            # Any basis gives the same answers, so the choice of one needs no derivative.
            upper = jnp.linalg.qr(lax.stop_gradient(rows), mode="r")
            basis = Design.of(solve_triangular(upper, self.columns, trans="T").T)
            back = solve_triangular(upper, jnp.eye(len(upper), dtype=upper.dtype))
            if penalty is not None:
                penalty = dot(back.T, dot(penalty, back))
        gram = basis.gram(weights)
        if penalty is not None:
            gram = gram + penalty
        diagonal = jnp.sum(upper**2, axis=0) if self.careful else jnp.diagonal(gram)
        inverse, positive = invert(gram)
        return Factor(basis, back, inverse, positive, diagonal)


def _dense_gram(x: Array, columns: Array, half: Array | None, weights: Array | None) -> Array:
    if weights is None:
        return dot(columns, x)
    weights = computed_once(weights)[None, :]
    if half is None:
        return dot(columns * weights, x)
    # Symmetry supplies a quarter of the product.
    h = half.shape[1]
    top, rest = dot(columns[:h] * weights, half), dot(columns[h:] * weights, x)
    return jnp.block([[top, rest[:, :h].T], [rest]])


def _fused_products(columns: Array, weights: Array) -> Array:
    """All the sums in one pass over X, which is what bounds a GPU."""
    p = columns.shape[0]
    terms = tuple(columns[i] * weights * columns[j] for i in range(p) for j in range(i + 1))
    zeros = (np.zeros((), columns.dtype),) * len(terms)
    return jnp.stack(lax.reduce(terms, zeros, lambda a, b: tuple(map(jnp.add, a, b)), (0,)))


def _apply(matrix: Array, vector: Array) -> Array:
    if len(vector) > _MOST_FUSED:
        return dot(matrix, vector)
    return jnp.sum(matrix * vector[None, :], axis=1)


class Factor(NamedTuple):
    """H = X'WX + penalty, inverted in the design's working basis."""

    basis: Design
    back: Array | None  # from the working basis to the columns of X
    basis_inverse: Array
    positive: Array
    diagonal: Array  # of H

    def moment(self, values: Array, plus: Array | None = None) -> Array:
        """X' values + plus, in the working basis."""
        moment = self.basis.moment(values)
        if plus is None:
            return moment
        return moment + (plus if self.back is None else _apply(self.back.T, plus))

    def divide(self, moment: Array) -> Array:
        """H⁻¹ moment, in the working basis."""
        return _apply(self.basis_inverse, moment)

    def restore(self, coef: Array) -> Array:
        """Coefficients in the working basis, as coefficients of X."""
        return coef if self.back is None else _apply(self.back, coef)

    def solve(self, values: Array, plus: Array | None = None) -> Array:
        """H⁻¹ (X' values + plus)."""
        return self.restore(self.divide(self.moment(values, plus)))

    def _restore_matrix(self, matrix: Array) -> Array:
        return matrix if self.back is None else dot(self.back, dot(matrix, self.back.T))

    @property
    def inverse(self) -> Array:
        return self._restore_matrix(self.basis_inverse)

    def sandwich(self, meat: Array) -> Array:
        """H⁻¹ X' diag(meat) X H⁻¹."""
        bread = self.basis_inverse
        return self._restore_matrix(dot(bread, dot(self.basis.gram(meat), bread)))

    def quadratic(self) -> Array:
        """x_i' H⁻¹ x_i for every row: the leverage once multiplied by the row's weight."""
        columns = self.basis.columns
        return jnp.sum(dot(self.basis_inverse, columns) * columns, axis=0)

    @property
    def status(self) -> Array:
        """Whether results from this inverse can be reported."""
        inflation = jnp.max(self.diagonal * jnp.diagonal(self.inverse))
        if self.back is None:
            # The normal equations lose a digit for each digit of inflation: keep nine.
            trusted = inflation < epsilon(inflation) ** -0.44
            return when(~(self.positive & trusted), DOUBTFUL)
        full_rank = inflation < rounding(inflation) ** -2
        return when(~(self.positive & full_rank), Status.RANK_DEFICIENT)
