"""Maximum likelihood for generalised linear models."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.core.data import Fit
from manyfit.core.estimator import Estimator
from manyfit.core.linalg import Factor
from manyfit.core.loop import Problem, Solution, minimise
from manyfit.core.numerics import anywhere, epsilon, rounding, total
from manyfit.core.status import DEFERRED, DOUBTFUL, Status, first, when
from manyfit.core.workspace import Workspace
from manyfit.estimators.ols import least_squares
from manyfit.estimators.restarts import highest_maximum
from manyfit.estimators.starts import pilot, start
from manyfit.models.counts import ThetaLikelihood, saturated_log_mass
from manyfit.models.families import BaseFamily, Poisson, Terms
from manyfit.models.glm import Likelihood, Model, pearson_squares
from manyfit.models.links import Link

_SMALL_THETA = 0.5
_MOST_UNEVEN = 2.0  # the mean square of the means, over the square of their mean
_HUGE = 80.0  # a log theta that gives the Poisson, and whose exponential fits in float32


class FamilyEstimator(Estimator):
    """The settings that every estimator of a generalised linear model takes.

    ``link`` defaults to the family's usual one. ``theta`` is the negative binomial's: a number, or
    "estimate", the default. ``quasi=True`` estimates the dispersion where the family fixes it at 1.
    """

    family: str | BaseFamily
    link: str | Link | None = None
    _: KW_ONLY
    theta: Any = None
    quasi: bool = False

    @property
    def model(self) -> Model:
        return Model.named(self.family, self.link, self.theta)

    @property
    def fixed_dispersion(self) -> bool:
        return self.model.family.fixed_dispersion and not self.quasi

    @property
    def spare_rows(self) -> int:
        return 0 if self.fixed_dispersion and not self.model.estimates_theta else 1

    def mean(self, eta: Array, fit: Fit) -> Array:
        return self.model.link.inverse(eta)

    def check(self, n: int, p: int) -> None:
        _ = self.model  # raises for an unknown family or link
        if not isinstance(self.quasi, bool):
            raise ValueError(f"quasi must be True or False, not {self.quasi!r}.")
        super().check(n, p)

    def dispersion(self, work: Workspace, pearson: Array) -> Array:
        """From the squared Pearson residuals."""
        estimate = total(pearson) / work.df_resid
        return jnp.ones_like(estimate) if self.fixed_dispersion else estimate


class IWLS(FamilyEstimator):
    """The maximum-likelihood estimate, by Newton steps on the observed information.

    Standard errors use the expected information and Pearson's dispersion, as R's do.
    """

    def solve(self, work: Workspace) -> Fit:
        best = work.share(maximum_likelihood, self.model)
        dispersion = self.dispersion(work, pearson_squares(best.terms))
        return best.fit(dispersion, best.information.inverse)


GLM = IWLS


class Maximum(NamedTuple):
    likelihood: Likelihood  # with any estimated theta in place
    coef: Array
    terms: Terms
    information: Factor  # X'WX at the estimate
    iterations: Array
    status: Array
    extra: dict[str, Array]

    def fit(self, dispersion: Array, unscaled_cov: Array) -> Fit:
        return Fit(
            self.coef,
            dispersion=dispersion,
            deviance=2 * total(self.terms.loss),
            iterations=self.iterations,
            status=self.status,
            cov=dispersion * unscaled_cov,
            weights=self.terms.expected,
            extra=self.extra,
        )


def maximum_likelihood(work: Workspace, model: Model) -> Maximum:
    if model.estimates_theta:
        return _with_theta(work, model)
    if not model.linear:
        return maximise(work, model)
    likelihood, _, status = work.share(pilot, model)
    coef = work.share(least_squares).coef
    solution = Solution(coef, None, jnp.zeros_like(coef), jnp.int32(1), jnp.int32(Status.OK))
    return examine(work, likelihood, solution, status)


def maximise(
    work: Workspace, model: Model, problem_of: Callable[[Likelihood], Problem] = lambda same: same
) -> Maximum:
    """Iterate to the maximum of the likelihood, or of the problem made from it."""
    status = work.share(pilot, model).status
    likelihood, coef, retreat = start(work, model)
    problem, skip = problem_of(likelihood), status != Status.OK
    solution = minimise(problem, work.design, work.solver, coef, retreat=retreat, skip=skip)
    if not model.convex:
        solution = highest_maximum(work, likelihood, problem, solution)
    return examine(work, likelihood, solution, status)


def _with_theta(work: Workspace, model: Model) -> Maximum:
    """Maximise over the negative binomial's theta too, from the fit at its limit, the Poisson."""
    poisson = work.share(maximum_likelihood, model.replace(family=Poisson()))
    rows, skip = work.rows, poisson.status != Status.OK
    mu = model.link.inverse(poisson.likelihood.predictor(work.design.predict(poisson.coef)))
    # The moment estimate of 1/theta has the sign of the likelihood's slope at the Poisson fit.
    excess = rows.mean((rows.y - mu) ** 2 - rows.y) / rows.mean(mu**2)
    limit = total(poisson.terms.loss - rows.weigh(saturated_log_mass(Poisson(), rows.y)))
    problem = ThetaLikelihood(poisson.likelihood, jnp.where(excess > 0, jnp.inf, limit))
    # Rows with large counts can hide the others' dispersion from that estimate, and leave a
    # higher maximum at a small theta. So where the means are uneven the search begins there.
    even = rows.mean(mu**2) < _MOST_UNEVEN * rows.mean(mu) ** 2
    guess = jnp.where((excess > 0) & (even | (excess > 1 / _SMALL_THETA)), 1 / excess, _SMALL_THETA)
    solution = minimise(
        problem, work.design, work.solver, poisson.coef, nuisance=jnp.log(guess), skip=skip
    )
    log_theta, eta = jnp.asarray(solution.nuisance), work.design.predict(solution.coef)
    profile = problem.profile(eta, log_theta)
    no_better = (solution.status == Status.OK) & (profile.value >= problem.limit)
    infinite = problem.poisson_like(eta, log_theta, profile) | no_better
    solution = solution._replace(
        coef=jnp.where(infinite, poisson.coef, solution.coef),
        step=jnp.where(infinite, 0, solution.step),
        status=when(~infinite, solution.status),
    )
    best = examine(
        work, problem.at(jnp.where(infinite, _HUGE, log_theta)), solution, poisson.status
    )
    theta, information = jnp.exp(log_theta), jnp.where(infinite, 1, profile.bend - profile.slope)
    extra = {
        "theta": jnp.where(infinite, jnp.inf, theta),
        "se_theta": jnp.where(infinite, jnp.nan, theta / jnp.sqrt(information)),
    }
    return best._replace(iterations=poisson.iterations + best.iterations, extra=extra)


