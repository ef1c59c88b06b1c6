"""Samplers and designs: from a key to a data set and its truth."""

from manyfit.numerics.samplers import subkey
from manyfit.scenarios import samplers
from manyfit.scenarios.base import Draw, Scenario
from manyfit.scenarios.classical_error import ClassicalError
from manyfit.scenarios.designs import Binary, Collinear, Matrix, Normal, Uniform
from manyfit.scenarios.noise import (
    CauchyErrors,
    Contamination,
    GammaErrors,
    LogLinearDispersion,
    MixedDispersion,
    MixedErrors,
    NormalErrors,
    StudentErrors,
)
from manyfit.scenarios.regression import Regression
from manyfit.scenarios.sparse import SparseGamma

__all__ = [
    "Binary",
    "CauchyErrors",
    "ClassicalError",
    "Collinear",
    "Contamination",
    "Draw",
    "GammaErrors",
    "LogLinearDispersion",
    "Matrix",
    "MixedDispersion",
    "MixedErrors",
    "Normal",
    "NormalErrors",
    "Regression",
    "Scenario",
    "SparseGamma",
    "StudentErrors",
    "Uniform",
    "samplers",
    "subkey",
]
