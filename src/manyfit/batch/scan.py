"""The quick pass of a scan, which fits the shared columns once."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import solve_triangular

from manyfit.batch.columns import Block, Columns
from manyfit.batch.engine import Task, map_rows
from manyfit.batch.fitting import fit_batch
from manyfit.batch.transfer import Numbers
from manyfit.core.data import Data
from manyfit.core.each import varying
from manyfit.core.status import Status
from manyfit.core.value import cast
from manyfit.estimators.contract import Estimator
from manyfit.estimators.glm.added import (
    Effect,
    NullFit,
    add_to_least_squares,
    add_to_likelihood,
    can_add,
)
from manyfit.numerics.tolerances import rounding
from manyfit.solve.design import Design
from manyfit.solve.passes import DOUBTFUL, Solver, deferred

_BLOCK_BYTES = 2**26  # of the columns as floats, read at a time
_NUMBERS_PER_ROW = 12  # that the loop works on


class _ScanTask(Task):
    estimator: Estimator
    null: NullFit
    closed_form: bool

    def __call__(self, row: Any, solver: Solver) -> tuple[Effect, Array]:
        column, seen = row[0].astype(self.null.coef.dtype), row[1]
        if self.closed_form:
            effect = add_to_least_squares(self.null, column)
        else:
            effect = add_to_likelihood(self.estimator, self.null, column, seen, solver)
        coef, se = (jnp.where(effect.status == Status.OK, part, jnp.nan) for part in effect[:2])
        # What is in doubt is the caller's to fit in full, and not for a careful pass of this.
        return effect._replace(coef=coef, se=se), deferred(effect.status)


def scan_quickly(
    estimator: Estimator, data: Data, columns: Columns, counted: np.ndarray, threads: int | None
) -> Effect:
    """The status is DOUBTFUL for each column that must be fitted in full, which may be all."""
    count, n = columns.count, len(data.y)
    coef, se, df = np.full((3, count), np.nan)
    effects = Effect(coef, se, df, np.full(count, DOUBTFUL, np.int32))
    if (null := _null_fit(estimator, data, counted)) is None:
        return effects
    linear = estimator.model is not None and estimator.model.linear
    closed_form = linear and columns.missing != "drop"
    task = _ScanTask(cast(estimator, np.float64), null, closed_form)
    options: dict[str, Any] = {"shared_design": True, "threads": threads}
    options["row_numbers"] = n if closed_form else _NUMBERS_PER_ROW * n
    for block in columns.blocks(np.arange(count), max(_BLOCK_BYTES // (8 * n), 1), counted):
        # Bytes are converted within the program, where their tile stays in cache.
        values = block.values if block.values.itemsize == 1 else Numbers(block.values)
        found = map_rows(task, (values, block.seen), **options)
        for whole, part in zip(effects, found, strict=True):
            whole[block.positions] = part
        doubted = found.status == DOUBTFUL
        effects.status[block.positions[doubted]] = _plain_faults(null, block, doubted, counted)
    return effects


@jax.jit
def _shared_design(x: Array) -> Design:
    """Made once, or each tile would form the products of its columns again."""
    return Design.of(x, shared=True)


def _null_fit(estimator: Estimator, data: Data, counted: np.ndarray) -> NullFit | None:
    """None if the scan cannot start from it."""
    spare = counted.sum() - data.x.shape[1]
    if varying(estimator) or data.clusters is not None or spare < 2 or not can_add(estimator):
        return None
    fit = fit_batch(estimator, data, with_weights=True)
    if fit.status[0] != Status.OK:
        return None
    data = jax.tree.map(lambda part: np.asarray(part, np.float64), data)
    x, weights, coef = np.where(counted[:, None], data.x, 0.0), fit.weights[0], fit.coef[0]
    offset = 0 if data.offset is None else data.offset
    residuals = np.where(counted, data.y - offset - x @ coef, 0)
    for _ in range(2):  # the second time takes out the rounding of the first
        upper: Any = np.linalg.qr(x * np.sqrt(weights)[:, None], mode="r")
        x, coef = solve_triangular(upper, x.T, trans="T").T, upper @ coef
        residuals -= x @ ((weights * residuals) @ x)
    projector = np.column_stack([x, residuals]) * weights[:, None]
    data = data.replace(x=x)
    design, deviance = _shared_design(x), weights @ residuals**2
    largest = np.abs(x).max(axis=0)
    return NullFit(data, design, largest, coef, weights, projector, deviance, np.float64(spare))


def _plain_faults(null: NullFit, block: Block, chosen: np.ndarray, counted: np.ndarray) -> Any:
    """Constant columns and gaps are too common to fit in full. The others stay DOUBTFUL."""
    values = np.where(counted, block.values[chosen].astype(float), 0)
    with np.errstate(all="ignore"):
        whole, left = values**2 @ null.weights, values
        for _ in range(2):
            left = left - (left @ null.projector[:, :-1]) @ null.data.x.T
        spanned = left**2 @ null.weights <= rounding(whole) ** 2 * whole
    # Squares that underflow say nothing.
    spanned &= (whole > np.finfo(float).tiny ** 0.5) | ~values.any(axis=1)
    faults = [Status.INVALID_DATA, Status.RANK_DEFICIENT]
    return np.select([~np.isfinite(whole), spanned], faults, DOUBTFUL)
