"""The functions that a formula can call. Those that learn constants keep them for prediction."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, stateful_transform

GROUPS = "__groups__"  # in a formula's namespace: the group of each row, if fitting by group


class Categories(NamedTuple):
    """``C(values, contrasts, levels=...)``: values to be treated as categories."""

    values: Any
    contrasts: Any = None
    levels: Any = None


def power(x: Any, exponent: float) -> Any:
    """x to a power, and log x at 0."""
    return np.log(x) if exponent == 0 else np.power(x, float(exponent))


def boxcox(x: Any, exponent: float) -> Any:
    """(x^λ - 1)/λ, which is continuous in λ."""
    return np.log(x) if exponent == 0 else np.expm1(exponent * np.log(x)) / exponent


def reciprocal(x: Any) -> Any:
    return 1 / x


def _learn(statistic: str, x: Any, state: dict[str, Any], context: Mapping[str, Any]) -> Any:
    """A statistic of the fitted rows, or of each row's own group."""
    if statistic not in state:
        # A value outside an inner function's domain should spoil its own row and no other.
        x = pd.Series(np.where(np.isfinite(x), x, np.nan))
        if context[GROUPS] is not None:
            return x.groupby(context[GROUPS], observed=False).transform(statistic).to_numpy()
        state[statistic] = float(x.agg(statistic))
    return state[statistic]


def _range(x: Any, state: dict[str, Any], context: Mapping[str, Any]) -> Any:
    """NaN for a constant column, whose standard deviation rounding can leave above zero."""
    width = _learn("max", x, state, context) - _learn("min", x, state, context)
    return np.where(width > 0, width, np.nan)


@stateful_transform
def minmax(x: Any, _state: Any = None, _context: Any = None) -> Any:
    """From 0 at the least fitted value to 1 at the greatest."""
    return (x - _learn("min", x, _state, _context)) / _range(x, _state, _context)


@stateful_transform
def center(x: Any, _state: Any = None, _context: Any = None) -> Any:
    return x - _learn("mean", x, _state, _context)


@stateful_transform
def standardize(
    x: Any, center: Any = True, scale: Any = True, _state: Any = None, _context: Any = None
) -> Any:
    """Mean 0 and standard deviation 1, with divisor n - 1. Either step can be given a number."""
    shifted = x - (_learn("mean", x, _state, _context) if center is True else center)
    if scale is not True:
        return shifted if scale is False else shifted / scale
    varies = _range(x, _state, _context) > 0
    return shifted / np.where(varies, _learn("std", x, _state, _context), np.nan)


_BORROWED = (
    "np", "log", "log2", "log10", "exp", "exp2", "exp10", "I", "poly", "bs", "cr", "cs", "cc",
    "contr", "Treatment", "Sum", "Helmert", "Diff", "Poly",
)  # fmt: skip
SCALINGS = {
    "minmax": minmax,
    "standardize": standardize,
    "standardise": standardize,
    "scale": standardize,
}
FUNCTIONS: dict[str, Any] = {
    **{name: TRANSFORMS[name] for name in _BORROWED},
    **SCALINGS,
    "center": center,
    "centre": center,
    "C": Categories,
    "offset": TRANSFORMS["I"],
    "power": power,
    "boxcox": boxcox,
    "reciprocal": reciprocal,
    "sqrt": np.sqrt,
    "log1p": np.log1p,
    "abs": np.abs,
}
# One call on all the groups' rows gives each group what it would get alone.
SEPARABLE = set(FUNCTIONS) - {"poly", "bs", "cr", "cs", "cc"}
