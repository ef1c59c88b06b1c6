"""An iterative estimator from nothing but its loss."""

import jax.numpy as jnp
from jax import Array

from manyfit.core.data import Fit
from manyfit.core.status import Status, first
from manyfit.estimators.contract import Estimator
from manyfit.estimators.equations import Equations
from manyfit.estimators.fitted import Fitted
from manyfit.estimators.glm.maximum import maximum_likelihood
from manyfit.families.model import Model
from manyfit.numerics import tolerances
from manyfit.numerics.elementary import Curve, divide
from manyfit.numerics.sums import total
from manyfit.solve.problem import Local, Point, Problem
from manyfit.solve.workspace import Rows, Workspace


class LossMinimiser(Estimator, abstract=True):
    """Minimises Σ weight · loss(y, η) by guarded Newton steps. A subclass supplies ``loss``.

    Derivatives are automatic, and the standard errors are an HC3 sandwich.
    """

    def loss(self, y: Array, eta: Array) -> Array:
        """Elementwise, with a second derivative in the linear predictor."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(self, y, eta).")

    def start(self, work: Workspace) -> Array:
        """By default the model's maximum likelihood, or without a model least squares."""
        return work.share(maximum_likelihood, self.model or Model.named("gaussian")).coef

    def solve(self, work: Workspace) -> Fit:
        problem, start = _RowLoss(self, work.rows), self.start(work)
        found = work.minimise(problem, start, retreat=0 * start, skip=work.status != Status.OK)
        # A Newton step on a slope that runs off to infinity never gets short, whatever it gains.
        eta, moved = work.design.predict(found.coef), work.design.predict(found.step)
        drift = total(work.rows.weigh(moved**2)) > tolerances.SETTLED_PREDICTOR(eta) ** 2 * total(
            work.rows.weigh(eta**2 + work.rows.y**2)
        )
        runaway = work.solver.failure(drift, Status.NO_FINITE_MLE)
        return Fit(found.coef, iterations=found.iterations, status=first(found.status, runaway))

    def equations(self, fitted: Fitted) -> Equations:
        at = _RowLoss(self, fitted.rows).local(fitted.eta, Point(fitted.fit.coef))
        return Equations(at.score, at.fallback, at.curvature)


class _RowLoss(Problem):
    estimator: LossMinimiser
    rows: Rows

    def curve(self, eta: Array) -> Curve:
        rows = self.rows
        each = Curve.of(lambda eta: self.estimator.loss(rows.y, rows.plus_offset(eta)), eta)
        return Curve(*(rows.mask(rows.weigh(part)) for part in each))

    def local(self, eta: Array, point: Point) -> Local:
        loss, slope, curvature = self.curve(eta)
        # Where the loss is not convex, a small share of the typical curvature keeps steps downhill.
        typical = total(jnp.abs(curvature)) / self.rows.count
        least = self.rows.mask(jnp.where(typical > 0, typical / 1000, 1) + 0 * curvature)
        fallback = jnp.where(curvature > 0, curvature, least)
        unit = divide(total(slope**2), total(fallback))
        return Local(total(loss), -slope, curvature, fallback, unit, 0.0)
