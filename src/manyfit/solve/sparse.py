"""Weighted least squares on a design that is mostly zeros, in time that follows its entries."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from manyfit.core.sparse import SparseMatrix, check_dense
from manyfit.numerics.sums import dot, total
from manyfit.numerics.tolerances import rounding
from manyfit.solve.design import Design, Factor, invert
from manyfit.solve.implicit import ImplicitDesign

_COPIES = 3  # of a dense design: by rows, by columns, and weighted
_MOST_BY_COLUMN = 8  # dense columns: beyond this a weighted copy of them repays its memory


def design_of(x: Array | SparseMatrix, *, careful: bool = False, shared: bool = False) -> Design:
    if isinstance(x, SparseMatrix):
        return SparseDesign(careful=careful, matrix=x, idle=None)  # type: ignore[call-arg]
    return Design.of(x, careful=careful, shared=shared)


def product(x: Array | SparseMatrix, coef: Array) -> Array:
    """X @ coef, for an X that nothing is fitted to."""
    return design_of(x).predict(coef) if isinstance(x, SparseMatrix) else dot(x, coef)


def cleaned(x: Array | SparseMatrix) -> tuple[Any, Array]:
    """X with zeros for any numbers whose squares are not finite, and which rows had none."""

    def clean(part: Array, axis: int) -> tuple[Array, Array]:
        usable = jnp.abs(part) < float(jnp.finfo(x.dtype).max) ** 0.5
        return jnp.where(usable, part, 0), usable.all(axis=axis)

    if not isinstance(x, SparseMatrix):
        return clean(x, 1)
    (dense, usable), (values, also) = clean(x.dense, 0), clean(x.values, 0)
    if x.long_rows is None:
        return x.replace(dense=dense, values=values), usable & also
    long_rows, whole = clean(x.long_rows, 1)
    x = x.replace(dense=dense, values=values, long_rows=long_rows)
    return x, usable & also & _take(whole, x.long_row_of)


class SparseDesign(ImplicitDesign):
    """A penalty must be diagonal.

    Ill-conditioning comes from the dense columns, such as a year and its square, so a careful
    design makes only those orthogonal to the rest, and stays sparse.
    """

    matrix: SparseMatrix
    idle: Array | None  # columns of zeros, whose coefficients stay at zero

    def in_full(self) -> Array:
        x, (n, p) = self.matrix, self.shape
        check_dense(n, p, _COPIES)
        columns = jnp.zeros((p, n), self.dtype)
        if x.long_rows is not None:
            columns = _take(x.long_rows, x.long_row_of).T
        columns = columns.at[x.value_columns, jnp.arange(n)[None]].add(x.values)
        return columns.at[x.dense_columns].set(x.dense)

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def dtype(self) -> Any:
        return self.matrix.dtype

    @property
    def ones(self) -> Array:
        return jnp.ones(len(self.matrix), self.dtype)

    @property
    def orthogonalised(self) -> Array:
        return jnp.zeros(self.shape[1], bool).at[self.matrix.dense_columns].set(self.careful)

    def without(self, idle: Array) -> "SparseDesign":
        """The same with these columns counting for nothing."""
        x = self.matrix
        x = x.replace(
            dense=jnp.where(_take(idle, x.dense_columns)[:, None], 0, x.dense),
            values=jnp.where(_take(idle, x.value_columns), 0, x.values),
            long_rows=None if x.long_rows is None else jnp.where(idle[None], 0, x.long_rows),
        )
        return self.replace(matrix=x, idle=idle)

    def predict(self, coef: Array) -> Array:
        x = self.matrix
        return dot(coef[x.dense_columns], x.dense) + _predict(x, coef)

    def moment(self, values: Array) -> Array:
        return _whole_moment(self.matrix, values)

    def gram(self, weights: Array | None) -> Array:
        weights = self.ones if weights is None else weights
        return _bordered(self.matrix, _gram(self.matrix, weights), _border(self.matrix, weights))

    def quadratic(self, matrix: Array) -> Array:
        x = self.matrix

        def add_dense(j: Array, so_far: Array) -> Array:
            row = matrix[x.dense_columns[j]]
            return so_far + x.dense[j] * (self.predict(row) + _predict(x, row))

        def add_pair(i: Array, j: Array, so_far: Array) -> Array:
            entry = _take(matrix, (x.value_columns[i], x.value_columns[j]))
            return so_far + 2 * x.values[i] * x.values[j] * entry

        found = _predict(_short_squares(x), jnp.diagonal(matrix))
        if x.long_rows is not None:
            found += _take(jnp.sum(dot(x.long_rows, matrix) * x.long_rows, axis=1), x.long_row_of)
        return _over(len(x.dense), add_dense, _over_pairs(len(x.values), add_pair, found))

    def spread(self, weights: Array, row: Array | int) -> tuple[Array, Array]:
        x, whole = self.matrix, total(weights)
        mean, raw = _moment(x, weights) / whole, _moment(_with_entries(x, jnp.square), weights)
        # A column that is mostly zeros cancels only if it is constant in the rows that count.
        centred = raw - whole * mean**2
        centred = jnp.where(centred < rounding(raw) * raw, 0, centred)
        if not len(x.dense):
            return mean, centred
        dense = Design.of(x.dense.T).spread(weights, row)
        return mean.at[x.dense_columns].set(dense[0]), centred.at[x.dense_columns].set(dense[1])

    def has_one_sided_column(self, sides: Array, used: Array) -> Array:
        """Whether a coded column, or its negative, has each of its rows' side for its sign."""
        x = self.matrix
        along = _moment(_with_entries(x, jnp.sign), sides * used)
        count = _moment(_with_entries(x, lambda values: jnp.abs(jnp.sign(values))), used)
        return jnp.any((count > 0) & (jnp.abs(along) == count))

    def factor(self, weights: Array | None, penalty: Array | None = None) -> Factor:
        x, weights = self.matrix, self.ones if weights is None else weights
        ridge = jnp.zeros(x.width, self.dtype) if penalty is None else jnp.diagonal(penalty)
        ridge = ridge if self.idle is None else ridge + jnp.asarray(self.idle, self.dtype)
        inner, at = _gram(x, weights) + jnp.diag(ridge), x.dense_columns
        # Each dense column of the basis, as a combination of the columns of X.
        mixes = (at[:, None] == jnp.arange(x.width, dtype=at.dtype)[None]).astype(self.dtype)
        back, diagonal = None, None
        if self.careful:
            diagonal = jnp.diagonal(inner).at[at].add(dot(x.dense**2, weights))
            if len(at):
                x, mixes = _orthogonalised(x, mixes, jnp.abs(weights), ridge)
            back = jnp.eye(x.width, dtype=self.dtype).at[:, at].set(mixes.T)
        pull = mixes * ridge[None]
        border = _border(x, weights) + pull.at[:, at].set(dot(pull, mixes.T))
        gram = _bordered(x, inner, border)
        inverse, positive = _invert(gram, x.disjoint)
        diagonal = jnp.diagonal(gram) if diagonal is None else diagonal
        if penalty is not None:
            positive &= jnp.count_nonzero(penalty) == jnp.count_nonzero(jnp.diagonal(penalty))
        return Factor(self.replace(matrix=x, careful=False), back, inverse, positive, diagonal)


