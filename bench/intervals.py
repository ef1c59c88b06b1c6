"""The coverage of 95% intervals from WLS, BWLS and BIWLS: the tables of docs/bayes-weights.md.

Usage: python bench/intervals.py [N ...] [FAMILY[/LINK] ...]. The default is n = 30, 100 and 1000,
and every family under its default link. Each figure is from 4,000 replications, less the failures.
`python bench/intervals.py trend [N ...]` gives the table for prior_scale="trend" alone.
"""

import sys
import warnings
from functools import partial

import numpy as np
from scipy import special, stats

import manyfit as mf

REPLICATIONS = 4000
CONTINUOUS = ["gaussian", "gamma", "exponential", "inverse_gaussian"]
COUNTS = ["poisson", "binomial", "binomial_trials", "negative_binomial"]
DISPERSIONS = {
    "constant": lambda rng, x: np.full_like(x, 0.2),
    "mixed": lambda rng, x: np.where(rng.random(x.shape) < 0.25, 1.25, 0.05),
    "0.1 exp(0.5x)": lambda rng, x: 0.1 * np.exp(0.5 * x),
    "0.05 exp(1.2x)": lambda rng, x: 0.05 * np.exp(1.2 * x),
    "0.03 + 0.1x²": lambda rng, x: 0.03 + 0.1 * x**2,
}
# The mean under each link, and coefficients that keep it in range for normal predictors.
LINKS = {
    "log": (np.exp, [0.3, 0.5, -0.5, 0.3]),
    "logit": (special.expit, [0.3, 0.5, -0.5, 0.3]),
    "probit": (special.ndtr, [0.3, 0.5, -0.5, 0.3]),
    "identity": (lambda eta: eta, [2, 0.15, -0.15, 0.1]),
    "inverse": (np.reciprocal, [1, 0.08, -0.08, 0.05]),
    "sqrt": (np.square, [1.5, 0.1, -0.1, 0.05]),
}
DRAWS = {
    "gaussian": lambda rng, mu, phi: rng.normal(mu, np.sqrt(phi)),
    "gamma": lambda rng, mu, phi: mu * rng.gamma(1 / phi, phi),
    "inverse_gaussian": lambda rng, mu, phi: rng.wald(mu, 1 / phi),
    "poisson": lambda rng, mu, phi: rng.poisson(mu),
    "binomial": lambda rng, mu, phi: rng.binomial(1, mu),
    "binomial_trials": lambda rng, mu, phi: rng.binomial(10, mu) / 10,
    "negative_binomial": lambda rng, mu, phi: rng.negative_binomial(2, 2 / (2 + mu)),
}
DRAWS["exponential"] = DRAWS["gamma"]


def measure(case, n, dispersion, methods):
    """Each method's coverage of every term, its slope MSE, and its share of failures."""
    name, _, link = case.partition("/")
    family = name.removesuffix("_trials")
    mean, truth = LINKS[link or mf.IWLS(family).model.link.name]
    rng = np.random.default_rng(0)
    x = rng.normal(size=(REPLICATIONS, n, 4))
    x[..., 0] = 1
    y = DRAWS[name](rng, mean(x @ truth), dispersion(rng, x[..., 1])).astype(float)
    trials = None if name == family else np.full(n, 10.0)
    for method in methods:
        estimator = method(family, link or None)
        fit = mf.fit(estimator, x, y, trials)
        fitted = fit.status == mf.Status.OK
        error = (fit.coef - truth)[fitted]
        critical = stats.t.ppf(0.975, np.inf if estimator.fixed_dispersion else n - 4)
        coverage = np.mean(np.abs(error) < critical * fit.se[fitted], axis=0)
        yield coverage, np.mean(error[:, 1:] ** 2), 1 - fitted.mean()


def span(coverage, failed):
    note = f" ({failed:.1%} failed)" if failed else ""
    return f"{coverage.min():.3f} to {coverage.max():.3f}{note}"


def trend(sizes):
    methods = [mf.IWLS, mf.BIWLS, partial(mf.BIWLS, prior_scale="trend")]
    for n in sizes:
        for label, dispersion in DISPERSIONS.items():
            (_, base, _), *bayes = measure("gamma", n, dispersion, methods)
            cells = [f"{span(c[1:], failed)}, MSE {mse / base:.2f}" for c, mse, failed in bayes]
            print("gamma", n, f"{label}, slopes: one scale, trend", *cells, sep=" | ", flush=True)


def main(arguments):
    warnings.simplefilter("ignore", mf.FitWarning)
    sizes = [int(word) for word in arguments if word.isdigit()] or [30, 100, 1000]
    if "trend" in arguments:
        trend(sizes)
        return
    cases = [word for word in arguments if not word.isdigit()] or CONTINUOUS + COUNTS
    for case in cases:
        for n in sizes:
            right = measure(case, n, lambda rng, x: np.ones_like(x), [mf.WLS, mf.BWLS, mf.BIWLS])
            cells = [span(coverage, failed) for coverage, _, failed in right]
            print(case, n, "dispersion 1, every term: WLS, BWLS, BIWLS", *cells, sep=" | ")
            for label, dispersion in DISPERSIONS.items():
                if case.partition("/")[0] not in CONTINUOUS:
                    break
                (_, base, _), *bayes = measure(case, n, dispersion, [mf.IWLS, mf.BWLS, mf.BIWLS])
                cells = [f"{span(c[1:], failed)}, MSE {mse / base:.2f}" for c, mse, failed in bayes]
                print(case, n, f"{label}, slopes: BWLS, BIWLS", *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