def information(work: Workspace, model: Model, terms: Terms) -> Factor:
    return work.factor if model.flat else work.design.factor(terms.expected)


def examine(work: Workspace, likelihood: Likelihood, solution: Solution, earlier: Array) -> Maximum:
    """Decide whether the point where the loop stopped is an interior optimum."""
    model, solver = likelihood.model, work.solver
    eta = work.design.predict(solution.coef)
    terms = likelihood.terms(eta)
    factor = information(work, model, terms)
    unsettled = (solution.status == DEFERRED) | (solution.status == Status.INVALID_START)
    verdicts = [earlier, when(unsettled, solution.status)]

    loss = total(terms.loss)
    if model.restricted:
        sure = solver.careful | (solution.status == Status.OK) | (loss < 0)
        on_boundary = likelihood.outside(eta, margin=epsilon(eta) ** 0.5)
        verdicts.append(when(on_boundary, jnp.where(sure, Status.BOUNDARY, DOUBTFUL)))
    if not model.flat or work.rows.weights is not None:
        moved = work.rows.mask(work.design.predict(solution.step))
        if model.family.reaches_edge:
            verdicts.append(_runaway(work, likelihood, eta, moved, terms, factor))
        if not solver.careful:
            # The loop's test is a sum, in which rows of very small weight go unheard.
            limit = epsilon(eta) ** 0.22 * model.link.scale(likelihood.predictor(eta))
            verdicts.append(when(anywhere(jnp.abs(moved) > limit), DOUBTFUL))
    broken = when(~jnp.isfinite(loss), solver.unless_sure(Status.NOT_CONVERGED))
    status = first(*verdicts, solution.status, broken, factor.status)
    return Maximum(likelihood, solution.coef, terms, factor, solution.iterations, status, {})


def _runaway(
    work: Workspace,
    likelihood: Likelihood,
    eta: Array,
    moved: Array,
    terms: Terms,
    information: Factor,
) -> Array:
    """Detect an estimate on its way to infinity from the last step, whatever the size of η.

    A Newton step zeroes the linearised score. If each response on the edge keeps the sign of its
    own term, no separating direction exists (Stiemke's lemma). Under separation some term is
    cancelled by every step, however far the loop has gone.
    """
    edge = likelihood.on_edge
    toward = jnp.sign(terms.score) * moved
    suspect = anywhere(edge & (toward * jnp.abs(terms.observed) > jnp.abs(terms.score) / 4))
    model, rows = likelihood.model, work.rows
    separated = jnp.asarray(False)
    if model.family.mean_range == (0, 1) and not model.restricted:
        separated = ~anywhere(rows.mask(~(edge & ((2 * rows.y - 1) * eta > 0)), False))
    if work.solver.careful:
        # Rows can also be fitted so well that nothing is left to cancel, or to fix a coefficient.
        faded = anywhere(rows.mask(edge & (terms.loss < rounding(eta)), False))
        vanished = ~anywhere(terms.expected > 0) | (faded & (information.status != Status.OK))
        return when(suspect | separated | vanished, Status.NO_FINITE_MLE)
    # The quick pass stops sooner, so it wants proof: a direction in which no row gets worse.
    # The step is one under partial separation, and the estimate itself under complete separation.
    backward = total(jnp.where(edge, jnp.where(toward < 0, -toward, 0), jnp.abs(moved)))
    proven = backward < epsilon(eta) ** 0.5 * total(jnp.abs(moved))
    return when(suspect | separated, jnp.where(proven | separated, Status.NO_FINITE_MLE, DOUBTFUL))
