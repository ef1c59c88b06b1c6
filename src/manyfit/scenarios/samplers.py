"""The exact samplers, for scenarios of your own."""

from manyfit.numerics.samplers import (
    binomial,
    gamma,
    inverse_gaussian,
    negative_binomial,
    normal,
    poisson,
    student_t,
    uniform,
)

__all__ = [
    "binomial",
    "gamma",
    "inverse_gaussian",
    "negative_binomial",
    "normal",
    "poisson",
    "student_t",
    "uniform",
]
