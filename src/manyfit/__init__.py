"""Fit a regression to millions of data sets at once, on a CPU or GPU, with JAX."""

import lazy_loader

from manyfit.batch.workarounds.forking import watch_for_forks
from manyfit.core.habits import OF_THE_PACKAGE, spelling

__version__ = "0.3.0"

# The public names are listed once, in __init__.pyi, where type checkers read them too.
_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if hint := spelling(name, OF_THE_PACKAGE):
        raise AttributeError(f"manyfit has no {name!r}.{hint}")
    return _public(name)


watch_for_forks()
