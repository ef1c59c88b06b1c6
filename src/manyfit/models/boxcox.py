"""The Box-Cox transformation, and its profile likelihood as problems for the loop."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from manyfit.core.linalg import Design, Factor
from manyfit.core.loop import Local, Problem
from manyfit.core.numerics import divide, exp, polynomial, total
from manyfit.core.value import Value
from manyfit.core.workspace import Rows
from manyfit.models.links import Curve


@jax.jit
def box_cox(log_y: Array, lam: Array) -> Array:
    """(y^λ - 1)/λ, smooth through λ = 0 in its value and its derivatives."""
    t = lam * log_y
    near = jnp.abs(t) < 0.1
    series = polynomial(t, [1 / math.factorial(k) for k in range(1, 12)])
    return jnp.where(near, log_y * series, (exp(t) - 1) * (1 / jnp.where(lam == 0, 1, lam)))


class Profile(Value):
    """The residual sum of squares of the transformed response, as a function of λ.

    The response is measured in units of its geometric mean g. That takes the Jacobian out of the
    likelihood, and keeps y^λ - 1 from rounding to -1.
    """

    design: Design
    factor: Factor
    rows: Rows
    centred: Array  # log(y/g)
    centre: Array  # log g
    unspanned: Array  # the part of a constant that X cannot fit

    def target(self, lam: Array) -> Array:
        """The transformed response less the offset, over g^λ, less a part that X fits exactly."""
        constant = box_cox(self.centre, -lam)
        target = box_cox(self.centred, lam) + jnp.where(
            self.unspanned == 0, 0, constant * self.unspanned
        )
        if self.rows.offset is not None:
            target = target - jnp.exp(-lam * self.centre) * self.rows.offset
        return target

    def _residual(self, target: Array) -> Array:
        return target - self.design.predict(self.factor.solve(self.rows.weigh(target)))

    def squares(self, lam: Array) -> Array:
        return total(self.rows.weigh(self._residual(self.target(lam)) ** 2))

    def half_squares(self, lam: Array) -> tuple[Curve, Array, Array]:
        """RSS/2 with its derivatives, its Gauss-Newton curvature, and the target's own squares."""
        target, weigh = Curve.of(self.target, lam), self.rows.weigh
        residual, moved = self._residual(target.value), self._residual(target.slope)
        pairs = [
            (residual, residual),
            (residual, moved),
            (moved, moved),
            (residual, target.bend),
            (target.value, target.value),
        ]
        value, slope, gauss, rest, size = (total(weigh(a * b)) for a, b in pairs)
        return Curve(value / 2, slope, gauss + rest), gauss, size


class Peak(Problem):
    """Maximise the profile likelihood within ``bounds``. The one coefficient is λ."""

    profile: Profile
    bounds: Array

    def local(self, eta: Array, coef: Array, nuisance: Array | None) -> Local:
        lam = coef[0]
        half, gauss, size = self.profile.half_squares(lam)
        inside = (lam >= self.bounds[0]) & (lam <= self.bounds[1])
        unit = 2 * half.value / self.profile.rows.count
        objective = jnp.where(inside, half.value, jnp.inf)
        return Local(objective, -half.slope[None], half.bend[None], gauss[None], unit, size)


class Ends(Problem):
    """Find where RSS/2 has risen by ``rise`` on each side of its minimum, ``least`` at ``peak``.

    The signed root of the rise is nearly linear in λ, and is counted in standard errors. An end
    that is ``settled`` stays where it is.
    """

    profile: Profile
    peak: Array
    least: Array
    rise: Array
    width: Array  # the half-width of the interval, were the curve a parabola
    settled: Array

    def local(self, eta: Array, coef: Array, nuisance: Array | None) -> Local:
        half = jax.vmap(lambda lam: self.profile.half_squares(lam)[0])(coef)
        side = jnp.sign(coef - self.peak)
        ratio = divide(half.value - self.least, self.rise)
        root = jnp.sqrt(jnp.where(self.settled | (ratio < 0), 1, ratio))
        miss = jnp.array([-1, 1], coef.dtype) - side * root
        typical = jnp.full_like(coef, 1 / self.width)
        slope = jnp.where(self.settled, typical, side * divide(half.slope, 2 * self.rise * root))
        return Local(None, jnp.where(self.settled, 0, miss), slope, typical, self.width, 0.0)
