"""Estimators by the names that study files and the command line use."""

import dataclasses
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from manyfit.core.checks import check_choice, choose
from manyfit.core.estimator import Estimator

METHODS = {
    "ols": "ols:OLS",
    "wls": "wls:WLS",
    "iwls": "iwls:IWLS",
    "glm": "iwls:IWLS",
    "bwls": "bwls:BWLS",
    "biwls": "biwls:BIWLS",
    "ridge": "ridge:Ridge",
    "residual_wls": "residual_weighted:ResidualWLS",
    "weighted_ridge": "residual_weighted:WeightedRidge",
    "robust": "robust:Robust",
    "lad": "lad:LAD",
    "robust_ridge": "robust_ridge:RobustRidge",
    "ridge_m": "robust_ridge:RidgeM",
    "glm_ridge": "shrinkage:GLMRidge",
    "liu": "shrinkage:Liu",
    "kibria_lukman": "shrinkage:KibriaLukman",
    "penalised_glm": "penalised:PenalisedGLM",
    "log_normal": "lognormal:LogNormal",
    "box_cox": "boxcox:BoxCox",
    "best_subset": "subset:BestSubset",
    "naive": "calibration:Naive",
    "calibration": "calibration:Calibration",
    "quasi_likelihood": "quasi_likelihood:QuasiLikelihood",
    "corrected_score": "corrected_score:CorrectedScore",
    "simex": "simex:SIMEX",
}


def method_class(method: str) -> type[Estimator]:
    """Letter case, hyphens and underscores do not matter: ``BoxCox`` is ``box_cox``."""
    plain = {name.replace("_", ""): name for name in METHODS}
    name = plain.get(str(method).lower().replace("-", "").replace("_", ""), method)
    module, name = choose("method", name, METHODS).split(":")
    return getattr(import_module(f"manyfit.estimators.{module}"), name)


def settings_of(method: str) -> dict[str, bool]:
    """The settings a method takes, and whether each is required."""
    fields = dataclasses.fields(method_class(method))  # type: ignore[arg-type]
    return {f.name: f.default is f.default_factory is dataclasses.MISSING for f in fields}


def build(method: str, settings: Mapping[str, Any]) -> Estimator:
    known = settings_of(method)
    for name in settings:
        if not known:
            raise ValueError(f"The method {method!r} takes no settings, but {name!r} was given.")
        check_choice(f"setting of {method}", name, known)
    if missing := [name for name, required in known.items() if required and name not in settings]:
        raise ValueError(f"The method {method!r} needs {' and '.join(missing)}.")
    return method_class(method)(**settings)
