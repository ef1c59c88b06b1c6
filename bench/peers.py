"""IWLS beside statsmodels, glum, rustystats, glmax and batched PyTorch, on the same data.

Usage: python bench/peers.py [FAMILY[:NxP] ...]. Everything runs in float64: on one core with NumPy
in and out, or on a GPU with the data on the device. Only manyfit's time includes a status, and
only its and rustystats' include standard errors.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from common import report

SHAPES = {"100x4": 5, "1000x10": 3, "2000x30": 2}  # with the gamma's target at each
PEERS = ["statsmodels", "glum", "rustystats", "glmax", "glmax_newton"]
FAMILIES = ["gamma", "poisson", "binomial", "gaussian", "inverse_gaussian", "negative_binomial"]
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the contenders share any GPU
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
ON_GPU = jax.default_backend() != "cpu"


def run(name, family, n, p, shared=False, cores=1):
    count = max(8, 2 ** (28 if ON_GPU else 24) // (n * p))
    limits = dict.fromkeys(["OMP_NUM_THREADS", "RAYON_NUM_THREADS", "MANYFIT_THREADS"], str(cores))

    if CORES:
        os.sched_setaffinity(0, CORES[:cores])  # the contender inherits it
    script = Path(__file__).with_name("contenders.py")
    done = subprocess.run(
        [sys.executable, script, json.dumps([name, family, count, n, p, shared])],
        env=os.environ | limits,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        return {"skipped": "it failed: " + done.stderr.strip().rpartition("\n")[2][:60]}
    return json.loads(done.stdout.splitlines()[-1])


def compare(family, shape):
    """Print the rates and ratios, and return whether every peer that ran agreed with us."""
    n, p = map(int, shape.split("x"))
    print(f"\n{family}, n = {n:,}, p = {p}")
    ours = run("manyfit", family, n, p)
    print(f"  {'manyfit':<14}{ours['rate']:>10,.0f} fits/s   compiles in {ours['compile']:.1f} s")
    rates, agreed = {}, True
    for name in [*PEERS, "pytorch"]:
        peer = run(name, family, n, p)
        if "skipped" in peer:
            print(f"  {name:<14}skipped: {peer['skipped']}")
            continue
        # The peers stop on the deviance, which leaves about its square root in the coefficients.
        gap = np.abs(np.subtract(peer["coef"], ours["coef"])).max()
        verdict = "agrees" if gap < 1e-3 else "DISAGREES"
        print(f"  {name:<14}{peer['rate']:>10,.0f} fits/s   {verdict} to {gap:.0e}")
        agreed &= bool(gap < 1e-3)
        rates[name] = peer["rate"]

    if ON_GPU:
        if shape == "100x4":
            report("  millions of fits a second, on an H100", ours["rate"] / 1e6, 40)
            if "pytorch" in rates:
                report("  against batched PyTorch", ours["rate"] / rates["pytorch"], 4)
        elif batched := [rates[name] for name in ("glmax", "pytorch") if name in rates]:
            report("  against the faster of glmax and PyTorch", ours["rate"] / max(batched), 2)
        return agreed
    if fastest := max(rates.keys() & PEERS, key=rates.get, default=None):
        target = SHAPES.get(shape, 2) if family == "gamma" else 2
        report(f"  against the fastest peer, {fastest}", ours["rate"] / rates[fastest], target)
    if "pytorch" in rates:
        report("  against hand-batched PyTorch", ours["rate"] / rates["pytorch"])
    if family == "gamma":
        if "statsmodels" in rates:
            ratio = ours["rate"] / rates["statsmodels"]
            report("  against statsmodels", ratio, 300 if shape == "100x4" else None)
        shared, both = run("manyfit", family, n, p, True), run("manyfit", family, n, p, cores=2)
        report("  a shared design against a design each", shared["rate"] / ours["rate"], 1.5)
        report("  two cores against one", both["rate"] / ours["rate"], 1.7)
        cost = ours["rate"] / run("biwls", family, n, p)["rate"]
        report("  the time of BIWLS over that of IWLS", cost, 8, at_most=True)
    return agreed


if __name__ == "__main__":
    wanted = [item.partition(":") for item in sys.argv[1:] or FAMILIES]
    results = [compare(f, shape) for f, _, one in wanted for shape in ([one] if one else SHAPES)]
    sys.exit(not all(results))
