"""All that a new estimator, family or measure needs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from manyfit.core.checks import Unavailable, check_choice, check_count, check_number
from manyfit.core.data import Data, Fit
from manyfit.core.status import Status, first, when
from manyfit.core.value import Value, static
from manyfit.estimators.contract import Depends, Estimator, Kind, Objective, Reduces
from manyfit.estimators.equations import Equations, Influence
from manyfit.estimators.fitted import Fitted
from manyfit.estimators.function import FunctionEstimator
from manyfit.estimators.glm.iwls import FamilyEstimator
from manyfit.estimators.glm.maximum import Maximum, maximum_likelihood
from manyfit.estimators.minimiser import LossMinimiser
from manyfit.families.base import Family, Terms
from manyfit.families.counts import CountFamily
from manyfit.families.likelihood import Likelihood, pearson_squares
from manyfit.families.links import Link
from manyfit.families.model import Model
from manyfit.numerics import tolerances
from manyfit.numerics.elementary import Curve
from manyfit.numerics.roots import find_root
from manyfit.numerics.samplers import subkey
from manyfit.numerics.sums import anywhere, dot, total
from manyfit.scenarios import samplers
from manyfit.solve.design import Design, Factor
from manyfit.solve.loop import Solution
from manyfit.solve.newton import Newton
from manyfit.solve.problem import Direction, Further, Local, Point, Problem, Step, Trial
from manyfit.solve.workspace import Rows, Workspace
from manyfit.study.measures.custom import Measure, Replications

if TYPE_CHECKING:
    from manyfit.conformance import check_estimator, check_family

__all__ = [
    "CountFamily",
    "Curve",
    "Data",
    "Depends",
    "Design",
    "Direction",
    "Equations",
    "Estimator",
    "Factor",
    "Family",
    "FamilyEstimator",
    "Fit",
    "Fitted",
    "FunctionEstimator",
    "Further",
    "Influence",
    "Kind",
    "Likelihood",
    "Link",
    "Local",
    "LossMinimiser",
    "Maximum",
    "Measure",
    "Model",
    "Newton",
    "Objective",
    "Point",
    "Problem",
    "Reduces",
    "Replications",
    "Rows",
    "Solution",
    "Status",
    "Step",
    "Terms",
    "Trial",
    "Unavailable",
    "Value",
    "Workspace",
    "anywhere",
    "check_choice",
    "check_count",
    "check_estimator",
    "check_family",
    "check_number",
    "dot",
    "find_root",
    "first",
    "maximum_likelihood",
    "pearson_squares",
    "samplers",
    "static",
    "subkey",
    "tolerances",
    "total",
    "when",
]


def __getattr__(name: str) -> Any:
    """The conformance suite needs the batch engine and SciPy, so it loads on first use."""
    if name in ("check_estimator", "check_family"):
        return getattr(import_module("manyfit.conformance"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
