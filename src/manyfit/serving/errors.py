"""The standard error of x @ coef, and its degrees of freedom, for blocks of data sets and rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from manyfit.batch.layout import engine_settings
from manyfit.estimators.clustered import clustered
from manyfit.estimators.cr2 import ContrastMoments
from manyfit.estimators.fitted import Fitted, reducible
from manyfit.inference.covariance import degrees_of_freedom, factored
from manyfit.numerics import tolerances
from manyfit.numerics.sums import dot

MOST_QUARTIC = 40  # coefficients: the polynomial has about p⁴/24 terms
_CONTRASTS = 256  # in each call of the compiled program that serves beyond that
_MOST_PRODUCTS = 2**18


def _pairs(matrices: Any) -> Any:
    """The coefficients of c'Mc, for each product of two entries of c."""
    s, t = np.triu_indices(matrices.shape[-1])
    halves = np.where(s == t, 0.5, 1.0).reshape((1,) * (matrices.ndim - 2) + (-1,))
    return (matrices[..., s, t] + matrices[..., t, s]) * halves


class Satterthwaite(NamedTuple):
    """CR2's degrees of freedom as polynomials in a contrast, which tell of no single cluster."""

    root: Any  # (p, p), as in ``ContrastMoments``
    mean: Any  # of the variance's estimate, by pairs of entries
    truth: Any  # what it estimates, likewise
    variance: Any  # half that of the estimate, by pairs of pairs

    @staticmethod
    def of(moments: ContrastMoments) -> "Satterthwaite":
        root, own, loads, coupling, truth = moments
        own, shared = _pairs(own), _pairs(jnp.einsum("gks,kl,glt->gst", loads, coupling, loads))
        across = jnp.einsum(
            "jk,klm->jlm", coupling, _pairs(jnp.einsum("gks,glt->klst", loads, loads))
        )
        variance = dot(own.T, own + 2 * shared) + jnp.einsum("kla,lkb->ab", across, across)
        return Satterthwaite(root, jnp.sum(own + shared, axis=0), _pairs(truth), variance)

    def degrees(self, sets: slice, rows: np.ndarray) -> np.ndarray:
        root, mean, truth, variance = (part[sets] for part in self)
        contrasts = rows @ root
        size = np.abs(contrasts).max(axis=-1)
        contrasts /= size[..., None]
        s, t = np.triu_indices(contrasts.shape[-1])
        found, step = np.empty(size.shape), max(1, _MOST_PRODUCTS // mean.size)
        for begin in range(0, size.shape[1], step):
            c = contrasts[:, begin : begin + step]
            pairs = c[..., s] * c[..., t]
            expected, true = (np.vecdot(pairs, part[:, None]) for part in (mean, truth))
            ratio = expected**2 / np.vecdot(pairs @ variance, pairs)
            seen = expected > tolerances.DISTINCT(true) * true
            found[:, begin : begin + step] = np.where(seen, ratio, np.nan)
        return np.where(size == 0, np.inf, found)


_satterthwaite = jax.jit(ContrastMoments.satterthwaite)


class ByCluster(NamedTuple):
    """The same from each cluster's moments, for a model with too many coefficients for that."""

    moments: ContrastMoments

    def degrees(self, sets: slice, rows: np.ndarray) -> np.ndarray:
        moments = [part[sets] for part in self.moments]
        count, (n, p) = len(moments[0]), rows.shape[-2:]
        padded = np.zeros((count, n + -n % _CONTRASTS, p))
        padded[:, :n] = rows
        with engine_settings():
            found = [
                [_satterthwaite(own, block) for block in blocks]
                for own, blocks in zip(
                    map(jax.device_put, map(ContrastMoments, *moments)),
                    padded.reshape(count, -1, _CONTRASTS, p),
                    strict=True,
                )
            ]
        return np.reshape(found, (count, -1))[:, :n]


class Errors(NamedTuple):
    """A covariance of the coefficients, with a row per data set in each of its arrays."""

    inner: Any
    back: Any  # a basis, as in ``Covariance``, or None
    df: Any  # a number, or with CR2 the means to find each row's own

    @property
    def matrices(self) -> np.ndarray:
        inner, back, _ = self
        return inner if back is None else back @ inner @ back.mT

    def simplified(self) -> "Errors":
        """Without the basis, unless it is needed."""
        with np.errstate(all="ignore"):
            matrices = self.matrices
        plain = Errors(matrices, None, self.df)
        return plain if is_well_conditioned(matrices) else self

    def of(self, sets: slice, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """The standard errors, and their degrees of freedom."""
        inner, back, _ = self
        by_row = not isinstance(self.df, np.ndarray)
        if not isinstance(x, np.ndarray) and (back is not None or by_row):
            x = x.toarray()
        se = np.sqrt(_variances(x if back is None else x @ back[sets], inner[sets]))
        return se, self.df.degrees(sets, x) if by_row else self.df[sets, None]

    def at(self, sets: slice, x: Any, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The standard errors, and the half-widths of intervals."""
        from scipy import special

        se, df = self.of(sets, x)
        distinct, place = np.unique(df, return_inverse=True)  # quantiles are slow, and df repeat
        return se, se * -special.stdtrit(distinct, (1 - level) / 2)[place].reshape(df.shape)


@reducible
def errors_of(fitted: Fitted, cov: str) -> Errors:
    """With a basis in either pass, since both must return the same arrays."""
    coef = fitted.fit.coef
    inner, back = factored(fitted, cov)
    back = jnp.eye(len(coef), dtype=coef.dtype) if back is None else back
    if fitted.fit.partial is not None:
        back = jnp.where(fitted.fit.partial.idle[:, None], 0, back)
    if cov != "cr2":
        df = jnp.asarray(degrees_of_freedom(fitted, cov, coef[None]), coef.dtype).reshape(())
        return Errors(inner, back, df)
    moments: Any = clustered(fitted, cov).moments
    moments = moments._replace(root=dot(back, moments.root))
    few = len(coef) <= MOST_QUARTIC
    return Errors(inner, back, Satterthwaite.of(moments) if few else ByCluster(moments))


def is_well_conditioned(matrices: np.ndarray) -> bool:
    """Whether every x'Vx keeps nine digits, so that no V needs a basis of its own."""
    matrices = matrices[np.isfinite(matrices).all(axis=(1, 2))]  # the others are of failed fits
    variances = np.diagonal(matrices, axis1=1, axis2=2)
    # A coefficient that is held at zero has no variance, and is given one here.
    margin = (variances == 0) - tolerances.WELL_CONDITIONED(matrices) * variances
    try:
        np.linalg.cholesky(matrices + margin[..., None] * np.eye(matrices.shape[-1]))
    except np.linalg.LinAlgError:
        return False
    return True


def _variances(x: Any, matrices: np.ndarray) -> np.ndarray:
    """x'Vx, and NaN where cancellation has left under three digits. ``x`` may be a CSR array."""
    spread = np.sqrt(np.diagonal(matrices, axis1=1, axis2=2))
    if isinstance(x, np.ndarray):
        variance = np.einsum("...i,...i->...", x @ matrices, x)
    else:
        variance = np.array([_sparse_variances(x, matrix) for matrix in matrices])
    most = times(abs(x), spread) ** 2
    return np.where(variance >= 1e3 * tolerances.epsilon(most) * most, variance, np.nan)


def _sparse_variances(x: Any, matrix: np.ndarray) -> np.ndarray:
    """From just the entries of V that a row's few columns meet."""
    lengths = np.diff(x.indptr)
    if len(lengths) * int(lengths.max()) ** 2 > x.nnz * len(matrix):  # some rows are long
        return x.multiply(x @ matrix).sum(axis=1)
    filled = np.arange(lengths.max()) < lengths[:, None]
    columns, values = np.zeros(filled.shape, np.intp), np.zeros(filled.shape)
    columns[filled], values[filled] = x.indices, x.data
    variance = np.zeros(len(values))
    for column, value in zip(columns.T, values.T, strict=True):
        variance += value * np.einsum("ij,ij->i", matrix[column[:, None], columns], values)
    return variance


def times(x: Any, vectors: np.ndarray) -> np.ndarray:
    """(data sets, rows), from a vector per data set and a design that they may share."""
    return (x @ vectors.T).T if x.ndim == 2 else (x @ vectors[..., None])[..., 0]
