"""A family joined to a link and to data: the likelihood that the loop minimises."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from manyfit.core.checks import check_number, choose
from manyfit.core.loop import Local, Problem
from manyfit.core.numerics import anywhere, divide, epsilon, total
from manyfit.core.value import Value
from manyfit.core.workspace import Rows
from manyfit.models.families import (
    FAMILIES,
    BaseFamily,
    Gamma,
    Gaussian,
    NegativeBinomial,
    Terms,
    interior,
)
from manyfit.models.links import LINKS, Link


class Model(Value):
    """The mean and variance structure of a generalised linear model."""

    family: BaseFamily
    link: Link

    @staticmethod
    def named(
        family: str | BaseFamily, link: str | Link | None = None, theta: Any = None
    ) -> "Model":
        """Look up and check a user's settings."""
        if not isinstance(family, BaseFamily):
            family = choose("family", family, FAMILIES)
        if isinstance(family, NegativeBinomial):
            family = family if theta is None else NegativeBinomial(theta)
            check_number("theta", family.theta, words=["estimate"], infinite=True)
        elif theta is not None:
            raise ValueError(f"theta belongs to the negative_binomial family, not {family.name}.")
        if not isinstance(link, Link):
            link = choose("link", family.links[0] if link is None else link, LINKS)
            if link.name not in family.links:
                raise ValueError(
                    f"link {link.name!r} does not suit the {family.name} family. "
                    f"Use one of {', '.join(map(repr, family.links))}."
                )
        return Model(family, link)

    @property
    def mean_range(self) -> tuple[float, float]:
        """The open interval of the means that the family allows and the link can give."""
        lows, highs = zip(self.family.mean_range, self.link.mean_range, strict=True)
        return max(lows), min(highs)

    @property
    def domain(self) -> tuple[float, float]:
        """The open interval of valid linear predictors."""
        return self.link.domain(*self.mean_range)

    @property
    def pole(self) -> float | None:
        return self.link.pole(*self.mean_range)

    @property
    def two_sided(self) -> bool:
        """Whether there are valid means on both sides of a pole."""
        return self.pole is not None and not self.restricted

    def side(self, eta: Array) -> Array:
        """1 above the pole, and -1 below it."""
        return jnp.sign(eta - (self.pole or 0))

    @property
    def convex(self) -> bool:
        name = self.link.name
        return name in self.family.convex_links and self.link == LINKS[name]

    @property
    def restricted(self) -> bool:
        return any(map(math.isfinite, self.domain))

    @property
    def estimates_theta(self) -> bool:
        return isinstance(self.family, NegativeBinomial) and isinstance(self.family.theta, str)

    @property
    def linear(self) -> bool:
        return isinstance(self.family, Gaussian) and self.link == LINKS["identity"]

    @property
    def flat(self) -> bool:
        """Whether the classical weights are all 1, so that X'WX never changes."""
        return self.linear or (isinstance(self.family, Gamma) and self.link == LINKS["log"])


class Likelihood(Problem):
    """Half the deviance. Rows of weight zero contribute exact zeros."""

    model: Model
    rows: Rows
    cached: Array
    size: Array
    least_unit: Array
    sides: Array | None = None  # of a pole that has valid means on both, 1 or -1 for each row

    @staticmethod
    def of(model: Model, rows: Rows) -> "Likelihood":
        rows = rows.replace(y=rows.mask(rows.y, interior(*model.mean_range)))
        family, y = model.family, rows.y
        if isinstance(family, Gamma):
            size = total(rows.weigh(jnp.ones_like(y)))
        else:
            size = total(rows.weigh(y if family.discrete else divide(y**2, family.variance(y))))
        # Under separation the deviance vanishes, and cannot serve as the unit of progress.
        least_unit = jnp.minimum(size / rows.count, 1) if family.discrete else jnp.zeros_like(size)
        return Likelihood(model, rows, family.cache(y), size, least_unit)

    @property
    def reach(self) -> float:
        family = self.model.family
        one_maximum = (family.discrete or isinstance(family, Gamma)) and not self.model.restricted
        return math.inf if one_maximum else super().reach

    def predictor(self, eta: Array) -> Array:
        """X @ coef with the offset added, and a valid value in rows that do not count."""
        idle = self.model.link.link(jnp.asarray(interior(*self.model.mean_range), eta.dtype))
        return self.rows.mask(self.rows.plus_offset(eta), idle)

    def terms(self, eta: Array) -> Terms:
        """Known weights included. ``eta`` is X @ coef."""
        model, eta = self.model, self.predictor(eta)
        terms = model.family.terms(self.rows.y, self.cached, model.link, eta)
        # A loss may continue beyond a finite edge, but no step may leap the pole.
        if model.pole is not None and (model.restricted or self.sides is not None):
            own = 1 if model.pole == model.domain[0] else -1
            sides = own if self.sides is None else self.sides
            crossed = self.rows.mask(model.side(eta) != sides, False)
            terms = terms._replace(loss=jnp.where(crossed, jnp.inf, terms.loss))
        return Terms(*map(self.rows.weigh, terms))

    def local(self, eta: Array, coef: Array, nuisance: Array | None) -> Local:
        terms = self.terms(eta)
        loss = total(terms.loss)
        unit = jnp.maximum(2 * jnp.abs(loss) / self.rows.count, self.least_unit)
        # No valid fit has a negative deviance, so a point beyond the edge beats them all.
        beyond = loss < -jnp.sqrt(epsilon(loss)) * self.size if self.model.restricted else None
        return Local(loss, *terms[1:], unit, self.size, hopeless=beyond)

    def outside(self, eta: Array, margin: float = 0.0) -> Array:
        """Whether a mean is out of range, or within ``margin`` of an edge that nothing guards."""
        if not self.model.restricted:
            return jnp.asarray(False)
        eta, (low, high) = self.predictor(eta), self.model.domain
        gap: Any = 0.0
        if margin and self.model.family.reaches_edge:
            gap = jnp.where(self.on_edge, margin * jnp.mean(self.rows.mask(jnp.abs(eta))), 0)
        pole = self.model.pole  # which guards itself
        low, high = low + (0 if low == pole else gap), high - (0 if high == pole else gap)
        return anywhere((eta <= low) | (eta >= high))

    @property
    def on_edge(self) -> Array:
        """Responses that no valid mean equals, so that their loss falls all the way to the edge."""
        y, (low, high) = self.rows.y, self.model.mean_range
        edge = (y <= low) | (y >= high)
        # The inverse link never gives zero, and a user's link does not say what it can give.
        return edge | ~jnp.isfinite(self.model.link.link(y)) if low < 0 else edge


def pearson_squares(terms: Terms) -> Array:
    """Squared Pearson residuals, known weights included."""
    return terms.score * divide(terms.score, terms.expected)
