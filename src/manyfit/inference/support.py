"""How well a sparse estimate finds the non-zero coefficients."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Recovery(NamedTuple):
    """A value for each data set, and NaN for a failed fit."""

    exact: Any  # 1 if the two supports are the same, else 0
    true_positive_rate: Any  # the share of the true support that was found; 1 if it is empty
    false_discovery_rate: Any  # the share of the chosen columns that are wrong; 0 if there are none
    false_positives: Any
    false_negatives: Any


def support_recovery(coef: Any, truth: Any) -> Recovery:
    """Compare the non-zero entries along the last axis. It also runs under ``jit``.

    Every entry counts, so leave out the intercept: ``support_recovery(coef[..., 1:], truth[1:])``.
    """
    xp = jnp if isinstance(coef, jax.Array) or isinstance(truth, jax.Array) else np
    coef, truth = xp.asarray(coef), xp.asarray(truth)
    if not coef.ndim or truth.shape not in (coef.shape, coef.shape[-1:]):
        raise ValueError(
            f"truth must have the shape of coef, {coef.shape}, or of one of its rows, "
            f"not {truth.shape}."
        )
    chosen, real = coef != 0, xp.broadcast_to(truth != 0, coef.shape)
    wrong, missed = (chosen & ~real).sum(axis=-1), (real & ~chosen).sum(axis=-1)
    measures = (
        1.0 * (wrong + missed == 0),
        1 - missed / xp.maximum(real.sum(axis=-1), 1),
        wrong / xp.maximum(chosen.sum(axis=-1), 1),
        wrong,
        missed,
    )
    failed = xp.isnan(coef).any(axis=-1)
    return Recovery(*(xp.where(failed, xp.nan, measure)[()] for measure in measures))
