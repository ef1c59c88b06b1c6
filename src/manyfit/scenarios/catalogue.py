"""Scenarios by the names that study files use."""

from importlib import import_module

from manyfit.core.checks import choose
from manyfit.scenarios.base import Scenario

KINDS = {
    "regression": "regression:Regression",
    "sparse_gamma": "sparse:SparseGamma",
    "classical_error": "classical_error:ClassicalError",
}


def scenario_class(kind: str) -> type[Scenario]:
    module, name = choose("kind", kind, KINDS).split(":")
    return getattr(import_module(f"manyfit.scenarios.{module}"), name)
