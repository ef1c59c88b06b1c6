"""Ways to make a new data set from a fitted one."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.core.checks import Unavailable
from manyfit.core.data import Data
from manyfit.core.status import Status, first
from manyfit.core.value import Value, static
from manyfit.estimators.contract import Estimator, Kind
from manyfit.estimators.fitted import Fitted
from manyfit.inference.likelihood import likelihood_dispersion
from manyfit.numerics import samplers
from manyfit.numerics.elementary import divide
from manyfit.numerics.sums import dot, total
from manyfit.solve.design import invert
from manyfit.solve.passes import Solver

Resampler = Callable[[Array, Array], Data]  # from a resample's key and number
Refit = Callable[[Array, Solver], tuple[Any, Array]]  # from its number to its values and status
MOST_JACKKNIFE_GROUPS = 1000
_USE_PAIRS = 'Use method="pairs".'


class Scheme(Value):
    def shares_design(self, estimator: Estimator) -> bool:
        """Whether every resample has the X of the data."""
        return True

    def rows(self, estimator: Estimator, data: Data) -> int:
        """The length of a resample."""
        return data.x.shape[-2]

    def prepare(self, fitted: Fitted) -> Resampler:
        """Do the work that all resamples share.

        Read ``fitted``'s cached values here: one first made inside a draw would outlive its trace.
        """
        raise NotImplementedError


class Resampling(Value):
    """A scheme, and what is read from each of its resamples."""

    scheme: Scheme

    def refitter(self, fitted: Fitted) -> Refit:
        raise NotImplementedError


class Measured(Resampling):
    """``measure`` of each resample's fit. It is also given the fits that failed."""

    measure: Callable[[Fitted], Any]

    def refitter(self, fitted: Fitted) -> Refit:
        draw, shared = self.scheme.prepare(fitted), self.scheme.shares_design(fitted.estimator)
        failed = fitted.fit.status != Status.OK

        def refit(number: Array, solver: Solver) -> tuple[Any, Array]:
            key = jax.random.fold_in(fitted.key, number)
            solver = solver.replace(shared_design=shared, to_limits=True)
            again = fitted.refit(draw(key, number), solver, jax.random.fold_in(key, 2**30))
            values = self.measure(again)
            status = first(again.status, again.fit.status)
            values = jax.tree.map(lambda value: jnp.where(failed, jnp.nan, value), values)
            return values, jnp.where(failed, fitted.fit.status, status)

        return refit


def discrete_maximum(fitted: Fitted) -> bool:
    """Whether the estimate is the maximum of a likelihood that separation can send to infinity."""
    return fitted.estimator.maximises_likelihood and fitted.model.family.discrete


def units(fitted: Fitted) -> tuple[Array, Array]:
    """Each row's place among the rows that count, or its cluster's; and how many those are."""
    clusters = fitted.work.data.clusters
    if clusters is None:
        return _rank(fitted), fitted.rows.count
    return clusters.spread(
        jnp.cumsum(fitted.cluster_used, dtype=jnp.int32) - 1
    ), fitted.cluster_count


def _rank(fitted: Fitted) -> Array:
    """Each row's place among the rows that count."""
    return jnp.cumsum(fitted.used.astype(jnp.int32)) - 1


def _used_first(fitted: Fitted) -> Callable[[Array], Array]:
    """From places among the rows that count to their rows."""
    if fitted.rows.weights is None:
        return lambda places: places
    order = jnp.argsort(1 - fitted.used, stable=True).astype(jnp.int32)
    return lambda places: order[places]


def _refuse_varying_length(fitted: Fitted, what: str, remedy: str) -> None:
    """Resamples of clusters differ in length, and only rows of weight zero can fill them out."""
    if fitted.work.data.clusters is not None and not fitted.estimator.drops_rows_by_weight:
        raise Unavailable(
            f"Cannot {what} for a plain function, or any estimator that might count rows of weight "
            f"zero. Use {remedy}, or write it as a subclass of Estimator."
        )


