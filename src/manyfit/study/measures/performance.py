"""Performance measures and their Monte Carlo errors, after Morris, White and Crowther (2019)."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from manyfit.core.checks import check_choice
from manyfit.study.measures.summary import BUCKET_SHIFT, GROUPS, Moment, Summary, WaldRule, grouped
from manyfit.study.run.replication import Replicates

Chunks = Callable[[], Iterable[dict[str, Replicates]]]


class Performance(NamedTuple):
    value: float
    mcse: float
    replications: int


class Column(NamedTuple):
    measure: str
    term: str = ""
    baseline: str = ""


def _variance(moment: Moment) -> float:
    return np.float64(moment.squares) / (moment.size - 1)


def _mean(moment: Moment) -> tuple[float, float]:
    return moment.mean, np.sqrt(_variance(moment) / moment.size)


def _share(moment: Moment) -> tuple[float, float]:
    """For zeros and ones the error is √(P(1 - P)/R)."""
    return moment.mean, np.sqrt(moment.squares) / moment.size


def _empirical_se(error: Moment) -> tuple[float, float]:
    spread = np.sqrt(_variance(error))
    return spread, spread / np.sqrt(2 * (error.size - 1))


def _model_se(variance: Moment) -> tuple[float, float]:
    mean, error = _mean(variance)
    return np.sqrt(mean), error / (2 * np.sqrt(mean))


def _model_se_error(variance: Moment, error: Moment) -> tuple[float, float]:
    (model, model_mcse), (spread, spread_mcse) = _model_se(variance), _empirical_se(error)
    return model / spread - 1, model / spread * np.hypot(model_mcse / model, spread_mcse / spread)


def _precision_gain(own: Moment, base: Moment, gap: Moment) -> tuple[float, float]:
    ratio = base.squares / own.squares
    correlation = (own.squares + base.squares - gap.squares) / (
        2 * np.sqrt(own.squares * base.squares)
    )
    return ratio - 1, 2 * ratio * np.sqrt(max(1 - correlation**2, 0) / (own.size - 1))


def _mse_difference(own: Moment, base: Moment, gap: Moment) -> tuple[float, float]:
    return _mean(gap)


def _mse_ratio(own: Moment, base: Moment, gap: Moment) -> tuple[float, float]:
    """The delta method, from the variance of own - ratio · base."""
    ratio = own.mean / base.mean
    squares = (1 - ratio) * (own.squares - ratio * base.squares) + ratio * gap.squares
    return ratio, _mean(Moment(own.size, 0, max(squares, 0)))[1] / base.mean


_FORMULAS: dict[str, tuple[Callable[..., tuple[float, float]], *tuple[str, ...]]] = {
    "mean": (_mean, "estimate"),
    "bias": (_mean, "error"),
    "relative_bias": (_mean, "relative_error"),
    "empirical_se": (_empirical_se, "error"),
    "mse": (_mean, "squared_error"),
    "mean_se": (_mean, "se"),
    "model_se": (_model_se, "variance"),
    "model_se_error": (_model_se_error, "variance", "error"),
    "coverage": (_share, "covered"),
    "width": (_mean, "width"),
    "rejection": (_share, "rejected"),
}
PAIRED = {
    "precision_gain": (_precision_gain, "error"),
    "mse_difference": (_mse_difference, "squared_error"),
    "mse_ratio": (_mse_ratio, "squared_error"),
}
OVERALL = ("failures", "failure_rate")
MEASURES = (*_FORMULAS, "median_squared_error", "bias_eliminated_coverage", *OVERALL)
ALIASES = {"power": "rejection", "size": "rejection"}


def parse_column(text: str, estimators: Collection[str]) -> Column:
    """ "measure:term", or "measure:term:baseline" for a paired comparison."""
    column = Column(*str(text).split(":", 2))
    check_choice("measure", column.measure, [*MEASURES, *PAIRED, *ALIASES])
    form = 1 if column.measure in OVERALL else 3 if column.measure in PAIRED else 2
    if sum(map(bool, column)) != form:
        example = [column.measure, "x1" if column.measure == "precision_gain" else "slopes", "OLS"]
        raise ValueError(
            f"Write {text!r} as {':'.join(Column._fields[:form])}, "
            f"such as {':'.join(example[:form])!r}."
        )
    if column.baseline:
        check_choice("baseline", column.baseline, estimators)
    return column


class Measures:
    """One cell's measures. ``chunks`` goes through its estimates, for the two that need them."""

    def __init__(
        self, summary: Summary, inference: WaldRule, common: bool, chunks: Chunks | None = None
    ) -> None:
        self.summary, self._inference, self._common = summary, inference, common
        self._chunks = chunks
        self._second: dict[str, dict[tuple[str, str], Performance]] = {}

    def _moment(self, variable: str, estimator: str, term: str, other: str = "") -> Moment | None:
        return self.summary.moment((variable, estimator, other, term), self._common)

    def coefficients(self, estimator: str) -> list[str]:
        terms = self.summary.terms[estimator]
        return terms[: terms.index("all")]

    @np.errstate(all="ignore")
    def get(
        self, estimator: str, measure: str, term: str = "", baseline: str = ""
    ) -> Performance | None:
        """None where the measure is not defined, as coverage is not without standard errors."""
        measure = ALIASES.get(measure, measure)
        if measure in OVERALL:
            count = self.summary.replications
            failed = sum(self.summary.failures(estimator).values())
            scale = count if measure == "failure_rate" else 1
            return Performance(
                failed / scale, np.sqrt(failed * (1 - failed / count)) / scale, count
            )
        if measure in PAIRED:
            return self._paired(estimator, measure, term, baseline)
        if measure not in _FORMULAS:
            if measure not in self._second:
                medians = measure == "median_squared_error"
                self._second[measure] = self._medians() if medians else self._centred_coverage()
            return self._second[measure].get((estimator, term))
        if measure in ("bias", "relative_bias") and term in GROUPS:
            # Biases of opposite signs would cancel in a mean, so a group reports its largest.
            terms = [t for t in self.coefficients(estimator) if term == "all" or t != "intercept"]
            found = filter(None, (self.get(estimator, measure, t) for t in terms))
            return max(found, key=lambda each: abs(each.value), default=None)
        formula, *variables = _FORMULAS[measure]
        moments = [self._moment(variable, estimator, term) for variable in variables]
        if measure == "empirical_se" and moments[0] is None:  # no truth to take off
            moments = [self._moment("estimate", estimator, term)]
        if moments[0] is None or None in moments:
            return None
        return Performance(*formula(*moments), int(moments[0].size))

    def _paired(self, estimator: str, measure: str, term: str, baseline: str) -> Performance | None:
        formula, variable = PAIRED[measure]
        first, second = sorted([estimator, baseline])
        sides = ["first", "second"] if first == estimator else ["second", "first"]
        own, base, gap = (
            self._moment(f"{variable}_{side}", first, term, second)
            for side in (*sides, "difference")
        )
        if own is None or base is None or gap is None:
            return None
        gap = gap if first == estimator else gap._replace(mean=-gap.mean)
        return Performance(*formula(own, base, gap), int(gap.size))

    def _valid(self) -> Iterable[tuple[str, Replicates, np.ndarray]]:
        """Each estimator's chunks, with their errors: NaN in replications that do not count."""
        for chunk in self._chunks() if self._chunks else ():
            lost = np.any([each.status for each in chunk.values()], axis=0) & self._common
            for name, each in chunk.items():
                error = (each.estimate - each.truth)[: len(each.se)]
                yield name, each, np.where(lost, np.nan, error)

    def _centred_coverage(self) -> dict[tuple[str, str], Performance]:
        totals: dict[str, np.ndarray] = {}
        for name, each, error in self._valid():
            biases = (self._moment("error", name, term) for term in self.coefficients(name))
            centred = error - np.array([[bias.mean if bias else np.nan] for bias in biases])
            slack = self._inference.critical(each.df) * each.se - abs(centred)
            covered = np.where(np.isnan(slack), np.nan, slack >= 0)
            covered = np.vstack([covered, grouped(np, covered, each.terms[0] == "intercept", True)])
            sums = [np.nansum(part, axis=1) for part in (~np.isnan(covered), covered, covered**2)]
            totals[name] = totals.get(name, 0) + np.transpose(sums)
        return {
            (name, term): Performance(*_share(Moment(n, hits / n, squares - hits**2 / n)), int(n))
            for name, rows in totals.items()
            for term, (n, hits, squares) in zip(
                [*self.coefficients(name), *GROUPS], rows, strict=True
            )
            if n
        }

    def _medians(self) -> dict[tuple[str, str], Performance]:
        """The buckets locate each order statistic, and the estimates, if at hand, then give it."""
        searches = {
            (name, term): _Median(codes, counts[int(self._common)])
            for (variable, name, _, term), (codes, counts) in self.summary.tallies.items()
            if variable == "bucket" and counts[int(self._common)].sum()
        }
        for name, each, error in self._valid():
            squares = grouped(np, error**2, each.terms[0] == "intercept")
            for term, values in zip(GROUPS, squares, strict=True):
                if (name, term) in searches:
                    searches[name, term].see(values)
        return {key: search.result() for key, search in searches.items()}


