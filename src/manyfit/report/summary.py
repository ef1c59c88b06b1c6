"""The summary of a fit, and its table of coefficients."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, zip_longest
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from manyfit.core.status import Status
from manyfit.core.text import printable
from manyfit.estimators.contract import Estimator, Kind
from manyfit.estimators.glm.iwls import FamilyEstimator
from manyfit.report.tables import Number, Table, figure

if TYPE_CHECKING:
    import pandas as pd

MEASURE_NAMES = {
    "nobs": "No. Observations",
    "df_resid": "Df Residuals",
    "df_model": "Df Model",
    "clusters": "No. Clusters",
    "dispersion": "Dispersion",
    "deviance": "Deviance",
    "null_deviance": "Null Deviance",
    "r2": "R-squared",
    "f": "F-statistic",
    "df_f": "Df Denominator",
    "f_p_value": "Prob (F-statistic)",
    "loglik": "Log-Likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "durbin_watson": "Durbin-Watson",
}
_LEAST_WIDTH = 78


def coefficient_columns(coef: Any, se: Any, df: Any, level: float) -> dict[str, np.ndarray]:
    """Tests and intervals for ``(..., p)`` coefficients. Infinite ``df`` means z in place of t.

    Degrees of freedom that are given for each coefficient make a column too.
    """
    from scipy import special

    coef, se, df = (np.asarray(array, float) for array in (coef, se, df))
    own = {"df": df} if df.ndim == coef.ndim else {}
    df = df if own else df[..., None]
    distinct, place = np.unique(df, return_inverse=True)  # quantiles are slow, and df repeat
    critical = -special.stdtrit(distinct, (1 - level) / 2)[place].reshape(df.shape)
    with np.errstate(divide="ignore", invalid="ignore"):
        t = coef / se
    tail = special.ndtr(-abs(t)) if np.isinf(df).all() else special.stdtr(df, -abs(t))
    return {
        "estimate": coef,
        "std_error": se,
        "statistic": t,
        "p_value": 2 * tail,
        "conf_low": coef - critical * se,
        "conf_high": coef + critical * se,
        **own,
    }


def tidy_frame(
    terms: Sequence[str], columns: dict[str, np.ndarray], status: Any = None
) -> "pd.DataFrame":
    """Columns of shape ``(p,)``, or ``(R, p)`` with the data sets numbered."""
    import pandas as pd

    first = next(iter(columns.values()))
    data_set, term = np.divmod(np.arange(first.size), len(terms))
    table: dict[str, Any] = {"data_set": data_set} if first.ndim == 2 else {}
    table["term"] = pd.Index(terms).array.take(term)
    table |= {name: np.ravel(values) for name, values in columns.items()}
    if status is not None:
        names = pd.Index([code.name for code in Status]).array
        table["status"] = names.take(np.ravel(np.asarray(status))[data_set])
    return pd.DataFrame(table)


class Described(NamedTuple):
    """A result, as plain values. ``measures`` is empty for a batch and for a failed fit."""

    estimator: Estimator
    terms: Sequence[str]
    columns: dict[str, np.ndarray]
    status: np.ndarray
    rows: int
    level: float
    cov: str
    measures: dict[str, float]
    response: str
    formula: str | None
    dropped: int
    cause: str | None
    method: str

    @property
    def statistics(self) -> dict[str, float]:
        """The measures in the order they are shown, with the overall test's p-value."""
        from scipy import special

        found = dict(self.measures)
        if "f" in found:
            f, df = found["f"], found["df_model"]
            known = self.estimator.fixed_dispersion and "df_f" not in found
            df_f = found.get("df_f", found["df_resid"])
            tail = special.chdtrc(df, df * f) if known else special.fdtrc(df, df_f, f)
            found["f_p_value"] = float(tail)
        return {name: found[name] for name in (*MEASURE_NAMES, *found) if name in found}

    @property
    def selected(self) -> np.ndarray:
        """Whether each term is in the model: a selection leaves the rest at exactly zero."""
        if self.estimator.kind is not Kind.SELECTED:
            return np.ones(len(self.terms), bool)
        return self.columns["estimate"] != 0

    @property
    def warnings(self) -> list[str]:
        """What a reader must know before trusting the numbers."""
        notes = [self.estimator.caveat] if self.estimator.caveat else []
        if self.method == "profile" and (self.status == Status.OK).any():
            notes.append("Tests are by likelihood ratio, and intervals are from the profile.")
        codes, counts = np.unique(self.status[self.status != Status.OK], return_counts=True)
        for code, count in zip(map(Status, codes), counts, strict=True):
            which = f"{count:,} data set(s)" if self.status.ndim else "The fit"
            notes.append(f"{which} failed with {code.name}: {self.cause or code.explanation}.")
        if self.measures.get("unique") == 0:
            notes.append(f"The estimate is not unique: {Status.NOT_UNIQUE.explanation}.")
        if not notes and np.isnan(self.columns["std_error"]).all():
            tied = self.measures.get("scale") == 0
            why = (
                "Most rows lie exactly on the fit." if tied else "manyfit.bootstrap can give them."
            )
            notes.append(f"There are no standard errors. {why}")
        return notes


