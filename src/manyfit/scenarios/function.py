"""A plain function as a scenario."""

from collections.abc import Mapping

from jax import Array

from manyfit.core.data import Data
from manyfit.estimators.function import Call
from manyfit.scenarios.base import Draw, Scenario

SCENARIO_INPUTS = ("key", "fixed_key")


class FunctionScenario(Scenario, abstract=True):
    call: Call

    def draw(self, key: Array, fixed_key: Array) -> Draw:
        match self.call(key=key, fixed_key=fixed_key):
            case Draw() as draw:
                return draw
            case (Data() | Mapping() as data, truth):
                return Draw(data, truth)
            case (Data() | Mapping() as data, truth, Data() | Mapping() as test):
                return Draw(data, truth, test=Draw(test, truth))
            case (x, y, truth):
                return Draw(Data(x, y), truth)
        raise ValueError(
            "The function must return (x, y, truth), (Data, truth), a Draw, or two dicts: "
            "(columns, truths). To return a data frame, take rng in place of key."
        )
