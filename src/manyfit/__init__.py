"""Fit a regression to millions of data sets at once, on a CPU or GPU, with JAX."""

import lazy_loader

from manyfit.batch.workarounds.forking import watch_for_forks

__version__ = "0.3.0"

# The public names are listed once, in __init__.pyi, where type checkers read them too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

watch_for_forks()
