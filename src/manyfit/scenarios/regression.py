"""A regression scenario, put together from parts."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.core.checks import check_choice, check_count, check_number
from manyfit.core.data import Data
from manyfit.core.limits import MOST_DRAWN
from manyfit.core.numerics import dot, exp, log1p
from manyfit.core.value import static
from manyfit.models.families import FAMILIES, Binomial, Poisson
from manyfit.models.glm import Model
from manyfit.scenarios import samplers
from manyfit.scenarios.base import Draw, Scenario, check_part, check_range, part, subkey
from manyfit.scenarios.designs import DESIGNS, Matrix, Normal, Predictors
from manyfit.scenarios.noise import (
    CONTAMINATION,
    DISPERSIONS,
    ERRORS,
    Contamination,
    Dispersions,
    Errors,
)
from manyfit.scenarios.response_draws import draw_response


class Regression(Scenario):
    """E y = g⁻¹(X @ coef), with variance ``dispersion`` · V(mean).

    ``coef`` starts with the intercept, unless ``intercept`` is false. ``family`` is any that the
    estimators take, or "log_normal". ``errors`` replace the Gaussian family's normal ones. For the
    negative binomial, the dispersion is 1/theta. ``trials`` makes a binomial response a proportion.
    """

    coef: Any = None
    n: int | None = static(default=None)
    design: Predictors = part(DESIGNS, Normal())
    family: str = "gaussian"
    link: Any = None
    dispersion: Any = part(DISPERSIONS)
    theta: Any = None
    trials: Any = None
    errors: Errors | None = part(ERRORS)
    contamination: Contamination | None = part(CONTAMINATION)
    intercept: bool = True
    fixed_design: bool = False

    @property
    def _model(self) -> Model:
        return Model.named("gamma" if self.family == "log_normal" else self.family, self.link)

    @property
    def _rows(self) -> Any:
        own = isinstance(self.design, Matrix) and np.ndim(self.design.x)
        return len(self.design.x) if self.n is None and own else self.n  # type: ignore[attr-defined]

    def _spoils(self, what: str) -> bool:
        return self.contamination is not None and self.contamination.of == what

    @property
    def shares_design(self) -> bool:
        given = isinstance(self.design, Matrix) and not self.design.resample
        return (self.fixed_design or given) and not self._spoils("predictors")

    @property
    def nested(self) -> bool:
        # A subclass, here or of a part, may well draw in a way that depends on n.
        uneven = self.dispersion if isinstance(self.dispersion, Dispersions) else None
        known = type(self) is Regression and (
            uneven is None or type(uneven) in DISPERSIONS.values()
        )
        parts = self.design.nested and (self.errors is None or self.errors.nested)
        return bool(self.n) and known and parts

    def check(self) -> None:
        if not isinstance(self.coef, list | tuple | np.ndarray | Array) or not len(self.coef):
            raise ValueError(f"coef must be a list of the true coefficients, not {self.coef!r}.")
        p = len(self.coef)
        check_range("coef", self.coef, length=p)
        check_part("design", self.design, Predictors)
        check_count("n", self._rows, least=1, most=MOST_DRAWN)
        self.design.check(self._rows, p - self.intercept)
        check_choice("family", self.family, [*FAMILIES, "log_normal"])
        _ = self._model  # raises for a link that does not suit
        for name, family in ("theta", "negative_binomial"), ("trials", "binomial"):
            if getattr(self, name) is not None and self.family != family:
                raise ValueError(f"{name} belongs to the {family} family, not {self.family}.")
        check_count("trials", self.trials, least=1, words=[None])
        if self.errors is not None:
            check_part("errors", self.errors, Errors)
            self.errors.check()
            if self.family != "gaussian":
                raise ValueError(f"errors replace the {self.family} family's: leave family out.")
        if self.contamination is not None:
            if not isinstance(self.contamination, Contamination):
                raise ValueError("contamination must be a Contamination(share, ...).")
            self.contamination.check()
        self._check_dispersion(p)

    def _check_dispersion(self, p: int) -> None:
        if self.family == "negative_binomial" and (self.theta is None) == (self.dispersion is None):
            raise ValueError("The negative_binomial family needs theta or dispersion = 1/theta.")
        check_number("theta", self.theta, words=[None])
        if self.dispersion is None:
            return
        if self.family == "exponential" or (self.family == "binomial" and (self.trials or 1) < 2):
            other = "the gamma family" if self.family == "exponential" else "trials of 2 or more"
            raise ValueError(f"dispersion is fixed at 1 for this response. To set it, use {other}.")
        if isinstance(self.dispersion, Dispersions):
            self.dispersion.check(p)
            levels = [getattr(self.dispersion, name, 1) for name in ("usual", "other")]
        else:
            check_number("dispersion", self.dispersion)
            levels = [self.dispersion]
        if self.family in ("poisson", "binomial"):
            check_range("dispersion", levels, 1, self.trials or np.inf, length=len(levels))

    def draw(self, key: Array, fixed_key: Array) -> Draw:
        coef, n = jnp.asarray(self.coef, float), self._rows
        source = subkey(fixed_key if self.fixed_design else key, 0)
        columns = len(coef) - self.intercept
        predictors = self.design.draw(source, n, columns) if columns else jnp.zeros((n, 0))
        x = self._with_intercept(predictors)
        mean = self._model.link.inverse(dot(coef, x.T))

        dispersion, groups, known = self.dispersion, None, {}
        if isinstance(dispersion, Dispersions):
            dispersion, groups = dispersion.draw(subkey(key, 1), x)
        elif self.family == "negative_binomial":
            known = {"theta": 1 / dispersion if self.theta is None else self.theta}
        elif self.errors is None:
            known = {"dispersion": 1.0 if dispersion is None else dispersion}
        weights = None if self.trials is None else jnp.full(n, self.trials, float)
        y = self._respond(subkey(key, 2), mean, dispersion, weights)
        if self.errors is not None and self.intercept and self._model.linear:
            coef += jnp.where(np.arange(len(coef)) == 0, self.errors.centre(n), 0)

        if self.contamination is not None and self._spoils("response"):
            y = self.contamination.spoil(subkey(key, 3), y)
        elif self.contamination is not None:
            x = self._with_intercept(self.contamination.spoil(subkey(key, 3), predictors))
        return Draw(Data(x, y, weights, groups=groups), coef, known)

    def _with_intercept(self, predictors: Array) -> Array:
        return jnp.pad(predictors, ((0, 0), (int(self.intercept), 0)), constant_values=1)

    def _respond(self, key: Array, mean: Array, dispersion: Any, weights: Array | None) -> Array:
        n, family = len(mean), self._model.family
        if dispersion is not None and isinstance(family, Poisson | Binomial):
            mean = _overdispersed(subkey(key, 0), mean, dispersion, weights)
        dispersion = 1.0 if dispersion is None else dispersion
        if self.errors is not None:
            centre = self.errors.centre(n)
            # Only where an intercept can absorb the errors' mean does that mean stay in.
            kept = centre if self.intercept and self._model.linear else 0
            return mean + kept + jnp.sqrt(dispersion) * (self.errors.draw(key, n) - centre)
        if self.family == "log_normal":
            variance = log1p(jnp.asarray(dispersion, float))
            return mean * exp(jnp.sqrt(variance) * samplers.normal(key, n) - variance / 2)
        if self.family == "negative_binomial":
            family = family.replace(theta=1 / dispersion if self.theta is None else self.theta)
        return draw_response(key, family, mean, dispersion, weights)


def _overdispersed(key: Array, mean: Array, dispersion: Any, trials: Array | None) -> Array:
    """A gamma mean for a Poisson count, or a beta one for a binomial, to inflate the variance."""
    n, excess = len(mean), dispersion - 1
    if trials is None:
        mixed = excess * samplers.gamma(key, mean / excess, n)
    else:
        size = jnp.maximum((trials - 1) / excess - 1, 1e-3)
        # Small shapes underflow, so the gamma draws are compared on the log scale.
        logs = [
            jnp.log(samplers.gamma(subkey(key, 2 * i), size * share + 1, n))
            + jnp.log(samplers.uniform(subkey(key, 2 * i + 1), n)) / (size * share)
            for i, share in enumerate([mean, 1 - mean])
        ]
        mixed = 1 / (1 + jnp.exp(logs[1] - logs[0]))
    return jnp.where(excess == 0, mean, mixed)
