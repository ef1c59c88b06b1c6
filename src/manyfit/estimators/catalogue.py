"""Estimators by the names that study files and the command line use."""

import manyfit
from manyfit.core.checks import choose
from manyfit.core.names import folded, snake_case
from manyfit.estimators.contract import ESTIMATORS, Estimator


def _exported(name: str) -> type[Estimator] | None:
    """A built-in estimator is imported, and so registered, only when it is asked for."""
    found = getattr(manyfit, name) if name[0].isupper() else None
    concrete = isinstance(found, type) and ESTIMATORS.get(snake_case(found.__name__)) is found
    return found if concrete else None


def methods() -> dict[str, type[Estimator]]:
    """Every estimator defined so far, the built-in ones among them."""
    return ESTIMATORS | {snake_case(n): c for n in manyfit.__all__ if (c := _exported(n))}


def method_class(method: str) -> type[Estimator]:
    """Letter case, hyphens and underscores do not matter: ``BoxCox`` is ``box_cox``."""
    built_in = [_exported(name) for name in manyfit.__all__ if folded(name) == folded(method)]
    defined = [cls for name, cls in ESTIMATORS.items() if folded(name) == folded(method)]
    return next(filter(None, built_in + defined), None) or choose("method", method, methods())
