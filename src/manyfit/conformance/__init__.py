"""Checks that an estimator or a family keeps the contract, for users' classes and for ours."""

from manyfit.conformance.estimator import check_estimator
from manyfit.conformance.family import check_family

__all__ = ["check_estimator", "check_family"]
