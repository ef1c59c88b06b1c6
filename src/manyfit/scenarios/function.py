"""A plain function as a scenario."""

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
            case (Data() as data, truth):
                return Draw(data, truth)
            case (x, y, truth):
                return Draw(Data(x, y), truth)
        raise ValueError("The function must return (x, y, truth), (Data, truth) or a Draw.")
