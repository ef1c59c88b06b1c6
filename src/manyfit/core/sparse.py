"""A design that is mostly zeros, in arrays of fixed shape that compiled programs can take."""

import math
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from manyfit.core.limits import check_memory
from manyfit.core.value import Value, static

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_LEAST_COLUMNS = 24
_LEAST_WORK = 2**22  # n p²: less is a millisecond's work, and dense designs share their programs
_MOST_FILLED = 0.25  # the share of a column, or of a design, beyond which dense products win
_ENTRY_SIZE = 1.5  # a value and its column, in numbers


class SparseMatrix(Value):
    """The sum of a few dense columns, a few entries in each row, and a few long rows.

    A factor is one entry a row: its level's column, and 1. A row with fewer entries than others
    has zeros for the rest. Positions are unsigned, which keeps them from being cast to floats.
    """

    dense: Any  # (d, n)
    dense_columns: Any  # (d,): their positions
    values: Any  # (k, n)
    value_columns: Any  # (k, n)
    long_rows: Any  # (r + 1, p), of which the first is zeros; or None
    long_row_of: Any  # (n,): which of those each row has
    width: int = static()
    # The start and end of a run of columns of which no row has two, such as the widest factor's.
    disjoint: tuple[int, int] = static()

    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[1], self.width

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def tocsr(self) -> "csr_array":
        from scipy.sparse import csr_array

        values = np.vstack([self.dense, self.values]).T
        dense = np.broadcast_to(np.asarray(self.dense_columns)[:, None], self.dense.shape)
        columns = np.vstack([dense, self.value_columns], dtype=np.int32).T
        stored = values != 0
        starts = np.append(0, np.cumsum(stored.sum(axis=1)))
        matrix = csr_array((values[stored], columns[stored], starts), self.shape)
        if self.long_rows is not None:
            matrix = matrix + csr_array(self.long_rows)[self.long_row_of]
        matrix.sort_indices()
        return matrix

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(_in_full(self.tocsr()), dtype)

    def __matmul__(self, coef: np.ndarray) -> np.ndarray:
        return self.tocsr() @ coef

    def __getitem__(self, key: Any) -> "SparseMatrix | np.ndarray":
        """Some rows, or with a pair of keys some rows and some columns."""
        if isinstance(key, tuple):
            rows, columns = key
            return compact(self.tocsr()[rows][:, columns])
        return self.replace(
            dense=self.dense[:, key],
            values=self.values[:, key],
            value_columns=self.value_columns[:, key],
            long_row_of=None if self.long_rows is None else self.long_row_of[key],
        )


def is_scipy_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # without it, there can be no such object
    return sparse is not None and sparse.issparse(value)


def numbers_in(x: Any) -> int:
    """How many numbers one data set's design holds."""
    if not isinstance(x, SparseMatrix):
        return math.prod(x.shape[-2:])
    long = 0 if x.long_rows is None else x.long_rows.size
    return x.dense.size + int(_ENTRY_SIZE * x.values.size) + long


def check_dense(n: int, p: int, copies: int = 1) -> None:
    check_memory(f"A design of {n:,} rows and {p:,} columns", 8 * copies * n * p)


def _in_full(matrix: "csr_array") -> np.ndarray:
    check_dense(*matrix.shape)
    return matrix.toarray()


def repays_sparsity(n: int, p: int, per_row: float) -> bool:
    """Whether a design with so many numbers a row had better not be dense."""
    return p >= _LEAST_COLUMNS and n * p * p >= _LEAST_WORK and per_row <= _MOST_FILLED * p


def compact(matrix: Any) -> SparseMatrix | np.ndarray:
    """A SciPy matrix, in whichever form is quicker to fit. Nothing is shared with it."""
    from scipy.sparse import csr_array

    matrix = csr_array(matrix, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    n, p = matrix.shape
    if not repays_sparsity(n, p, matrix.nnz / max(n, 1)):
        return _in_full(matrix)
    filled = np.bincount(matrix.indices, minlength=p) > _MOST_FILLED * n
    positions = np.flatnonzero(filled)
    dense = matrix[:, positions].T.toarray(order="C")
    matrix.data[filled[matrix.indices]] = 0
    matrix.eliminate_zeros()
    return packed(dense, positions, matrix)


def packed(dense: np.ndarray, positions: np.ndarray, rest: "csr_array") -> SparseMatrix:
    """``dense`` holds the columns at ``positions``, and ``rest`` all the others, with each row's
    entries in order.
    """
    (n, p), counts = rest.shape, np.diff(rest.indptr)
    # As many entries a row as make the whole smallest, with the rows that have more kept in full.
    longer = n - np.cumsum(np.bincount(counts))
    k = int(np.argmin(_ENTRY_SIZE * n * np.arange(len(longer)) + p * longer))
    check_memory(f"A design of {rest.nnz:,} entries", 8 * int(2 * n * k + p * longer[k]))
    long = counts > k
    values, columns = np.zeros((k, n)), np.zeros((k, n), np.uint32)
    for slot in range(k):
        filled, places = (counts > slot) & ~long, rest.indptr[:-1] + slot
        np.copyto(values[slot], rest.data.take(places, mode="clip"), where=filled)
        np.copyto(columns[slot], rest.indices.take(places, mode="clip"), "unsafe", where=filled)
    long_rows = long_row_of = None
    if long.any():
        long_rows = np.vstack([np.zeros(p), rest[np.flatnonzero(long)].toarray()])
        long_row_of = (np.cumsum(long) * long).astype(np.uint32)
    run = _longest_disjoint_run(rest, positions)
    positions = positions.astype(np.uint32)
    return SparseMatrix(dense, positions, values, columns, long_rows, long_row_of, p, run)


def _longest_disjoint_run(rest: "csr_array", dense: np.ndarray) -> tuple[int, int]:
    p, columns = rest.shape[1], rest.indices
    follows = np.ones(rest.nnz + 1, bool)
    follows[rest.indptr] = False
    second = np.flatnonzero(follows)
    # A run that holds a column must end before the next column that shares a row with it.
    ends = np.full(p, p, columns.dtype)
    np.minimum.at(ends, columns[second - 1], columns[second])
    ends[dense] = dense
    ends = np.minimum.accumulate(ends[::-1])[::-1]
    start = int(np.argmax(ends - np.arange(p)))
    # A short run saves nothing, and each new one would compile a new program.
    return (start, int(ends[start])) if ends[start] - start > p // 8 else (0, 0)
