"""A user's own JAX functions as scenarios, estimators and statistics."""

import inspect
from collections.abc import Callable, Collection, Mapping
from numbers import Real
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.core.checks import check_choice, nearest
from manyfit.core.data import Data, Fit
from manyfit.core.status import Status, first, when
from manyfit.core.value import Value, static
from manyfit.estimators.contract import Estimator
from manyfit.scenarios.base import Draw, Scenario
from manyfit.solve.workspace import Workspace
from manyfit.study.define.settings import hashable, numeric

SCENARIO_INPUTS = ("key", "fixed_key")
ESTIMATOR_INPUTS = ("data", "x", "y", "key")
STATISTIC_INPUTS = ("fit", "data", "x", "y", "truth", "estimator", "fitted", "key")


def parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    if not callable(function):
        raise ValueError(f"function must be a function, not {function!r}.")
    found = inspect.signature(function).parameters
    return {name: p for name, p in found.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


class Call(Value):
    """A function whose parameters are filled by name."""

    function: Callable[..., Any] = static()
    inputs: tuple[str, ...] = static()  # what it takes from the replication
    fixed: tuple[tuple[str, Any], ...] = static()
    traced: dict[str, Any]

    @staticmethod
    def of(
        table: Mapping[str, Any],
        values: Mapping[str, Any],
        inputs: Collection[str],
        traced: Collection[str],
    ) -> "Call":
        """``table`` has the function and its settings. Of single numbers, only ``traced`` are."""
        settings = dict(table)
        function = settings.pop("function")
        wanted = parameters(function)
        for name in settings:
            check_choice("setting", name, wanted)
        settings |= {name: values[name] for name in wanted if name in values and name not in inputs}
        for name, parameter in wanted.items():
            if name not in (*settings, *inputs) and parameter.default is parameter.empty:
                raise ValueError(
                    f"Nothing supplies the function's parameter {name!r}."
                    f"{nearest(name, [*inputs, *values])} It can take {', '.join(inputs)}, "
                    "and any factor of the grid."
                )
        fixed, free = {}, {}
        for name, value in settings.items():
            value = numeric(value)
            if isinstance(value, np.ndarray) and value.dtype.kind not in "biuf":
                fixed[name] = hashable(value)
            elif isinstance(value, str | bool) or (
                callable(value) and not isinstance(value, Value)
            ):
                fixed[name] = value
            elif isinstance(value, Real) and name not in traced:
                fixed[name] = hashable(value)
            else:
                free[name] = value
        taken = tuple(name for name in wanted if name in inputs and name not in settings)
        return Call(function, taken, tuple(fixed.items()), free)

    def __call__(self, **inputs: Any) -> Any:
        taken = {name: inputs[name] for name in self.inputs}
        return self.function(**taken, **dict(self.fixed), **self.traced)


class FunctionScenario(Scenario):
    call: Call

    def draw(self, key: Array, fixed_key: Array) -> Draw:
        match self.call(key=key, fixed_key=fixed_key):
            case Draw() as draw:
                return draw
            case (Data() as data, truth):
                return Draw(data, truth)
            case (x, y, truth):
                return Draw(Data(x, y), truth)
        raise ValueError("The function must return (x, y, truth), (Data, truth) or a Draw.")


class FunctionEstimator(Estimator, abstract=True):
    call: Call
    key: Any = None

    needs_full_rank = False
    spare_rows = 0

    def with_key(self, key: Array) -> Self:
        return self.replace(key=key)

    def check(self, n: int, p: int) -> None:
        """Any shape will do: the function may well be meant for p > n."""

    def solve(self, work: Workspace) -> Fit:
        data = work.data
        fit = self.call(data=data, x=data.x, y=data.y, key=self.key)
        if isinstance(fit, tuple) and len(fit) == 2:
            fit = Fit(*fit)
        elif not isinstance(fit, Fit | Array | np.ndarray):
            raise ValueError("The function must return coef, (coef, se) or a Fit.")
        fit = fit if isinstance(fit, Fit) else Fit(fit)
        coef = jnp.asarray(fit.coef, data.y.dtype)
        # A careful pass would only run the same function again.
        broken = when(~jnp.isfinite(coef).all(), Status.NOT_CONVERGED)
        return fit.replace(coef=coef, status=first(fit.status, broken))
