"""Response families, a file each, and links. Importing a family registers its name."""

from manyfit.families import (  # noqa: F401
    binomial,
    gamma,
    gaussian,
    inverse_gaussian,
    negative_binomial,
    poisson,
    tweedie,
)
