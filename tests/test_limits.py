"""What would run away or hang is refused, in one process with caps on time and memory."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs rlimits and fork")

PROGRAM = r"""
import multiprocessing, pathlib, re, resource
resource.setrlimit(resource.RLIMIT_AS, (12 * 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
import numpy as np, manyfit as mf
from manyfit.scenarios import Regression, SparseGamma

X, y = np.c_[np.ones(9), np.arange(9.0)], np.arange(9.0) ** 2
ones = lambda *shape: np.broadcast_to(1.0, shape)
small = Regression([1, 2], n=9)

def run(scenario=small, estimator=mf.OLS(), keep=None, **settings):
    return mf.Study(scenario, {"a": estimator}, **settings).run(keep_estimates=keep)

def load(text):
    pathlib.Path("study.toml").write_text(text)
    mf.Study.load("study.toml")

def forked(code):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(work, [code]).get(timeout=100)

def work(code):
    return eval(code)

def refused(call, pattern, kind=ValueError):
    try:
        call()
    except kind as error:
        assert re.search(pattern, str(error)), error
    else:
        raise AssertionError(f"not refused: {pattern}")

assert abs(forked("mf.fit(mf.OLS(), X, y).coef[1]") - 8) < 1e-9  # JAX has not started yet
fit = mf.fit(mf.OLS(), X, y)
for code in "mf.fit(mf.OLS(), X, y)", "mf.OLS().fit(mf.Data(X, y))", "run()", "fit.leverage()":
    refused(lambda: forked(code), "spawn", RuntimeError)

B, MEMORY, DEEP = 10**9, "GB of memory", "nested too deeply"
cycle = {}
cycle["a"] = cycle["b"] = cycle
for call, pattern in [
    (lambda: mf.bootstrap(fit, resamples=B), "resamples is 1,000,000,000"),
    (lambda: mf.permutation_test(fit, resamples=B), "resamples is"),
    (lambda: fit.ks_test(resamples=B), "resamples is"),
    (lambda: fit.chi_square_test(bins=B), "bins is"),
    (lambda: fit.levene(B), "groups"),
    (lambda: mf.fit(mf.SIMEX("gaussian", error_cov=[0, 0.1], draws=B), X, y), "draws is"),
    (lambda: mf.fit(mf.OLS(), X, y, threads=B), "threads is"),
    (lambda: mf.fit(mf.OLS(), ones(B, 50), ones(B)), MEMORY),
    (lambda: mf.fit(mf.OLS(), ones(20_001, 20_000), ones(20_001)), MEMORY),
    (lambda: mf.fit(mf.OLS(), X, ones(100 * B, 9), ones(100 * B, 9)), MEMORY),
    (lambda: mf.OLS().fit(mf.Data(ones(B, 50), ones(B))), MEMORY),
    (lambda: fit.predict(ones(10 * B, 2)), MEMORY),
    (lambda: run(chunk=B), "chunk is"),
    (lambda: run(replications=10**400), "replications is"),
    (lambda: run(replications=100 * B), "chunks of work"),
    (lambda: run(replications=B, keep=True), MEMORY),
    (lambda: run(Regression([1] * 100, n=200), replications=10**7, chunk=10**7), MEMORY),
    (lambda: run(Regression([1, 2], n=B)), "n is"),
    (lambda: run(Regression([1] * 100, n=10**8)), "2 GiB"),
    (lambda: run(SparseGamma(p=B)), "p is"),
    (lambda: run(SparseGamma(n=10**8, p=10**7)), "2 GiB"),
    (lambda: run(grid={"n": range(B)}), "cells"),
    (lambda: run(statistics={"s": {"bootstrap": "wild", "resamples": B}}), "resamples is"),
    (lambda: run(statistics={"s": {"test": "chi_square", "bins": B}}), "bins is"),
    (lambda: run(cycle), DEEP),
    (lambda: mf.sample_size(small, mf.OLS(), replications=B), "replications is"),
    (lambda: load("a = " + "[" * 5000 + "]" * 5000), DEEP),
    (lambda: load("a = " + "{a = " * 5000 + "1" + "}" * 5000), DEEP),
    (lambda: load("scenario = " + "[" * 200 + "]" * 200), DEEP),
    (lambda: load("scenario" + ".a" * 500_000 + " = 1"), DEEP),
    (lambda: load("[scenario" + ' . "a"' * 5000 + "]"), DEEP),
    (lambda: load("#" * 20_000_000), "limit for a study file"),
]:
    refused(call, pattern)
"""


def test_runaway_requests_and_forked_children_are_refused(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
