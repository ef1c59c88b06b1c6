"""One estimator, one data set and its fit: the argument of every statistic."""

import math
from functools import cached_property
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from manyfit.core.data import Data, Fit
from manyfit.core.estimator import Estimator, traceable
from manyfit.core.linalg import Factor
from manyfit.core.loop import Solver
from manyfit.core.numerics import total
from manyfit.core.randomness import key_of
from manyfit.core.status import DOUBTFUL, Status, when
from manyfit.core.workspace import Workspace
from manyfit.estimators.bayes import BayesEstimator
from manyfit.estimators.intercept import columns, level
from manyfit.estimators.iwls import information
from manyfit.inference.kinds import Kind, Unavailable, kind_of
from manyfit.models.bayes import Prior
from manyfit.models.families import BaseFamily, Family, NegativeBinomial, Terms
from manyfit.models.glm import Likelihood, Model, pearson_squares

T = TypeVar("T")


class Missing(Unavailable):
    """The fit lacks its ``cov`` or ``weights``. A caller that left them out can fetch them."""

    def __init__(self, estimator: Estimator, field: str) -> None:
        what = {"cov": "covariance", "weights": "least-squares weights"}[field]
        hint = " Use manyfit.bootstrap or manyfit.permutation_test." if field == "cov" else ""
        super().__init__(f"{type(estimator).__name__} has no {what}.{hint}")
        self.field = field


