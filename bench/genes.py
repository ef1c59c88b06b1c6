"""A negative binomial for each gene, beside edgeR: the size and power of the test, and its speed.

It needs Rscript with edgeR and jsonlite. Name parts to run only those: size, speed.
"""

import json
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from common import report, seconds

import manyfit as mf

GENES = 10_000
X = np.column_stack([np.ones(10), np.repeat([0, 1], 5)])
PAIRED = np.column_stack([np.ones(10), np.tile(np.eye(5)[:, 1:], (2, 1)), X[:, 1]])
TRENDS = {  # of the dispersion, 1/theta, in the mean
    "flat": lambda mean: np.full_like(mean, 0.16),
    "falling": lambda mean: 0.05 + 1 / mean,
    "root": lambda mean: (0.2 + mean**-0.5) ** 2,
    "bump": lambda mean: 0.04 + 0.3 * np.exp(-(np.log(mean / 150) ** 2) / 2),
}


def simulate(rng, mean, trend, scatter, changed):
    """Counts, offsets, thetas, and whether each gene differs between the groups."""
    offset = rng.normal(0, 0.3, len(X))
    theta = 1 / (TRENDS[trend](mean) * rng.lognormal(0, scatter, GENES))
    differs = rng.random(GENES) < changed
    effect = differs * rng.choice([-1, 1], GENES) * rng.uniform(0.5, 1.5, GENES)
    mu = mean[:, None] * np.exp(offset + np.outer(effect, X[:, 1]))
    counts = rng.negative_binomial(theta[:, None], theta[:, None] / (theta[:, None] + mu))
    return counts, offset, theta, differs


def edger(task, **arrays):
    with tempfile.TemporaryDirectory() as folder:
        for name, array in arrays.items():
            np.savetxt(Path(folder, f"{name}.csv"), array, "%.17g", ",")
        command = ["Rscript", Path(__file__).with_suffix(".R"), task, folder]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def fit(x, counts, offset, theta):
    estimator = mf.IWLS("negative_binomial", theta=mf.each(theta))
    return mf.fit(estimator, x, counts, offset=offset, threads=1)


def p_values(counts, offset):
    ours = fit(X, counts, offset, mf.shrink_theta(X, counts, offset)).lr_test(1).p_value
    return ours, np.array(edger("test", x=X, y=counts, offset=offset)["p_value"])


def size():
    """Each figure is ours, then edgeR's. A gene is found at a false discovery rate of 5%."""
    print("trend    scatter  null genes rejected  true effects found  with p < 0.05  false finds")
    cases = [(trend, 0.4) for trend in TRENDS] + [("flat", 0), ("falling", 0), ("falling", 0.8)]
    for seed, (trend, scatter) in enumerate(cases):
        rng = np.random.default_rng(seed)
        mean = rng.lognormal(4, 1.6, GENES)
        null, theirs = (
            np.mean(p < 0.05) for p in p_values(*simulate(rng, mean, trend, scatter, 0)[:2])
        )
        counts, offset, _, differs = simulate(rng, mean, trend, scatter, 0.15)
        p = np.column_stack(p_values(counts, offset))
        found = mf.adjust_p_values(p) < 0.05
        pairs = found[differs].sum(0), (p < 0.05)[differs].sum(0), found[~differs].sum(0)
        verdicts = (0.04 <= null <= 0.065, pairs[0][0] >= pairs[0][1])
        print(
            f"{trend:<9}{scatter:<9}{null:>9.2%}{theirs:>9.2%}",
            *(f"{a:>10}{b:>6}" for a, b in pairs),
            " size {}, power {}".format(*("met" if met else "MISSED" for met in verdicts)),
            flush=True,
        )


def two_fits(x, *given):
    return fit(x[:, :-1], *given).deviance - fit(x, *given).deviance


def fit_and_test(x, *given):
    return fit(x, *given).lr_test(x.shape[1] - 1).statistic


def speed():
    """Our time for the full and the reduced model, over that of two calls of glmFit."""
    rng = np.random.default_rng(0)
    # As in an unfiltered experiment, many genes are silent or nearly so.
    mean = np.where(
        rng.random(GENES) < 0.3, rng.lognormal(-2, 1.5, GENES), rng.lognormal(4, 2, GENES)
    )
    counts, offset, theta, _ = simulate(rng, mean, "falling", 0.4, 0.15)
    zeros = (counts.reshape(GENES, 2, -1) == 0).all(axis=2).sum(axis=1)
    print(
        f"{np.mean(zeros == 2):.0%} of genes are all zero, {np.mean(zeros == 1):.0%} in one group."
    )
    for design, x in {"two groups": X, "five pairs": PAIRED}.items():
        for genes, kept in {"all genes": zeros >= 0, "means over 5": counts.mean(1) > 5}.items():
            given = counts[kept], offset, theta[kept]
            theirs = edger("time", x=x, y=given[0], offset=offset, theta=given[2])
            for way in two_fits, fit_and_test:
                run = partial(way, x, *given)
                # edgeR stops short of the limit where a gene is separated.
                np.testing.assert_allclose(run(), theirs["statistic"], atol=1e-2)
                taken, name = seconds(run), way.__name__.replace("_", " ")
                times = f"{1000 * taken:.0f} ms over {1000 * theirs['seconds']:.0f}"
                report(f"{design}, {genes}, {name}: {times}", taken / theirs["seconds"], 1, True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", mf.FitWarning)
    for name in sys.argv[1:] or ["size", "speed"]:
        {"size": size, "speed": speed}[name]()
