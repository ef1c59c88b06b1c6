"""The sandwich covariance of a Bayes-weighted fit."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.core.linalg import Design, Factor, invert
from manyfit.core.numerics import dot, epsilon


class Covariance(NamedTuple):
    """``back @ inner @ back.T``, kept apart: an ill-conditioned product loses what x'Vx needs."""

    inner: Array
    back: Array | None = None

    def _in_basis(self, rows: Array) -> Array:
        return rows if self.back is None else dot(rows, self.back)

    @property
    def matrix(self) -> Array:
        return self.inner if self.back is None else dot(self.back, dot(self.inner, self.back.T))

    def of(self, rows: Array) -> Array:
        """The covariance of ``rows @ coef``."""
        rows = self._in_basis(rows)
        return dot(rows, dot(self.inner, rows.T))

    def variances(self, rows: Array) -> Array:
        """The diagonal of that, and NaN where cancellation has left under three digits."""
        rows = self._in_basis(rows)
        variance = jnp.sum(dot(rows, self.inner) * rows, axis=1)
        most = dot(jnp.abs(rows), jnp.sqrt(jnp.diagonal(self.inner))) ** 2
        return jnp.where(variance >= 1e3 * epsilon(most) * most, variance, jnp.nan)


class Equations(NamedTuple):
    """Each row's part in the equations X' score = 0."""

    score: Array
    curvature: Array  # minus the score's derivative in the linear predictor
    weights: Array  # of the regression that the equations amount to


class Sandwich(NamedTuple):
    """Of the root of ``equations`` or, given a ``pilot``, of one solve from the root of that.

    The equations have mean zero under any prior, so estimating the prior adds no variance.
    """

    equations: Equations
    factor: Factor  # under their weights
    classical_weights: Array
    dispersion: Array
    pilot: Equations | None = None

    def covariance(self, power: float = 1) -> Covariance:
        """Scores are divided by (1 - h) to this ``power``: 0 gives HC0, ½ HC2, and 1 HC3."""
        basis, inverse = self.factor.basis, self.factor.basis_inverse
        own, curvature = self.equations, basis.gram(self.equations.curvature)
        if self.pilot is None:
            # In a small sample the true bread can fail to be definite; the weights never do.
            bread, definite = invert(curvature)
            bread = jnp.where(definite, bread, inverse)
            own = own._replace(curvature=jnp.where(definite, own.curvature, own.weights))
            meat = basis.gram(self._corrected(own, self.factor.quadratic(), power) ** 2)
            return Covariance(dot(bread, dot(meat, bread)), self.factor.back)

        # One solve removes only part of the pilot's error, and the estimate carries the rest.
        kept = jnp.eye(len(inverse), dtype=inverse.dtype) - dot(inverse, curvature)
        from_pilot = self._influence(
            self.pilot, basis, invert(basis.gram(self.pilot.weights))[0], power
        )
        influence = self._influence(own, basis, inverse, power) + dot(kept, from_pilot)
        return Covariance(dot(influence, influence.T), self.factor.back)

    def _influence(
        self, equations: Equations, basis: Design, inverse: Array, power: float
    ) -> Array:
        """How far each row moves the weighted regression's coefficients, shape (p, n)."""
        pull = dot(inverse, basis.columns)
        quadratic = jnp.sum(pull * basis.columns, axis=0)
        return pull * self._corrected(equations, quadratic, power)[None, :]

    def _corrected(self, equations: Equations, quadratic: Array, power: float) -> Array:
        """The scores, enlarged by as much as fitting has shrunk them.

        A row of leverage one says nothing of its own variance, so it is given the model's.
        """
        slack = 1 - equations.weights * quadratic
        alone = slack < epsilon(slack) ** 0.5
        variance = jnp.where(alone, self.dispersion, 1) / jnp.where(
            alone, self.classical_weights, 1
        )
        seen = equations.score / jnp.where(alone, 1, slack) ** power
        return jnp.where(alone, equations.curvature * jnp.sqrt(variance), seen)