class Fitted:
    """Lives for one trace, and holds the work that statistics share.

    An estimator without a family is read as a normal linear model for its transformed response.
    ``key`` seeds whatever is random: resamples, and the jitter that makes counts continuous.
    """

    def __init__(
        self, estimator: Estimator, work: Workspace, fit: Fit, key: Array | None = None
    ) -> None:
        self.estimator, self.work, self.fit = estimator, work, fit
        self.key = key_of() if key is None else key
        self.kind, self.rows = kind_of(estimator), work.rows
        self._doubts: list[Array] = []

    @staticmethod
    def of(
        estimator: Estimator, data: Data, fit: Fit | None = None, key: Array | None = None
    ) -> "Fitted":
        """For use under jit, vmap and grad. Without ``fit``, the data are fitted first."""
        fit = estimator.fit(data) if fit is None else fit
        estimator, data = traceable(estimator, data)
        return Fitted(estimator, Workspace(data, Solver(careful=True)), fit, key)

    def refit(self, data: Data, solver: Solver, key: Array) -> "Fitted":
        """The same estimator on other data."""
        work = Workspace(data, solver)
        return Fitted(self.estimator, work, self.estimator.run(work), key)

    def refuse(self, what: str, *kinds: Kind, remedy: str = "") -> None:
        if self.kind in kinds:
            name = type(self.estimator).__name__
            raise Unavailable(
                f"Cannot give {what}, because {name} {self.kind.value}. {remedy}".strip()
            )

    def require(self, what: str, *kinds: Kind, remedy: str = "") -> None:
        self.refuse(what, *(kind for kind in Kind if kind not in kinds), remedy=remedy)

    def detail(self, field: str) -> Array:
        if getattr(self.fit, field) is None:
            raise Missing(self.estimator, field)
        return getattr(self.fit, field)

    def doubt(self, status: Array) -> None:
        """Note the status of work beyond the fit, which may ask for a careful pass."""
        self._doubts.append(jnp.any(status < 0))

    def checked(self, values: T, status: Any = Status.OK) -> T:
        """``values``, or NaN if the fit or the further work with this status failed."""
        self.doubt(jnp.asarray(status))
        good = (self.fit.status == Status.OK) & (status == Status.OK)
        return jax.tree.map(lambda value: jnp.where(good, value, jnp.nan), values)

    @property
    def status(self) -> Array:
        """DOUBTFUL if anything computed so far must be computed again with care, else OK."""
        doubted = jnp.any(jnp.array([False, *self._doubts]))
        return when(doubted & (self.fit.status == Status.OK), DOUBTFUL)

    @property
    def classical(self) -> bool:
        """Whether the estimator's own covariance is the dispersion over X'WX."""
        return self.kind is Kind.MAXIMUM and not hasattr(self.estimator, "error_cov")

    @property
    def df(self) -> Any:
        """The degrees of freedom of t and F, which are infinite if the dispersion is known."""
        return math.inf if self.estimator.fixed_dispersion else self.fit.df_resid

    @cached_property
    def model(self) -> Model:
        """With an estimated theta in place."""
        self.refuse("residuals or measures of fit", Kind.MISMEASURED, Kind.CUSTOM)
        model = getattr(self.estimator, "model", None)
        if model is None:
            return Model.named("gaussian")
        if model.estimates_theta:
            return model.replace(family=NegativeBinomial(self.fit.extra["theta"]))
        return model

    @property
    def has_distribution(self) -> bool:
        """Whether the model fixes more than a mean and a variance."""
        family = self.model.family
        quasi = family.discrete and not self.estimator.fixed_dispersion
        return not (quasi or isinstance(family, Family))

    def distribution(self, what: str) -> BaseFamily:
        if not self.has_distribution:
            raise Unavailable(
                f"Cannot give {what}, because a quasi-likelihood fixes a mean and a variance but "
                "no distribution."
            )
        return self.model.family

    @cached_property
    def likelihood(self) -> Likelihood:
        rows = self.rows.replace(y=self.estimator.transform(self.rows.y, self.fit))
        return Likelihood.of(self.model, rows)

    @cached_property
    def eta(self) -> Array:
        """X @ coef, without the offset."""
        self.refuse("fitted values", Kind.CUSTOM)
        return self.work.design.predict(self.fit.coef)

    @cached_property
    def mu(self) -> Array:
        """The model's means, which for a transformed response are on the transformed scale."""
        return self.model.link.inverse(self.likelihood.predictor(self.eta))

    @cached_property
    def terms(self) -> Terms:
        return self.likelihood.terms(self.eta)

    @cached_property
    def dispersion(self) -> Array:
        """Pearson's, at this estimate, unless the family fixes it."""
        if self.estimator.fixed_dispersion:
            return jnp.ones((), self.eta.dtype)
        return total(pearson_squares(self.terms)) / self.fit.df_resid

    @cached_property
    def information(self) -> Factor:
        """X'WX under the classical weights."""
        return information(self.work, self.model, self.terms)

    @cached_property
    def prior(self) -> Prior:
        """At the ν that a Bayes-weighted fit used."""
        if not isinstance(self.estimator, BayesEstimator):
            raise Unavailable(f"{type(self.estimator).__name__} has no Bayes weights.")
        prior = self.estimator.prior(self.work, self.likelihood, self.fit.coef, self.information)
        return prior.replace(rate=1 / self.fit.extra["prior_df"])

    @cached_property
    def used(self) -> Array:
        """1 in the rows that count, else 0."""
        return self.rows.mask(self.work.design.ones)

    @cached_property
    def known_weights(self) -> Array:
        """With 1 in the rows that do not count, so that it is safe to divide by."""
        return self.rows.mask(self.rows.weigh(jnp.ones_like(self.rows.y)), 1)

    @cached_property
    def constant_column(self) -> Array:
        """True for the column that is the intercept, if there is one."""
        seen = self.work.share(columns)
        return seen.has_intercept & (jnp.arange(self.work.x.shape[1]) == seen.intercept)

    @cached_property
    def intercept(self) -> tuple[Array, Array]:
        """Whether X spans the constant, as a full set of dummies does, and with what weights."""
        work = self.work
        explicit, direction = (
            jnp.any(self.constant_column),
            self.constant_column.astype(work.x.dtype),
        )
        if len(work.x) <= len(direction):
            return explicit, direction
        implied = work.share(level)
        self.doubt(jnp.where(explicit, Status.OK, work.factor.status))
        return explicit | implied.spanned, jnp.where(explicit, direction, implied.coef)