class Pairs(Scheme):
    """Rows, or whole clusters, drawn with replacement.

    A likelihood's coefficients are the same whether a row is repeated or its weight multiplied,
    and weights leave X shared. Medians, Bayes weights and degrees of freedom can tell the two
    apart, so everything else gathers rows.
    """

    coefficients_only: bool = True
    room: int = static(default=4)  # for gathered clusters, in multiples of the data's length

    def shares_design(self, estimator: Estimator) -> bool:
        return self.coefficients_only and estimator.maximises_likelihood

    def rows(self, estimator: Estimator, data: Data) -> int:
        gathers = data.clusters is not None and not self.shares_design(estimator)
        return data.x.shape[-2] * (self.room if gathers else 1)

    def for_clusters(self, codes: np.ndarray) -> "Pairs":
        """With room for any resample of these clusters that has a chance of more than 1e-8."""
        n, needed = codes.shape[-1], 0.0
        for sizes in map(np.bincount, np.atleast_2d(codes)):
            likely = n + 6 * np.linalg.norm(sizes) + 6 * sizes.max()
            needed = max(needed, min(likely, len(sizes) * sizes.max()))
        return self.replace(room=math.ceil(needed / n))

    def _of_clusters(self, fitted: Fitted) -> Resampler:
        balanced = self.room == 1 and fitted.rows.weights is None
        if not balanced:
            _refuse_varying_length(fitted, "draw unequal or weighted clusters", 'method="wild"')
        data, weights, (place, count) = (
            fitted.work.data,
            fitted.rows.weigh(fitted.used),
            units(fitted),
        )
        slots, length = data.clusters.slots, self.rows(fitted.estimator, data)
        place = fitted.rows.mask(place, slots)
        order = jnp.argsort(place, stable=True)
        sizes = jnp.bincount(place, length=slots)
        starts = jnp.cumsum(sizes) - sizes
        real, data = jnp.arange(slots) < count, data.replace(weights=weights, clusters=None)

        def draw(key: Array, _: Array) -> Data:
            chosen = (samplers.uniform(key, slots) * count).astype(jnp.int32)
            if self.shares_design(fitted.estimator):
                times = jnp.zeros(slots, weights.dtype).at[chosen].add(real.astype(weights.dtype))
                return data.replace(weights=weights * times[place])
            lengths, at = jnp.where(real, sizes[chosen], 0), jnp.arange(length)
            ends = jnp.cumsum(lengths)
            copy = jnp.minimum(jnp.searchsorted(ends, at, side="right"), slots - 1)
            source = jnp.where(at < ends[-1], (starts[chosen] - ends + lengths)[copy] + at, 0)
            new = jax.tree.map(lambda part: part[order[source]], data)
            kept = jnp.where(at < ends[-1], new.weights, 0)
            # A cluster that is drawn twice is two clusters. A resample that does not fit fails.
            return new.replace(
                weights=None if balanced else jnp.where(ends[-1] > length, jnp.nan, kept),
                clusters=fitted.work.data.clusters.replace(codes=copy.astype(jnp.int32)),
            )

        return draw

    def prepare(self, fitted: Fitted) -> Resampler:
        if fitted.work.data.clusters is not None:
            return self._of_clusters(fitted)
        data, rows, row_at = fitted.work.data, fitted.rows, _used_first(fitted)
        n, once = len(rows.y), 1 if rows.weights is None else fitted.used

        def draw(key: Array, _: Array) -> Data:
            chosen = row_at((samplers.uniform(key, n) * rows.count).astype(jnp.int32))
            if self.shares_design(fitted.estimator):
                counts = jnp.zeros_like(rows.y).at[chosen].add(once, mode="promise_in_bounds")
                return data.replace(weights=rows.weigh(counts))
            chosen = rows.mask(chosen, jnp.arange(n, dtype=jnp.int32))
            return jax.tree.map(lambda part: part[chosen], data)

        return draw


