"""Starting values for generalised linear models."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.core.loop import Local, Problem, minimise
from manyfit.core.numerics import anywhere, log1p, total
from manyfit.core.status import Status, first, when
from manyfit.core.workspace import Rows, Workspace
from manyfit.models.families import Binomial, Gaussian, Poisson
from manyfit.models.glm import Likelihood, Model
from manyfit.models.links import Curve


class Pilot(NamedTuple):
    likelihood: Likelihood
    coef: Array
    status: Array  # of the data; the pilot's own means may still be invalid


def pilot(work: Workspace, model: Model) -> Pilot:
    """Least squares of g(y) on X."""
    likelihood = Likelihood.of(model, work.rows)
    invalid = when(anywhere(~model.family.supports(work.rows.y)), Status.INVALID_DATA)
    return Pilot(likelihood, work.regress(linked_response(likelihood)), first(invalid, work.status))


def linked_response(likelihood: Likelihood) -> Array:
    """g(y) less the offset, with y shifted wherever g(y) is infinite."""
    rows, family, link = likelihood.rows, likelihood.model.family, likelihood.model.link
    y = rows.y
    if family.reaches_edge and link.name != "identity":
        shifted = family.shifted(y, rows.weigh(jnp.ones_like(y)), rows.mean(jnp.abs(y)))
        y = jnp.where(y < 0 if link.name == "sqrt" else likelihood.on_edge, shifted, y)
    return rows.minus_offset(link.link(y))


def start(work: Workspace, model: Model) -> tuple[Array, Array]:
    """A good start, and a valid point to retreat towards if it proves invalid."""
    likelihood, coef, status = work.share(pilot, model)
    level = work.regress(work.design.ones)  # the intercept, wherever X keeps it
    if model.restricted or (isinstance(model.family, Gaussian) and not model.linear):
        # A pilot can be invalid, or valid and so near a pole that Newton steps crawl.
        null = _null_fit(work, likelihood, level, status != Status.OK)
        eta = work.design.predict(coef)
        losses = [total(likelihood.terms(eta).loss) for eta in (eta, work.design.predict(null))]
        keep = ~likelihood.outside(eta) & ~(losses[0] >= losses[1]) & jnp.isfinite(losses[0])
        return jnp.where(keep, coef, null), null
    if isinstance(model.family, Binomial):
        return _discriminant(work, model, level), jnp.zeros_like(coef)
    if model.link.name == "log":
        coef = _unbiased(work, likelihood, coef, level)
    return coef, jnp.zeros_like(coef)


def _unbiased(work: Workspace, likelihood: Likelihood, pilot: Array, level: Array) -> Array:
    """The mean of log y lies below the log of the mean. Closing that gap saves a Newton step.

    For the Poisson it narrows as the mean grows, so the pilot's slopes are stretched as well, by a
    Newton step in that one direction.
    """
    eta = work.design.predict(pilot)
    terms = likelihood.terms(eta)
    mass = total(terms.expected)
    gap, stretch = log1p(total(terms.score) / mass), jnp.zeros_like(mass)
    if isinstance(likelihood.model.family, Poisson):
        middle = total(terms.expected * eta) / mass
        variance = total(terms.expected * (eta - middle) ** 2) / mass
        stretch = total(terms.score * (eta - middle)) / (variance * mass * jnp.exp(gap))
        stretch = jnp.where(jnp.abs(stretch) < 0.5, stretch, 0)
        gap -= stretch * middle + stretch**2 * variance / 2
    return pilot + stretch * pilot + jnp.where(jnp.isfinite(gap), gap, 0) * level


def _discriminant(work: Workspace, model: Model, level: Array) -> Array:
    """Fisher's discriminant: a rescaled least-squares fit, two Newton steps nearer than the pilot.

    It is the logistic fit when the predictors are normal within each class.
    """
    rows = work.rows
    share = jnp.clip(rows.mean(rows.y), 1e-6, 1 - 1e-6)
    coef = work.regress(rows.y) - share * level
    explained = rows.mean(work.design.predict(coef) * rows.y) / (share * (1 - share))
    explained = jnp.clip(explained, 0, 0.9)
    link = Curve.of(model.link.link, share)
    gain = link.slope / (1 - explained)
    coef = gain * coef + (link.value - gain * explained * (0.5 - share)) * level
    return coef if rows.offset is None else coef - work.regress(rows.offset)


def _null_fit(work: Workspace, likelihood: Likelihood, level: Array, skip: Array) -> Array:
    """The intercept-only fit, moved as far as the offset requires for every mean to be valid."""
    rows, model = work.rows, likelihood.model
    low, high = model.domain
    mean, size = rows.mean(rows.y), rows.mean(jnp.abs(rows.y))
    if not (isinstance(model.family, Gaussian) and model.link.name == "inverse"):
        mean = jnp.where(mean > 0, mean, jnp.where(size > 0, size / 10, 0.5))
    mean = jnp.where(mean < model.family.mean_range[1], mean, 0.5)
    centre = intercept = model.link.link(mean)
    if rows.offset is not None and math.isfinite(low):
        intercept = centre - jnp.min(rows.mask(rows.offset, jnp.inf))
    elif rows.offset is not None:
        intercept = centre - jnp.max(rows.mask(rows.offset, -jnp.inf))
    coef = intercept * level
    if not (work.solver.careful and model.restricted):
        return coef
    # Without an intercept, or between two edges, even that can be invalid: search for a point.
    margin = jnp.minimum(centre - low, high - centre) / 100
    valid = ~likelihood.outside(work.design.predict(coef))
    search = _Feasibility(rows, low + margin, high - margin, margin)
    found = minimise(search, work.design, work.solver, coef, skip=skip | valid).coef
    return jnp.where(valid, coef, found)


class _Feasibility(Problem):
    """The squared distance of the linear predictors from [low, high]."""

    rows: Rows
    low: Array
    high: Array
    margin: Array

    def local(self, eta: Array, coef: Array, nuisance: Array | None) -> Local:
        eta = self.rows.plus_offset(eta)
        gap = self.rows.mask(jnp.clip(eta, self.low, self.high) - eta)
        curvature = self.rows.mask(jnp.where(gap == 0, 1e-6, 1).astype(eta.dtype))
        loss = total(gap**2) / 2
        inside = 2 * loss < self.margin**2 / 4
        return Local(loss, gap, curvature, curvature, self.margin**2, 0.0, hopeless=inside)
