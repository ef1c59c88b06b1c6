"""Covariances, intervals, tests and diagnostics, as pure functions of one ``Fitted``."""

from manyfit.core.checks import Unavailable
from manyfit.estimators.fitted import Fitted
from manyfit.inference.assumptions import breusch_pagan, durbin_watson, levene, vif
from manyfit.inference.covariance import covariance, degrees_of_freedom, standard_errors
from manyfit.inference.distances import chi_square_distance, ks_distance
from manyfit.inference.likelihood import aic, bic, gamma_shape, loglik, null_deviance, r2
from manyfit.inference.nested import lr_test, score_test
from manyfit.inference.prediction import Prediction, predict, predict_interval
from manyfit.inference.profile import profile_interval, profile_tests
from manyfit.inference.residuals import bayes_weights, cooks_distance, leverage, residuals
from manyfit.inference.wald import Test, coefficient_tests, conf_int, f_test, wald_test

__all__ = [
    "Fitted",
    "Prediction",
    "Test",
    "Unavailable",
    "aic",
    "bayes_weights",
    "bic",
    "breusch_pagan",
    "chi_square_distance",
    "coefficient_tests",
    "conf_int",
    "cooks_distance",
    "covariance",
    "degrees_of_freedom",
    "durbin_watson",
    "f_test",
    "gamma_shape",
    "ks_distance",
    "levene",
    "leverage",
    "loglik",
    "lr_test",
    "null_deviance",
    "predict",
    "predict_interval",
    "profile_interval",
    "profile_tests",
    "r2",
    "residuals",
    "score_test",
    "standard_errors",
    "vif",
    "wald_test",
]
