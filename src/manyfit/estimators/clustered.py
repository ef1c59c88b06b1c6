"""Cluster-robust covariances and their degrees of freedom, from an estimator's equations."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.core.checks import Unavailable
from manyfit.core.data import Fit
from manyfit.core.status import Status, first, when
from manyfit.estimators import cr2
from manyfit.estimators.equations import Covariance, Equations
from manyfit.estimators.fitted import Fitted
from manyfit.numerics.sums import dot
from manyfit.solve.design import Design

CLUSTERED = ("cr1", "cr2")


class Clustered(NamedTuple):
    """CR2 has ``moments``. Without them, the degrees of freedom are ``clusters`` - 1."""

    covariance: Covariance
    clusters: Array  # their number
    moments: cr2.ContrastMoments | None = None

    def degrees(self, rows: Array) -> Array:
        """Of t, for each of ``rows @ coef``."""
        if self.moments is None:
            return jnp.full(len(rows), self.clusters - 1)
        return self.moments.satterthwaite(self.covariance.in_basis(rows))

    def joint(self, rows: Array, q: Array | float) -> tuple[Array, Array]:
        """For ``q`` restrictions, the multiplier of Wald's F, and its denominator's degrees."""
        if self.moments is None:
            return jnp.where(q < self.clusters, 1, jnp.nan), self.clusters - 1
        wishart = self.moments.hotelling(self.covariance.in_basis(rows), self.clusters)
        df = jnp.where(wishart > q - 1, wishart - q + 1, jnp.nan)
        return df / wishart, df


def clustered(fitted: Fitted, cov: str) -> Clustered:
    work, clusters = fitted.work, fitted.work.data.clusters
    if clusters is None:
        raise Unavailable(f"cov={cov!r} needs clusters. Give clusters= to the fit.")
    equations, factor, count = fitted.equations, fitted.factor, fitted.cluster_count

    def adjust(own: Equations, basis: Design, inverse: Array) -> cr2.ClusterAdjustment:
        model = own.weights, own.variance, own.equal_variances
        return work.share(cr2.adjust, basis.columns, inverse, *model)

    def scores(own: Equations, basis: Design, inverse: Array) -> Array:
        columns = adjust(own, basis, inverse).columns if cov == "cr2" else basis.columns
        return columns * own.score[None]

    moments, back = None, None
    if isinstance(equations, Equations):
        influence, back = equations.root_influence(factor, scores), equations.back(factor)
        if cov == "cr2":
            moments = adjust(equations, factor.basis, factor.basis_inverse).moments
    elif cov == "cr2":
        raise Unavailable(
            f"Cannot give CR2, because the equations of {type(fitted.estimator).__name__} are not "
            'those of a weighted regression. Use cov="cr1", or manyfit.bootstrap.'
        )
    else:
        influence = equations.values
    sums = clusters.sums(jnp.where(fitted.used[:, None] > 0, influence.T, 0))
    inner = dot(sums.T, sums)
    if cov == "cr1":
        inner *= count / (count - 1) * (fitted.rows.count - 1) / fitted.fit.df_resid
    return Clustered(Covariance(fitted.checked(inner, factor.status), back), count, moments)


def errors(found: Clustered) -> tuple[Array, Array]:
    """Each coefficient's standard error and degrees of freedom."""
    variances = jnp.diagonal(found.covariance.matrix)
    df = found.degrees(jnp.eye(len(variances), dtype=variances.dtype))
    return jnp.where(jnp.isnan(df), jnp.nan, jnp.sqrt(variances)), df


def with_clustered_errors(fitted: Fitted, had_errors: bool) -> Fit:
    """The fit with CR2 errors, or CR1 if only those follow from its equations.

    An estimator with neither equations nor errors of its own keeps the clusters for the bootstrap.
    """
    fit, count = fitted.fit, fitted.cluster_count
    fit = fit.replace(extra=fit.extra | {"clusters": count})
    try:
        cov = "cr2" if isinstance(fitted.equations, Equations) else "cr1"
    except Unavailable as error:
        fit = fit.replace(se=jnp.full_like(fit.se, jnp.nan), cov=None)
        if had_errors and fitted.work.data.clusters.for_errors:
            name = type(fitted.estimator).__name__
            raise Unavailable(
                f"{name} cannot allow for clusters in its standard errors. {error} For a bootstrap "
                "of whole clusters, call manyfit.bootstrap(estimator, ..., clusters=)."
            ) from None
    else:
        found = clustered(fitted, cov)
        se, df = errors(found)
        fit = fit.replace(cov=found.covariance.matrix, se=se, df=df, cov_type=cov)
    too_few = when((count < 2) & ~fitted.work.invalid_rows, Status.TOO_FEW_OBSERVATIONS)
    return fit.replace(status=first(too_few, fit.status, fitted.status))