class Jackknife(Scheme):
    """Resample i leaves out row or cluster i, or of very many every thousandth from there."""

    whole: bool = False  # leave nothing out

    def shares_design(self, estimator: Estimator) -> bool:
        return estimator.drops_rows_by_weight

    def _removing(self, fitted: Fitted) -> Resampler:
        """Resamples have one shape, so rows past the last full thousand are never left out."""
        data, row_at = fitted.work.data, _used_first(fitted)
        n = len(data.y)
        size = 0 if self.whole else max(n // MOST_JACKKNIFE_GROUPS, 1)
        turn, group = jnp.divmod(jnp.arange(n), MOST_JACKKNIFE_GROUPS)

        def draw(_: Array, number: Array) -> Data:
            left_out = (group == number.astype(jnp.int32)) & (turn < size)
            kept = row_at(jnp.flatnonzero(~left_out, size=n - size))
            return jax.tree.map(lambda part: part[kept], data)

        return draw

    def prepare(self, fitted: Fitted) -> Resampler:
        if not fitted.estimator.drops_rows_by_weight:
            if not self.whole:
                _refuse_varying_length(fitted, "leave clusters out", 'interval="percentile"')
            return self._removing(fitted)
        group = units(fitted)[0] % MOST_JACKKNIFE_GROUPS
        weights = fitted.rows.weigh(fitted.used)
        return lambda _, number: fitted.work.data.replace(
            weights=jnp.where(group == number.astype(jnp.int32), 0, weights)
        )


def _with_response(fitted: Fitted, modelled: Array) -> Data:
    """The data with a new response, which is given on the scale that the model describes."""
    return fitted.work.data.replace(y=fitted.estimator.untransform(modelled, fitted.fit))


class Parametric(Scheme):
    """Responses drawn from the fitted distribution."""

    def prepare(self, fitted: Fitted) -> Resampler:
        fitted.refuse_clusters("simulated responses", "A pairs bootstrap resamples clusters.")
        fitted.refuse("simulated responses", Kind.MISMEASURED, Kind.NONLINEAR, remedy=_USE_PAIRS)
        family = fitted.distribution("simulated responses")
        law = fitted.estimator.with_variances(fitted)
        mu, dispersion, weights = fitted.mu, likelihood_dispersion(law), law.rows.weights
        return lambda key, _: _with_response(fitted, family.draw(key, mu, dispersion, weights))


class Wild(Scheme):
    """Each response is one of two values, on either side of its fitted mean and averaging to it.

    For additive errors those are the mean plus or minus the residual. A cluster has one sign.
    """

    def prepare(self, fitted: Fitted) -> Resampler:
        fitted.refuse("a wild bootstrap", Kind.MISMEASURED, Kind.NONLINEAR, remedy=_USE_PAIRS)
        family, mu = fitted.model.family, fitted.mu
        if family.mean_range[0] > -jnp.inf:  # one sign for a cluster would leave the range
            fitted.refuse_clusters(f"a wild bootstrap of {family.name} responses", _USE_PAIRS)
        if fitted.kind is Kind.REWEIGHTED and not family.discrete:
            # Given its deviance a response takes just these two values, whatever its dispersion, so
            # estimators that weigh rows by deviance stay centred.
            own, other = fitted.rows.y, family.mirror(fitted.rows.y, mu)
            low, high = jnp.minimum(own, other), jnp.maximum(own, other)
        else:
            low, high = _matching_variance(fitted)
        if (clusters := fitted.work.data.clusters) is not None:
            above = fitted.likelihood.rows.y > mu
            kept, flipped = jnp.where(above, high, low), jnp.where(above, low, high)

            def draw(key: Array, _: Array) -> Data:
                keeps = clusters.spread(samplers.uniform(key, clusters.slots) < 0.5)
                return _with_response(fitted, jnp.where(keeps, kept, flipped))

            return draw
        chance = divide(mu - low, high - low)
        return lambda key, _: _with_response(
            fitted, jnp.where(samplers.uniform(key, len(mu)) < chance, high, low)
        )


def _matching_variance(fitted: Fitted) -> tuple[Array, Array]:
    """Two valid responses whose mixture has the squared residual as its variance."""
    family, mu = fitted.model.family, fitted.mu
    if family.mean_range[1] < jnp.inf or fitted.kind is Kind.REWEIGHTED:
        raise Unavailable(
            f"A wild bootstrap cannot imitate {family.name} responses closely enough for "
            f'{type(fitted.estimator).__name__}. Use method="pairs" or "parametric".'
        )
    size = jnp.abs(fitted.likelihood.rows.y - mu)
    if fitted.estimator.maximises_likelihood or fitted.kind is Kind.TRANSFORMED:
        # Fitting shrinks the variance of a residual by its leverage.
        factor = fitted.information
        fitted.doubt(factor.status)
        size /= jnp.sqrt(jnp.maximum(1 - fitted.terms.expected * factor.quadratic(), 1e-8))
    fall = jnp.minimum(size, 0.95 * (mu - family.mean_range[0]))
    return mu - fall, mu + size * divide(size, fall)


class Permutation(Scheme):
    """Shuffles the rows of X, or only what the other columns leave unexplained in ``columns``.

    The response keeps its weight and offset, and so stays valid for every family. Resample 0 is
    the data as they are, so that the observed statistic is computed just as the others are.
    """

    columns: tuple[int, ...] | None = static(default=None)

    def shares_design(self, estimator: Estimator) -> bool:
        return False

    def parts(self, fitted: Fitted) -> tuple[Array, Array]:
        """X as the part that stays and the part that moves."""
        x = fitted.work.x
        if self.columns is None:
            return jnp.zeros_like(x), x
        remedy = "Test all the slopes together."
        fitted.refuse("a test of some terms", Kind.MISMEASURED, remedy=remedy)
        if len(x) <= x.shape[1]:
            raise Unavailable(f"Some terms cannot be tested with as many columns as rows. {remedy}")
        # The tested columns' rows of (X'X)⁻¹X' span their residuals on the other columns.
        factor, tested = fitted.work.design.factor(fitted.used), jnp.array(self.columns)
        back = jnp.eye(x.shape[1], dtype=x.dtype) if factor.back is None else factor.back
        span = dot(factor.basis.x, dot(factor.basis_inverse, back[tested].T))
        left = dot(span, invert(factor.inverse[tested][:, tested])[0])
        moving = jnp.zeros_like(x).at[:, tested].set(fitted.checked(left, factor.status))
        return x - moving, moving

    def prepare(self, fitted: Fitted) -> Resampler:
        fitted.refuse_clusters("a permutation test", "Use wald_test, or manyfit.bootstrap.")
        (staying, moving), rows = self.parts(fitted), fitted.rows
        rank, n = _rank(fitted), len(moving)

        def draw(key: Array, number: Array) -> Data:
            order = jnp.argsort(rows.mask(jnp.where(number > 0, samplers.uniform(key, n), 0), 2))
            order = order if rows.weights is None else rows.mask(order[rank], jnp.arange(n))
            return fitted.work.data.replace(x=staying + moving[order])

        return draw


def size_of_effect(fitted: Fitted, moving: Array, coef: Array) -> Array:
    """The spread of the linear predictor along the part of X that a permutation moves."""
    eta = dot(moving, coef)
    eta -= total(fitted.used * eta) / fitted.rows.count * jnp.any(fitted.work.intercept.column)
    return total(fitted.used * eta**2)


BOOTSTRAPS: dict[str, Scheme] = {"pairs": Pairs(), "wild": Wild(), "parametric": Parametric()}
