"""Runs the conformance suite over every estimator and family. Slow, so it is run by name:

pytest --dist load tests/conformance.py
"""

import jax.numpy as jnp
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import manyfit as mf
from manyfit import extend, inference
from manyfit.conformance.survey import CALLS
from manyfit.core.names import snake_case
from manyfit.estimators.catalogue import methods
from manyfit.families.base import FAMILIES
from manyfit.sklearn import Classifier, Regressor


def normal(params, x, y, offset=0.0):
    return -params[-1] - ((y - x @ params[:-1] - offset) / jnp.exp(params[-1])) ** 2 / 2


# A class with required settings fails below until it has a line here.
SETTINGS = {
    "best_subset": {"family": "gaussian"},
    "biwls": {"family": "gamma"},
    "bwls": {"family": "gaussian"},
    "calibration": {"family": "gaussian", "error_cov": 0.02},
    "corrected_score": {"family": "poisson", "error_cov": 0.02},
    "elastic_net": {"family": "gaussian", "n_penalties": 10, "folds": 3},
    "firth": {"family": "binomial"},
    "glm_ridge": {"family": "poisson"},
    "iwls": {"family": "negative_binomial"},
    "kibria_lukman": {"family": "gaussian"},
    "liu": {"family": "binomial"},
    "mle": {"loglik": normal, "start": [0.0] * 5},
    "naive": {"family": "gaussian"},
    "penalised_glm": {"family": "binomial", "k": 0.01},
    "quasi_likelihood": {"family": "poisson", "error_cov": 0.02},
    "simex": {"family": "gaussian", "error_cov": 0.01, "draws": 20},
    "wls": {"family": "gamma", "link": "identity"},
}
PARAMETERS = {"negative_binomial": {"theta": 2.5}}

ESTIMATORS = sorted(
    {snake_case(kind.__name__) for kind in methods().values() if kind.is_built_in()}
)
LAWS = sorted(name for name, kind in FAMILIES.items() if kind.is_built_in())


def test_the_tables_name_only_what_is_registered():
    assert set(SETTINGS) <= set(ESTIMATORS)
    assert set(PARAMETERS) <= set(LAWS)


def test_every_inference_call_is_tried():
    functions = {name for name in inference.__all__ if name.islower()}
    assert functions <= {name.split()[-1] for name in CALLS}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimator_conforms(name):
    extend.check_estimator(methods()[name](**SETTINGS.get(name, {})))


@pytest.mark.parametrize("name", LAWS)
def test_family_conforms(name):
    extend.check_family(FAMILIES[name](**PARAMETERS.get(name, {})))


@parametrize_with_checks([Regressor(), Regressor(mf.IWLS("gamma")), Classifier()])
def test_adapter_passes_scikit_learns_checks(estimator, check):
    check(estimator)
