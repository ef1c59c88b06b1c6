"""What a method hands the loop: an objective's derivatives at a point, and a rule for steps."""

from typing import Any, NamedTuple

from jax import Array

from manyfit.core.value import Value
from manyfit.solve.design import Design
from manyfit.solve.passes import Solver


class Point(NamedTuple):
    coef: Array
    further: Array | None = None  # (k,): parameters beside the coefficients, on a log scale


class Further(NamedTuple):
    """Derivatives of the objective in the further parameters."""

    score: Array  # (k,): minus the gradient
    hessian: Array  # (k, k)
    cross: Array  # (k, n): the mixed derivatives with each linear predictor

    @staticmethod
    def one(score: Array, curvature: Array, cross: Array) -> "Further":
        return Further(score[None], curvature[None, None], cross[None])


class Local(NamedTuple):
    """A problem at one point. Derivatives are in the linear predictor."""

    objective: Array | None  # not finite at an invalid point; None for bare estimating equations
    score: Array  # (n,): minus the first derivative
    curvature: Array  # (n,): the second derivative
    fallback: Array  # (n,): a positive curvature, used where the true one is not definite
    unit: Array | float  # the fall in the objective that a step of one standard error is worth
    size: Array | float  # Σ curvature · (response on the predictor's scale)², which sets rounding
    further: Further | None = None
    penalty_score: Array | None = None  # (p,): added to X' score
    penalty_curvature: Array | None = None  # (p, p): added to X' diag(curvature) X
    # (left, right), each (n,): (X' left)(X' right)' joins the curvature, as a profiled scale's does
    feedback: tuple[Array, Array] | None = None
    hopeless: Array | None = None  # stop now: the caller can already name the failure
    detail: Any = None  # whatever else a step made for this problem needs


class Problem(Value):
    """An objective as a function of the linear predictor. Every array in it must be a field."""

    def local(self, eta: Array, point: Point) -> Local:
        """``eta`` is X @ coef, without any offset."""
        raise NotImplementedError


class Trial(NamedTuple):
    """What the loop knows of the point that it has just tried."""

    point: Point
    local: Local
    accepted: Array
    safe: Array  # the true curvature was not definite here, so use the fallback
    promised: Array  # the fall in the objective that the gradient promised for the step here
    running: Array


class Direction(NamedTuple):
    step: Point
    decrement: Array  # the fall in the objective that the gradient promises for the whole step
    rate: Any  # the factor by which taking the step should shrink that; 1 if it is not known
    definite: Array  # whether the curvature was; if not, the step is not taken
    diagonal: Array  # (p,): of the Hessian, which sets the rounding in the fitted values


class Step:
    """A rule for directions. The loop decides whether to follow them, and when to stop."""

    def memory(self, design: Design, solver: Solver) -> Any:
        """What to keep from one iteration to the next, at the start."""
        return None

    def direction(
        self, design: Design, solver: Solver, trial: Trial, memory: Any
    ) -> tuple[Direction, Any]:
        """The step from the trial point, and the new memory."""
        raise NotImplementedError
