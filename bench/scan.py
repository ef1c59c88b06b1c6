"""Scans of 2,000 rows with 10 shared columns: their speed beside the peers', and their memory.

Run it on one core, as with taskset -c 0.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from apart import apart, measure
from common import report, seconds
from scipy.special import stdtr

import manyfit as mf

N, SHARED, LARGE = 2000, 10, 50_000
LOGISTIC = mf.IWLS("binomial")
rng = np.random.default_rng(0)
X = np.column_stack([np.ones(N), rng.normal(size=(N, SHARED - 1))])
eta = X @ rng.normal(0, 0.3, SHARED)
y, case = eta + rng.normal(size=N), (rng.logistic(size=N) < eta).astype(float)


def genotypes(count):
    shares = rng.uniform(0.05, 0.5, (count, 1))
    return sum((rng.random((count, N), np.float32) < shares).view(np.int8) for _ in range(2))


def residualise(columns):
    """In blocks that stay in cache, and without forming the residuals: NumPy at its quickest."""
    basis = np.linalg.qr(X)[0]
    residuals = y - basis @ (y @ basis)
    both, squares, products = np.column_stack([basis, residuals]), [], []
    for begin in range(0, len(columns), 64):
        block = np.asarray(columns[begin : begin + 64], float)
        moments = block @ both
        squares.append(np.einsum("ij,ij->i", block, block) - np.sum(moments[:, :-1] ** 2, axis=1))
        products.append(moments[:, -1])
    squares, products, df = np.concatenate(squares), np.concatenate(products), N - SHARED - 1
    coef = products / squares
    se = np.sqrt((residuals @ residuals - coef * products) / df / squares)
    return 2 * stdtr(df, -abs(coef / se))


def linear(columns):
    np.testing.assert_allclose(mf.scan(mf.OLS(), X, y, columns).p_value, residualise(columns))
    own = seconds(lambda: mf.scan(mf.OLS(), X, y, columns), 5)
    work = f"linear, {columns.dtype} ({own / len(columns) * 1e6:.1f} µs a column), over NumPy"
    report(work, seconds(lambda: residualise(columns), 5) / own, 1)


def logistic(columns):
    import statsmodels.api as sm

    own = seconds(lambda: mf.scan(LOGISTIC, X, case, columns), 3) / len(columns)
    few = columns[:50]
    peers = {
        "GLM": lambda x: sm.GLM(case, x, sm.families.Binomial()).fit(),
        "Logit": lambda x: sm.Logit(case, x).fit(disp=0),
    }
    for name, peer in peers.items():

        def loop(peer=peer):
            return [peer(np.column_stack([X, column])).pvalues[-1] for column in few]

        np.testing.assert_allclose(mf.scan(LOGISTIC, X, case, few).p_value, loop(), rtol=1e-3)
        work = f"logistic ({own * 1e6:.0f} µs a column), over a loop of statsmodels' {name}"
        report(work, seconds(loop, 3) / len(few) / own, 40 if name == "GLM" else None)


def memory(folder):
    for dtype in ("int8", "float64"):
        path = folder / f"{dtype}.npy"
        stored = np.lib.format.open_memmap(path, "w+", dtype, (LARGE, N))
        for begin in range(0, LARGE, 5000):
            stored[begin : begin + 5000] = genotypes(5000)
        del stored
        for kind in ("linear", "logistic"):
            peak = apart(__file__, kind, path).peak
            report(
                f"{kind}, {LARGE:,} {dtype} columns, peak over 1 GB", peak / 1000, 1, at_most=True
            )


if __name__ == "__main__":
    if len(sys.argv) == 1:
        variants = genotypes(20_000)
        linear(variants)
        linear(variants.astype(float))
        logistic(variants[:4000])
        with tempfile.TemporaryDirectory() as folder:
            memory(Path(folder))
    else:
        estimator, response = (mf.OLS(), y) if sys.argv[1] == "linear" else (LOGISTIC, case)
        # Bytes are held in memory, and floats are left in their file.
        variants = np.load(sys.argv[2], mmap_mode=None if "int8" in sys.argv[2] else "r")
        measure(lambda: mf.scan(estimator, X, response, variants).coef[:1], repeats=1)
