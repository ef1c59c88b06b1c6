"""Samplers and designs: from a key to a data set and its truth."""

from manyfit.numerics.samplers import subkey
from manyfit.scenarios import samplers
from manyfit.scenarios.base import Draw, Scenario
from manyfit.scenarios.classical_error import ClassicalError
from manyfit.scenarios.clustered import Clustered
from manyfit.scenarios.designs import Binary, Collinear, Matrix, Normal, Uniform
from manyfit.scenarios.missing import Missing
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
from manyfit.scenarios.treatment import Treatment

__all__ = [
    "Binary",
    "CauchyErrors",
    "ClassicalError",
    "Clustered",
    "Collinear",
    "Contamination",
    "Draw",
    "GammaErrors",
    "LogLinearDispersion",
    "Matrix",
    "Missing",
    "MixedDispersion",
    "MixedErrors",
    "Normal",
    "NormalErrors",
    "Regression",
    "Scenario",
    "SparseGamma",
    "StudentErrors",
    "Treatment",
    "Uniform",
    "samplers",
    "subkey",
]
