"""One data set, and what an estimator makes of it."""

from dataclasses import field
from typing import Any

import jax.numpy as jnp
from jax import Array

from manyfit.core.extras import Extras
from manyfit.core.value import Value, static


class Data(Value):
    """``x`` is the whole design, ``(n, p)``; the rest are ``(n,)``.

    ``weights`` are precision weights, and a row of weight zero counts for nothing. ``groups``
    holds integer labels in ``[0, n)`` for rows that share a dispersion. ``clusters`` holds labels
    of any kind for rows whose errors may be correlated, which the standard errors then allow for.
    """

    x: Any
    y: Any
    weights: Any = None
    offset: Any = None
    groups: Any = None
    clusters: Any = None


class Partial(Value):
    """How a data set with no whole fit was reduced to a problem that has one."""

    found: Any  # whether it was; if not, nothing is idle or aside
    solution: Any  # (p,): one of the many, with zeros in the idle columns
    idle: Any  # (p,): columns that the others determine, on the rows that are left
    aside: Any  # (n,): -1 or 1 in a row whose linear predictor goes to that infinity, else 0
    rank: Any  # of X on all its rows, those set aside included


class Fit(Value, Extras[Array]):
    """An estimate for one data set. Under ``jit``, the parts nobody reads cost nothing.

    ``weights`` are the final least-squares weights. ``extra`` holds what is particular to the
    estimator, such as ``prior_df``; its entries can be read as attributes too.

    With clusters, ``cov_type`` names the covariance behind ``se`` and ``cov``, and ``df`` holds
    each coefficient's degrees of freedom. ``partial`` is None unless ``manyfit.fit`` found partial
    answers for some data sets that failed.
    """

    coef: Array
    se: Any = None
    dispersion: Any = None
    deviance: Any = None
    iterations: Any = 0
    status: Any = 0
    df_resid: Any = None
    cov: Any = None
    weights: Any = None
    extra: dict[str, Array] = field(default_factory=dict)
    df: Any = None
    cov_type: str = static(default="model")
    partial: Partial | None = None

    def completed(self, df_resid: Array) -> "Fit":
        """Fill in what the estimator left out, so that every fit has the same fields."""
        dtype = self.coef.dtype

        def given(value: Any, default: Any = jnp.nan) -> Array:
            return jnp.asarray(default if value is None else value, dtype)

        se = jnp.full_like(self.coef, jnp.nan)
        if self.cov is not None:
            se = jnp.sqrt(jnp.diagonal(self.cov))
        return self.replace(
            se=given(self.se, se),
            dispersion=given(self.dispersion),
            deviance=given(self.deviance),
            df_resid=given(self.df_resid, df_resid),
            iterations=jnp.asarray(self.iterations, jnp.int32),
            status=jnp.asarray(self.status, jnp.int32),
            extra={name: jnp.asarray(value) for name, value in self.extra.items()},
        )


def check_shapes(data: Data) -> None:
    if data.x.ndim != 2:
        raise ValueError(
            f"x must have shape (n, p), not {data.x.shape}. For a batch, use manyfit.fit or vmap."
        )
    for name in ("y", "weights", "offset", "groups", "clusters"):
        part = getattr(data, name)
        if part is not None and part.shape != data.x.shape[:1]:
            raise ValueError(
                f"{name} must have shape ({len(data.x)},) to match x, not {part.shape}."
            )
