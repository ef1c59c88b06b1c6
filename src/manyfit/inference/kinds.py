"""What sort of estimate an estimator makes, which decides what can be said about it."""

from enum import Enum

from manyfit.core.estimator import Estimator


class Unavailable(ValueError):
    """The quantity is not defined, or would not be valid, for this estimator."""


class Kind(Enum):
    """Each value completes a refusal: "..., because <estimator> ..."."""

    MAXIMUM = "maximises a likelihood"
    ONE_STEP = "takes one step from a pilot fit, whose error it inherits"
    BAYES = "reweights each row by its own deviance"
    ROBUST = "weights rows by their own residuals"
    TRANSFORMED = "fits a transformed response"
    SHRUNKEN = "shrinks its coefficients"
    SELECTED = "chooses its columns from the data"
    MISMEASURED = "is given X with measurement error"
    CUSTOM = "knows only a log-likelihood, and no mean or variance"
    OTHER = "does not say how its estimate depends on the data"


# By the class that defines ``solve``, so that a subclass that solves differently is OTHER. Names
# and not classes, because most estimators are imported only when they are used.
_SOLVERS = {
    Kind.MAXIMUM: ("OLS", "IWLS", "Naive"),
    Kind.ONE_STEP: ("WLS", "BWLS"),
    Kind.BAYES: ("BIWLS",),
    Kind.ROBUST: ("Robust", "LAD", "ResidualWLS"),
    Kind.TRANSFORMED: ("LogNormal", "BoxCox"),
    Kind.SHRUNKEN: ("Ridge", "WeightedRidge", "RobustRidge", "RidgeM", "Shrinkage", "PenalisedGLM"),
    Kind.SELECTED: ("BestSubset",),
    Kind.MISMEASURED: ("NoisyEstimator",),
    Kind.CUSTOM: ("MLE",),
}


def kind_of(estimator: Estimator) -> Kind:
    solve = type(estimator).solve
    name = solve.__qualname__.partition(".")[0] if solve.__module__.startswith("manyfit.") else ""
    if name == "WLS":
        model = estimator.model  # type: ignore[attr-defined]
        if model.linear or model.link.name != "identity":  # the pilot is already the maximum
            return Kind.MAXIMUM
    return next((kind for kind, names in _SOLVERS.items() if name in names), Kind.OTHER)