def _orthogonalised(
    x: SparseMatrix, mixes: Array, weights: Array, ridge: Array
) -> tuple[SparseMatrix, Array]:
    """With dense columns that are orthonormal, and orthogonal to the others."""
    inner = _bordered(x, _gram(x, weights) + jnp.diag(ridge), mixes)
    # If the other columns depend on each other, so does X, and the inverse that follows says so.
    inverse, _ = _invert(inner, x.disjoint)

    def residual(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        def remove(_: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
            column, mix = pair
            moment = (_moment(x, weights * column) + ridge * mix).at[x.dense_columns].set(0)
            coef = dot(inverse, moment)
            return column - _predict(x, coef), mix - coef

        return _over(2, remove, pair)  # the second time takes out the rounding of the first

    dense, mixes = lax.map(residual, (x.dense, mixes))
    rows = jnp.hstack([dense * jnp.sqrt(weights)[None], mixes * jnp.sqrt(ridge)[None]]).T
    upper = jnp.linalg.qr(rows, mode="r")
    dense, mixes = (solve_triangular(upper, part, trans="T") for part in (dense, mixes))
    return x.replace(dense=dense), mixes


def _invert(gram: Array, disjoint: tuple[int, int]) -> tuple[Array, Array]:
    """``invert``, by the Schur complement of the diagonal block that disjoint columns make."""
    (start, end), p = disjoint, len(gram)
    if start == end:
        return invert(gram)
    diagonal = jnp.diagonal(gram)
    reciprocal = 1 / diagonal[start:end]
    inverse, positive = jnp.diag(jnp.pad(reciprocal, (start, p - end))), jnp.asarray(True)
    if others := p - (end - start):
        rows = jnp.vstack([gram[:start], gram[end:]])
        shares, eye = rows[:, start:end] * reciprocal[None], jnp.eye(others, dtype=gram.dtype)
        # Each other column, less its regression on the disjoint ones.
        residuals = jnp.hstack([eye[:, :start], -shares, eye[:, start:]])
        own = jnp.hstack([rows[:, :start], rows[:, end:]])
        core, positive = invert(own - dot(shares, rows[:, start:end].T))
        inverse += dot(residuals.T, dot(core, residuals))
    inflation = diagonal * jnp.diagonal(inverse)
    return inverse, positive & jnp.all((diagonal > 0) & (inflation < 1 / rounding(gram)))


def _border(x: SparseMatrix, weights: Array) -> Array:
    """(d, p): the dense columns' rows of X'WX."""
    if len(x.dense) <= _MOST_BY_COLUMN:
        return lax.map(lambda column: _whole_moment(x, weights * column), x.dense)
    border = lax.map(lambda column: _moment(x, weights * column), x.dense)
    return border.at[:, x.dense_columns].set(dot(x.dense * weights[None], x.dense.T))


def _whole_moment(x: SparseMatrix, values: Array) -> Array:
    return _moment(x, values).at[x.dense_columns].set(dot(x.dense, values))


def _bordered(x: SparseMatrix, inner: Array, border: Array) -> Array:
    """A symmetric matrix with ``border`` for the rows and columns of the dense ones."""
    return inner.at[:, x.dense_columns].set(border.T).at[x.dense_columns].set(border)


# These leave out the dense columns.


def _predict(x: SparseMatrix, coef: Array) -> Array:
    def add(slot: Array, so_far: Array) -> Array:
        return so_far + x.values[slot] * _take(coef, x.value_columns[slot])

    if x.long_rows is None:
        return _over(len(x.values), add, jnp.zeros(len(x), x.dtype))
    return _over(len(x.values), add, _take(dot(x.long_rows, coef), x.long_row_of))


def _moment(x: SparseMatrix, values: Array) -> Array:
    def add(slot: Array, so_far: Array) -> Array:
        return _add(so_far, x.value_columns[slot], x.values[slot] * values)

    if x.long_rows is None:
        return _over(len(x.values), add, jnp.zeros(x.width, x.dtype))
    return _over(len(x.values), add, dot(_by_long_row(x, values), x.long_rows))


def _gram(x: SparseMatrix, weights: Array) -> Array:
    def add(i: Array, j: Array, so_far: Array) -> Array:
        places = x.value_columns[i], x.value_columns[j]
        return _add(so_far, places, weights * x.values[i] * x.values[j])

    gram = jnp.diag(_moment(_short_squares(x), weights))
    if len(x.values) > 1:
        upper = _over_pairs(len(x.values), add, jnp.zeros_like(gram))
        gram += upper + upper.T
    if x.long_rows is None:
        return gram
    return gram + dot(x.long_rows.T * _by_long_row(x, weights)[None], x.long_rows)


def _with_entries(x: SparseMatrix, change: Callable[[Array], Array]) -> SparseMatrix:
    long_rows = None if x.long_rows is None else change(x.long_rows)
    return x.replace(values=change(x.values), long_rows=long_rows)


def _short_squares(x: SparseMatrix) -> SparseMatrix:
    return x.replace(values=x.values**2, long_rows=None)


def _by_long_row(x: SparseMatrix, values: Array) -> Array:
    return _add(jnp.zeros(len(x.long_rows), values.dtype), x.long_row_of, values)


def _take(array: Array, places: Any) -> Array:
    return jnp.asarray(array).at[places].get(mode="promise_in_bounds")


def _add(array: Array, places: Any, values: Array) -> Array:
    return array.at[places].add(values, mode="promise_in_bounds")


def _over(count: int, add: Callable[[Any, Any], Any], start: Any) -> Any:
    """A loop, so that a program is no longer for many entries a row than for two."""
    if count < 2:
        return add(0, start) if count else start
    return lax.fori_loop(0, count, add, start)


def _over_pairs(count: int, add: Callable[[Any, Any, Array], Array], start: Array) -> Array:
    first, second = map(jnp.asarray, np.triu_indices(count, 1))
    return _over(len(first), lambda pair, so_far: add(first[pair], second[pair], so_far), start)
