"""An estimate with its own inference. Worker processes import this, so it must not need JAX."""

from typing import Any, NamedTuple


class Estimate(NamedTuple):
    """What a study's estimator can return for one estimand.

    Coverage uses ``lower`` and ``upper``, at the study's level, and power uses ``p_value``, for
    the study's alternative to zero. Without them, both come from ``se`` and a t distribution on
    ``df`` degrees of freedom, or the normal distribution if there is no ``df``.
    """

    estimate: Any
    se: Any = None
    df: Any = None
    lower: Any = None
    upper: Any = None
    p_value: Any = None
