"""Fit a regression to millions of data sets at once, on a CPU or GPU, with JAX."""

from manyfit.api.fitting import fit
from manyfit.api.result import FitWarning, Result
from manyfit.core.data import Data, Fit
from manyfit.core.estimator import Estimator
from manyfit.core.status import Status
from manyfit.estimators.biwls import BIWLS
from manyfit.estimators.bwls import BWLS
from manyfit.estimators.iwls import IWLS
from manyfit.estimators.ols import OLS
from manyfit.estimators.wls import WLS
from manyfit.models.families import Family
from manyfit.models.links import Link

__version__ = "0.1.0"

GLM = IWLS

__all__ = [
    "BIWLS",
    "BWLS",
    "GLM",
    "IWLS",
    "OLS",
    "WLS",
    "Data",
    "Estimator",
    "Family",
    "Fit",
    "FitWarning",
    "Link",
    "Result",
    "Status",
    "fit",
]


_LAZY = {
    "Study": "api.study",
    "StudyResults": "api.study",
    "load_study": "api.study",
    "compare": "api.comparison",
    "bootstrap": "api.resampling",
    "permutation_test": "api.resampling",
    "Shrinkage": "estimators.shrinkage",
    "sample_size": "api.power",
    "support_recovery": "inference.support",
    "plot_support": "report.support_plot",
    "MLE": "estimators.mle",
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    from manyfit.estimators.catalogue import METHODS, method_class

    if name in _LAZY:
        return getattr(import_module(f"manyfit.{_LAZY[name]}"), name)
    for method, place in METHODS.items():
        if place.endswith(f":{name}"):
            return method_class(method)
    if name in ("datasets", "scenarios"):
        return import_module(f"manyfit.{name}")
    raise AttributeError(f"module 'manyfit' has no attribute {name!r}")
