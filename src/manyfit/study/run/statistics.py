"""Numbers worked out from each fit. Ours and the user's are alike: functions, called by name."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from manyfit.batch.code.identity import is_users
from manyfit.core.checks import check_choice, choose, nearest
from manyfit.core.data import Data
from manyfit.core.value import Value
from manyfit.estimators.fitted import Fitted
from manyfit.estimators.function import Call
from manyfit.estimators.settings import check_settings, defaults_of, hashable

STATISTIC_INPUTS = ("fit", "data", "x", "y", "truth", "estimator", "fitted", "key")
_REFITTING_TESTS = ("ks", "chi_square", "permutation")


class Statistic(Value):
    call: Call
    refits: bool = False  # resamples, which takes more memory

    @property
    def is_users(self) -> bool:
        return is_users(self.call.function)

    def __call__(self, name: str, fitted: Fitted, data: Any, truth: Array) -> dict[str, Array]:
        """``data`` is a ``Data``, or the named columns that a function has read for itself."""
        of_fit = {"fit": fitted.fit, "estimator": fitted.estimator, "key": fitted.key}
        of_data = {"data": data, "truth": truth}
        if isinstance(data, Data):
            of_data |= {"x": data.x, "y": data.y}
        elif {"x", "y"} & set(self.call.inputs):
            raise ValueError("With no formula there is no x or y. Read the columns from data.")
        return _named(name, self.call(fitted=fitted, **of_fit, **of_data))


def built_in_statistic(table: Mapping[str, Any], level: float) -> Statistic:
    """From a table that names a test, an interval or a bootstrap."""
    from manyfit.inference import profile_interval
    from manyfit.inference.resampling.analyses import TESTS, bootstrap_interval

    settings = {name: hashable(value) for name, value in {"level": level, **table}.items()}
    if "bootstrap" in settings:
        settings["method"] = settings.pop("bootstrap")
        check_settings("The bootstrap", [*settings, "fitted"], defaults_of(bootstrap_interval))
        call = Call(_coverage, ("fitted", "truth"), tuple(settings.items()), {})
        return Statistic(call, refits=True)
    if "interval" in settings:
        check_choice("interval", settings.pop("interval"), ["profile"])
        check_settings("The interval", [*settings, "fitted"], defaults_of(profile_interval))
        return Statistic(Call(_profile_coverage, ("fitted", "truth"), tuple(settings.items()), {}))
    if "test" not in settings:
        hint = max(
            nearest(key, ["function", "test", "interval", "bootstrap"]) for key in ["", *table]
        )
        raise ValueError(f"Give a function, a test, an interval or a bootstrap.{hint}")
    test = choose("test", settings["test"], TESTS)
    check_settings("The test", {"fitted", *settings} - {"test", "level"}, defaults_of(test))
    call = Call(_rejection, ("fitted",), tuple(settings.items()), {})
    return Statistic(call, refits=settings["test"] in _REFITTING_TESTS)


def _rejection(fitted: Fitted, test: str, level: float, **settings: Any) -> dict[str, Array]:
    """Whether a test rejects, and its p-value."""
    from manyfit.inference.resampling.analyses import TESTS

    p_value = TESTS[test](fitted, **settings).p_value
    # A resampling test's p-value can equal 1 - level, which rounding must not decide.
    rejected = jnp.where(jnp.isnan(p_value), jnp.nan, p_value <= round(1 - level, 12))
    return {"": rejected, "p_value": p_value}


def _coverage(fitted: Fitted, truth: Array, **settings: Any) -> dict[str, Array]:
    """Whether each bootstrap interval covers the truth, its width, and the failed resamples."""
    from manyfit.inference.resampling.analyses import bootstrap_interval

    found = bootstrap_interval(fitted, **settings)
    return _covering(found.lower, found.upper, truth) | {"failed": found.failed}


def _profile_coverage(fitted: Fitted, truth: Array, level: float) -> dict[str, Array]:
    from manyfit.inference import profile_interval

    lower, upper = profile_interval(fitted, level).T
    return _covering(lower, upper, truth)


def _covering(lower: Array, upper: Array, truth: Array) -> dict[str, Array]:
    width, inside = upper - lower, (lower <= truth) & (truth <= upper)
    return {"covered": jnp.where(jnp.isnan(width), jnp.nan, inside), "width": width}


def _named(name: str, result: Any) -> dict[str, Array]:
    """Whatever a statistic returned, as single numbers: ``name``, ``name.part``, ``name[0]``."""
    match result:
        case None:
            return {}
        case tuple(_fields=fields):  # type: ignore[misc]  # a named tuple
            return _named(name, dict(zip(fields, result, strict=True)))
        case Mapping():
            parts = (_named(f"{name}.{key}" if key else name, item) for key, item in result.items())
            return {term: value for part in parts for term, value in part.items()}
    values = jnp.asarray(result, float)
    if values.ndim == 0:
        return {name: values}
    return {f"{name}[{j}]": value for j, value in enumerate(values.ravel())}