class _Median:
    """The error is from the order statistics that bound a 95% interval (McKean and Schrader)."""

    def __init__(self, codes: np.ndarray, counts: np.ndarray) -> None:
        self._count = count = int(counts.sum())
        self._reach = min(np.ceil(0.98 * np.sqrt(count)), (count - 1) // 2)
        middle = np.array([(count - 1) // 2, count // 2])
        self._ranks = np.array([middle[0] - self._reach, *middle, middle[1] + self._reach], int)
        at = np.searchsorted(counts.cumsum(), self._ranks, "right")
        self._low, self._high = (((codes[at] + i) << BUCKET_SHIFT).view(float) for i in (0, 1))
        self._place = (self._ranks - counts.cumsum()[at] + counts[at] + 0.5) / counts[at]
        self._below, self._seen = 0, list[np.ndarray]()

    def see(self, values: np.ndarray) -> None:
        # The margin allows for a device that rounded a sum differently.
        low, high = self._low[0] * (1 - 1e-9), self._high[-1] * (1 + 1e-9)
        self._below += int(np.count_nonzero(values < low))
        self._seen.append(values[(values >= low) & ~(values > high)])

    def result(self) -> Performance:
        if self._seen:
            values = np.sort(np.hstack(self._seen))[self._ranks - self._below]
        else:
            values = np.where(self._low > 0, self._low + self._place * (self._high - self._low), 0)
        # A rank's standard deviation is √R/2.
        span = np.float64(self._ranks[3] - self._ranks[0])
        mcse = (values[3] - values[0]) / span * np.sqrt(self._count) / 2
        return Performance(values[1:3].mean(), mcse, self._count)
