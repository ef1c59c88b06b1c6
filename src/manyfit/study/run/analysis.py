"""What one estimator records in one replication."""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit.core.data import Fit
from manyfit.core.status import Status, first
from manyfit.core.value import Value, static
from manyfit.estimators.contract import Estimator
from manyfit.numerics.elementary import divide
from manyfit.numerics.samplers import subkey
from manyfit.numerics.sums import total
from manyfit.scenarios.base import Draw, Scenario
from manyfit.solve.workspace import Workspace
from manyfit.study.define.functions import Call

QUANTITIES = ("dispersion", "iterations", "residual_mean_square")  # which every fit records


class Statistic(Value):
    """Numbers worked out from each fit. ``fitted`` is an ``inference.Fitted``."""

    def __call__(self, fitted: Any, draw: Draw, key: Array) -> Any:
        raise NotImplementedError

    @property
    def refits(self) -> bool:
        """Whether it fits resamples, which takes more memory."""
        return False


class FunctionStatistic(Statistic):
    call: Call

    def __call__(self, fitted: Any, draw: Draw, key: Array) -> Any:
        data = draw.data
        parts = {"fit": fitted.fit, "estimator": fitted.estimator, "fitted": fitted}
        return self.call(**parts, data=data, x=data.x, y=data.y, truth=draw.truth, key=key)


class Rejection(Statistic):
    """Whether a test rejects, and its p-value."""

    test: str
    level: float = static()
    settings: tuple[tuple[str, Any], ...] = static()

    @property
    def refits(self) -> bool:
        return self.test in ("ks", "chi_square", "permutation")

    def __call__(self, fitted: Any, draw: Draw, key: Array) -> Any:
        from manyfit.inference.resampling.analyses import TESTS

        p_value = TESTS[self.test](fitted, **dict(self.settings)).p_value
        # A resampling test's p-value can equal 1 - level, which rounding must not decide.
        rejected = jnp.where(jnp.isnan(p_value), jnp.nan, p_value <= round(1 - self.level, 12))
        return {"": rejected, "p_value": p_value}


class BootstrapCoverage(Statistic):
    """Whether each bootstrap interval covers the truth, its width, and the failed resamples."""

    settings: tuple[tuple[str, Any], ...] = static()

    @property
    def refits(self) -> bool:
        return True

    def __call__(self, fitted: Any, draw: Draw, key: Array) -> Any:
        from manyfit.inference.resampling.analyses import bootstrap_interval

        found = bootstrap_interval(fitted, **dict(self.settings))
        width = found.upper - found.lower
        inside = (found.lower <= draw.truth) & (draw.truth <= found.upper)
        covered = jnp.where(jnp.isnan(width), jnp.nan, inside)
        return {"covered": covered, "width": width, "failed": found.failed}


class Outcome(NamedTuple):
    fit: Fit
    df: Array  # of the t distribution behind its intervals
    quantities: dict[str, Array]
    status: Array  # provisional if a statistic wants a careful pass


class Analysis(Value):
    """An estimator, with the kind of standard error and the statistics that the study asks for."""

    estimator: Estimator
    groups: Any = None  # the estimator's own labels, if they are not the scenario's
    se: str | None = None
    statistics: Any = None

    def workload(self, n: int, p: int) -> int:
        if not any(statistic.refits for statistic in (self.statistics or {}).values()):
            return self.estimator.workload(n, p)
        from manyfit.inference.resampling.analyses import working_numbers

        return self.estimator.workload(n, p) + working_numbers(self.estimator, n, p)

    def run(self, scenario: Scenario, draw: Draw, work: Workspace, key: Array) -> Outcome:
        estimator = self.estimator.with_key(subkey(key, 0))
        if self.groups is not None:
            work = Workspace(work.data.replace(groups=self.groups.astype(jnp.int32)), work.solver)
        fit = estimator.run(work)
        if fit.coef.shape != draw.truth.shape or fit.se.shape != draw.truth.shape:
            raise ValueError(
                f"An estimator returns coef of shape {fit.coef.shape} and se of shape "
                f"{fit.se.shape}, but the truth has shape {draw.truth.shape}."
            )

        statuses, found = [fit.status], scenario.statistics(draw, fit)
        if self.se or self.statistics:
            from manyfit.inference import Fitted, standard_errors

            if self.se:
                fitted = Fitted(estimator, work, fit)
                fit = fit.replace(se=standard_errors(fitted, self.se))
                statuses.append(fitted.status)
            for name, statistic in (self.statistics or {}).items():
                own = subkey(key, 1 + zlib.crc32(name.encode()))
                fitted = Fitted(estimator, work, fit, own)
                found = found | _named(name, statistic(fitted, draw, own))
                statuses.append(fitted.status)

        quantities = {name: value for name, value in fit.extra.items() if value.ndim == 0}
        quantities |= {"iterations": fit.iterations, "dispersion": fit.dispersion}
        if "residual_mean_square" not in quantities:
            quantities["residual_mean_square"] = _residual_mean_square(estimator, work, fit)
        if clash := quantities.keys() & found:
            raise ValueError(f"A fit already reports {min(clash)!r}: rename the statistic.")
        return Outcome(
            fit,
            jnp.asarray(jnp.inf) if estimator.fixed_dispersion else fit.df_resid,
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


def _named(name: str, result: Any) -> dict[str, Array]:
    """Whatever a statistic returned, as single numbers: ``name``, ``name.part``, ``name[0]``."""
    result = result._asdict() if hasattr(result, "_asdict") else result
    if isinstance(result, Mapping):
        parts = (_named(f"{name}.{key}" if key else name, item) for key, item in result.items())
        return {term: value for part in parts for term, value in part.items()}
    if result is None:
        return {}
    values = jnp.asarray(result, float)
    if values.ndim == 0:
        return {name: values}
    return {f"{name}[{j}]": value for j, value in enumerate(values.ravel())}