@dataclass(frozen=True)
class FitSummary:
    """Prints as text, and shows as HTML in a notebook. ``statistics`` holds its measures of fit."""

    title: str
    facts: Sequence[tuple[str, str]]
    table: Table | None
    notes: Sequence[str]
    statistics: dict[str, float]

    def _facts(self) -> Table:
        half = -(-len(self.facts) // 2)
        cells = [(f"{name}:", Number(value)) for name, value in self.facts]
        pairs = zip_longest(cells[:half], cells[half:], fillvalue=(None, None))
        return Table([""] * 5, [(*left, " ", *right) for left, right in pairs])

    def __str__(self) -> str:
        facts = self._facts().render().splitlines()[2:]
        table = [] if self.table is None else self.table.render().splitlines()
        width = max(_LEAST_WIDTH, *map(len, facts + table))
        lines = [printable(self.title).center(width).rstrip(), "=" * width, *facts, "=" * width]
        if table:
            lines += [table[0], "-" * width, *table[2:], "=" * width]
        wrapped = (line for note in self.notes for line in textwrap.wrap(printable(note), width))
        return "\n".join([*lines, *wrapped])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        facts, table = self._facts(), self.table
        tables = [Table(facts.header, facts.rows, self.title, () if table else self.notes)]
        tables += [Table(table.header, table.rows, notes=self.notes)] if table else []
        return "".join(part.render("html") for part in tables)


def describe(estimator: Estimator) -> str:
    """Such as "BIWLS (gamma, log)"."""
    name = type(estimator).__name__
    if not isinstance(estimator, FamilyEstimator):
        return name
    model = estimator.model
    return f"{name} ({model.family.name}, {model.link.name})"


def measure_text(name: str, value: float) -> str:
    if np.isnan(value):
        return "nan"
    if value.is_integer() and abs(value) < 1e12:
        return f"{value:,.0f}"
    return figure(value, 3 if name == "f_p_value" else 4 if name in ("r2", "durbin_watson") else 5)


def summarise(fit: Described) -> FitSummary:
    estimator, statistics = fit.estimator, fit.statistics
    facts = [("Dep. Variable", fit.response), ("Method", type(estimator).__name__)]
    if isinstance(estimator, FamilyEstimator):
        model = estimator.model
        quasi = "quasi-" * (model.family.fixed_dispersion and not estimator.fixed_dispersion)
        facts += [("Family", quasi + model.family.name), ("Link", model.link.name)]
        given = vars(model.family).items()
        facts += [(k, f"{v:g}") for k, v in given if isinstance(v, Real) and type(v) is not bool]
    facts.append(("Covariance Type", fit.cov if fit.cov == "model" else fit.cov.upper()))
    ok = fit.status == Status.OK
    if fit.status.ndim:
        facts += [("Data Sets", f"{ok.size:,}"), ("Failed", f"{np.sum(~ok):,}")]
    else:
        facts.append(("Status", Status(int(fit.status)).name))
    if fit.formula is not None:
        facts.append(("Rows Dropped", f"{fit.dropped:,}"))
    if not statistics:
        facts.append(("Rows", f"{fit.rows:,}"))
    facts += [(MEASURE_NAMES.get(k, k), measure_text(k, v)) for k, v in statistics.items()]

    notes = [f"Formula: {fit.formula}"] if fit.formula else []
    table = None
    if ok.any() and fit.status.ndim:
        table = _across_data_sets(fit, ok)
        notes.append("Over the data sets that have a fit.")
    elif ok.any():
        table = _coefficients(fit)
        if unselected := len(fit.terms) - len(table.rows):
            notes.append(f"{unselected:,} term(s) were not selected, and are not shown.")
    title = f"{type(estimator).__name__} Regression Results"
    return FitSummary(title, facts, table, notes + fit.warnings, statistics)


def _table(names: Sequence[str], terms: Sequence[str], columns: Sequence[Any]) -> Table:
    """Each column is at least as wide as statsmodels makes it."""
    header = ["", *(name.rjust(9) for name in names)]
    return Table(header, list(zip(terms, *columns, strict=True)))


def _decimals(values: np.ndarray) -> list[Number]:
    return [Number(figure(v) if not abs(v) < 1e5 else f"{v:.3f}") for v in values]


def _coefficients(fit: Described) -> Table:
    shown, tail = fit.selected, (1 - fit.level) / 2
    estimate, se, statistic, p_value, low, high, *df = (
        part[shown] for part in fit.columns.values()
    )
    letter = "z" if fit.estimator.fixed_dispersion and not df else "t"
    return _table(
        [
            "coef",
            "std err",
            letter,
            f"P>|{letter}|",
            f"[{tail:g}",
            f"{1 - tail:g}]",
            *["df"] * len(df),
        ],
        list(compress(fit.terms, shown)),
        [
            [Number(figure(v, 5)) for v in estimate],
            se,
            _decimals(statistic),
            _decimals(p_value),
            low,
            high,
            *([Number(f"{v:.1f}") for v in part] for part in df),
        ],
    )


def _across_data_sets(fit: Described, ok: np.ndarray) -> Table:
    estimate, se, p_value = (fit.columns[name][ok] for name in ("estimate", "std_error", "p_value"))
    spread = estimate.std(axis=0, ddof=1) if len(estimate) > 1 else np.full(len(fit.terms), np.nan)
    tail = (1 - fit.level) / 2
    rejected = np.where(np.isnan(p_value).all(axis=0), np.nan, (p_value < 2 * tail).mean(axis=0))
    return _table(
        ["mean", "sd", "mean se", f"{tail:.3g}", "median", f"{1 - tail:.4g}", f"P<{2 * tail:.3g}"],
        fit.terms,
        [
            estimate.mean(axis=0),
            spread,
            se.mean(axis=0),
            *np.quantile(estimate, [tail, 0.5, 1 - tail], axis=0),
            _decimals(rejected),
        ],
    )
