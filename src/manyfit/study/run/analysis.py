"""What one estimator records in one replication."""

import zlib
from dataclasses import field
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.core.data import Fit
from manyfit.core.status import Status, first
from manyfit.core.value import Value
from manyfit.estimators.contract import Estimator
from manyfit.estimators.fitted import Fitted
from manyfit.numerics.elementary import divide
from manyfit.numerics.samplers import subkey
from manyfit.numerics.sums import total
from manyfit.scenarios.base import Draw, Scenario
from manyfit.solve.workspace import Workspace
from manyfit.study.run.statistics import Statistic

QUANTITIES = ("dispersion", "iterations", "residual_mean_square")  # which every fit records


class Outcome(NamedTuple):
    fit: Fit
    df: Array  # of the t distribution behind its intervals: one number, or one for each coefficient
    quantities: dict[str, Array]
    status: Array  # provisional if a statistic wants a careful pass


class Analysis(Value):
    """An estimator, with the kind of standard error and the statistics that the study asks for."""

    estimator: Estimator
    groups: Any = None  # the estimator's own labels, if they are not the scenario's
    se: str | None = None
    statistics: dict[str, Statistic] = field(default_factory=dict)

    def workload(self, n: int, p: int) -> int:
        if not any(statistic.refits for statistic in self.statistics.values()):
            return self.estimator.workload(n, p)
        from manyfit.inference.resampling.analyses import working_numbers

        return self.estimator.workload(n, p) + working_numbers(self.estimator, n, p)

    def run(self, scenario: Scenario, draw: Draw, work: Workspace, key: Array) -> Outcome:
        estimator = self.estimator.with_key(subkey(key, 0))
        if self.groups is not None:
            work = Workspace(work.data.replace(groups=self.groups.astype(jnp.int32)), work.solver)
        if self.se and work.data.clusters is not None:  # the study has chosen the errors by name
            clusters = work.data.clusters.replace(for_errors=False)
            work = Workspace(work.data.replace(clusters=clusters), work.solver)
        fit = estimator.run(work)
        if fit.coef.shape != draw.truth.shape or fit.se.shape != draw.truth.shape:
            raise ValueError(
                f"An estimator returns coef of shape {fit.coef.shape} and se of shape "
                f"{fit.se.shape}, but the truth has shape {draw.truth.shape}."
            )

        statuses, found = [fit.status], scenario.statistics(draw, fit)
        df = jnp.inf if estimator.fixed_dispersion else fit.df_resid
        df, se = df if fit.df is None else fit.df, fit.se
        if self.se:
            from manyfit.inference import degrees_of_freedom, standard_errors

            fitted = Fitted(estimator, work, fit)
            se, df = standard_errors(fitted, self.se), degrees_of_freedom(fitted, self.se)
            if fit.df is None:  # clustered errors stay beside their degrees of freedom
                fit = fit.replace(se=se)
            statuses.append(fitted.status)
        for name, statistic in self.statistics.items():
            fitted = Fitted(estimator, work, fit, subkey(key, 1 + zlib.crc32(name.encode())))
            found = found | statistic(name, fitted, draw)
            statuses.append(fitted.status)

        quantities = {name: value for name, value in fit.extra.items() if value.ndim == 0}
        quantities |= {"iterations": fit.iterations, "dispersion": fit.dispersion}
        if "residual_mean_square" not in quantities:
            quantities["residual_mean_square"] = _residual_mean_square(estimator, work, fit)
        if clash := quantities.keys() & found:
            raise ValueError(f"A fit already reports {min(clash)!r}: rename the statistic.")
        return Outcome(
            fit.replace(se=se),
            jnp.asarray(df),
            {
                name: jnp.where(fit.status == Status.OK, value, jnp.nan)
                for name, value in sorted((quantities | found).items())
            },
            first(*statuses),
        )


def _residual_mean_square(estimator: Estimator, work: Workspace, fit: Fit) -> Array:
    """Pearson's statistic over its degrees of freedom, which is what a free dispersion is."""
    if not estimator.fixed_dispersion or estimator.model is None:
        return fit.dispersion
    rows, family = work.rows, estimator.model.with_estimates(fit.extra).family
    mean = estimator.mean(rows.plus_offset(work.design.predict(fit.coef)), fit)
    squares = divide((rows.y - mean) ** 2, family.variance(mean))
    return total(rows.mask(rows.weigh(squares))) / fit.df_resid
