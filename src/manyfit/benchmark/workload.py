"""The data that benchmarks fit, and the clock they use."""

import statistics
import time
from collections.abc import Callable

import numpy as np

from manyfit.core.checks import choose

_Draw = Callable[[np.random.Generator, np.ndarray], np.ndarray]

FAMILIES: dict[str, _Draw] = {
    "gaussian": lambda rng, eta: rng.normal(eta),
    "gamma": lambda rng, eta: np.exp(eta) * rng.gamma(2, 0.5, eta.shape),
    "exponential": lambda rng, eta: rng.exponential(np.exp(eta)),
    "inverse_gaussian": lambda rng, eta: rng.wald(np.exp(eta), 20),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "binomial": lambda rng, eta: rng.logistic(eta) > 0,
    "negative_binomial": lambda rng, eta: rng.negative_binomial(2, 2 / (2 + np.exp(eta))),
}


def workload(
    family: str, count: int, n: int, p: int, shared: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Seeded data sets: an intercept, standard normal predictors and the family's default link."""
    draw, rng = choose("family", family, FAMILIES), np.random.default_rng(0)
    x = rng.standard_normal((n, p) if shared else (count, n, p))
    x[..., 0] = 1
    # The slopes shrink as p grows, which keeps the spread of the means the same.
    coef = np.append(0.5, np.resize([0.5, -0.5, 0.8], p - 1) * np.sqrt(3 / max(p - 1, 3)))
    eta = np.broadcast_to(x @ coef, (count, n))
    return x, draw(rng, eta).astype(np.float64)


def elapsed(work: Callable[[], object]) -> float:
    begin = time.perf_counter()
    work()
    return time.perf_counter() - begin


def seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The median time of ``work()``, after one call that is not counted because it may compile."""
    work()
    return statistics.median(elapsed(work) for _ in range(repeats))
