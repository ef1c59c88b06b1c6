"""How long users wait, and what a second core adds, beside release 0.2.0.

    python bench/waiting.py PYTHON [ROW ...]

PYTHON is the interpreter of an environment that holds 0.2.0. The rows are second_process,
row_counts, study, command, warm_calls and two_cores. Pinning to cores needs Linux.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import report

DATA = """
import json, statistics, time, jax, numpy as np, manyfit as mf
def data(count, n):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(count, n, 4))
    x[..., 0] = 1
    return x, np.exp(x @ [0.5, 0.5, -0.5, 0.8]) * rng.gamma(2, 0.5, (count, n))
def seconds(work):
    begin = time.perf_counter()
    work()
    return time.perf_counter() - begin
"""
COMMAND = "from manyfit.cli import main; main()"
STATSMODELS = """
import sys, pandas as pd, statsmodels.api as sm, statsmodels.formula.api as smf
family = sm.families.Gamma(sm.families.links.Log())
print(smf.glm("y ~ a + b + c", pd.read_csv(sys.argv[1]), family=family).fit().summary())
"""
CORES = sorted(os.sched_getaffinity(0))[:2]


class Release:
    """An interpreter, with a cache folder of its own that starts empty."""

    def __init__(self, python):
        self.python, self.folder = python, tempfile.TemporaryDirectory()
        names = "MANYFIT_CACHE_DIR", "XDG_CACHE_HOME"
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "MANYFIT_"))}
        self.environment = kept | dict.fromkeys(names, self.folder.name)

    def start(self, program, *arguments, cores=CORES):
        return subprocess.Popen(
            [self.python, "-c", program, *map(str, arguments)],
            env=self.environment,
            cwd=self.folder.name,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )

    def output(self, program, *arguments, **options):
        process = self.start(program, *arguments, **options)
        printed, errors = process.communicate()
        assert process.returncode == 0, errors
        return printed

    def figures(self, program, **options):
        return json.loads(self.output(DATA + program, **options))

    def whole(self, program, *arguments):
        begin = time.perf_counter()
        self.output(program, *arguments)
        return time.perf_counter() - begin


def compare(work, ours, theirs, target):
    unit, scale = ("ms", 1000) if theirs < 0.1 else ("s", 1)
    times = f"{scale * ours:.2f} against {scale * theirs:.2f} {unit}"
    report(f"{work}: {times}", ours / theirs, target, at_most=True)


def second_process(new, old):
    """JAX is already imported. Our own imports count."""
    for name in "IWLS", "BIWLS":
        program = f"x, y = data(1, 100); print(seconds(lambda: mf.fit(mf.{name}('gamma'), x, y)))"
        new.figures(program)
        ours = statistics.median(new.figures(program) for _ in range(3))
        compare(f"first {name} fit of a second process", ours, old.figures(program), 0.15)


def row_counts(new, old):
    """0.2.0 compiles for every count alike, so four of them are timed and the rest scaled."""
    program = """
def fit(n):
    (x,), (y,) = data(1, n)
    mf.fit(mf.IWLS("gamma"), x, y).predict(x[: n // 3])
print([seconds(lambda: fit(n)) for n in range(130, 190, 3)[:{}]])
"""
    first, *later = old.figures(program.format(4))
    theirs = first + 19 * statistics.mean(later)
    compare("twenty row counts, empty cache", sum(new.figures(program.format(20))), theirs, 0.15)


def study(new, old):
    for run, target in ("first", 0.8), ("second", 0.6):
        times = (each.whole(COMMAND, "run", "bayes-weights", "--out", run) for each in (new, old))
        compare(f"manyfit run bayes-weights, {run} run", *times, target)


def command(new, _):
    rng, path = np.random.default_rng(0), Path(new.folder.name, "data.csv")
    x = rng.normal(size=(100, 3))
    table = np.c_[np.exp(x @ [0.5, -0.5, 0.8]) * rng.gamma(2, 0.5, 100), x]
    np.savetxt(path, table, "%.6f", ",", header="y,a,b,c", comments="")
    ours = COMMAND, "fit", path, "-f", "y ~ a + b + c", "--family", "gamma"
    times = [[new.whole(*each) for each in (ours, (STATSMODELS, path))] for _ in range(4)]
    compare("manyfit fit, second run, to statsmodels", *np.median(times[1:], axis=0), 1)


def _taking_turns(processes, rounds=5):
    """Each times its work whenever it is sent a line. Those in one list do so at once."""

    def turn(together):
        for process in together:
            print(file=process.stdin, flush=True)
        return np.mean([json.loads(process.stdout.readline()) for process in together], axis=0)

    times = [[turn(together) for together in processes] for _ in range(1 + rounds)]
    for process in (process for together in processes for process in together):
        process.communicate()
    return np.median(times[1:], axis=0)


def warm_calls(new, old):
    program = """
import sys
(x, y), gamma = data(200, 100), mf.IWLS("gamma")
def typical(*arrays):
    return statistics.median(seconds(lambda: mf.fit(gamma, *arrays)) for _ in range(60))
for _ in sys.stdin:
    print([typical(x[0], y[0]), typical(x, y)], flush=True)
"""
    pinned = (new, CORES), (old, CORES), (new, CORES[:1])
    times = _taking_turns([[each.start(DATA + program, cores=cores)] for each, cores in pinned])
    for count, (ours, theirs, alone) in zip((1, 200), times.T, strict=True):
        compare(f"warm call on {count} data set(s)", ours, theirs, 0.4)
        compare("  on two cores, to one", ours, alone, 1)


def two_cores(new, _):
    program = """
import sys
(x, y), gamma = data(50_000, 100), mf.IWLS("gamma")
for _ in sys.stdin:
    print(seconds(lambda: [mf.fit(gamma, x, y) for _ in range(2)]), flush=True)
"""
    apart = [new.start(DATA + program, cores=[core]) for core in CORES]
    together, separately = _taking_turns([[new.start(DATA + program)], apart])
    report("rate on two cores, to that of two processes", separately / 2 / together, 0.9)


ROWS = [second_process, row_counts, study, command, warm_calls, two_cores]

if __name__ == "__main__":
    if len(sys.argv) < 2 or len(CORES) < 2:
        sys.exit(__doc__)
    for row in ROWS:
        if row.__name__ in sys.argv[2:] or not sys.argv[2:]:
            row(Release(sys.executable), Release(sys.argv[1]))
