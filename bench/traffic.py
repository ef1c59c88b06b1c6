"""Count the memory traffic of a fit as compiled for a GPU, which is what bounds a small one.

    python bench/traffic.py [TARGET] [METHOD:FAMILY:NxP ...]

It needs JAX's CUDA build. With no card, TARGET is a file that describes one, such as
h100_sxm.txtpb among XLA's target configurations. Nothing is run, so this is no timing. A kernel is
charged for the whole of each array that it reads or writes, with no credit for caches.
"""

import os
import re
import sys
from pathlib import Path

TARGET = next((word for word in sys.argv[1:] if word.endswith(".txtpb")), None)
if TARGET:
    os.environ["JAX_PLATFORMS"] = "cpu"

import jax  # noqa: E402
import numpy as np  # noqa: E402
from common import report  # noqa: E402
from jax.experimental.topologies import get_topology_desc  # noqa: E402

import manyfit as mf  # noqa: E402
from manyfit.numerics import kernels  # noqa: E402
from manyfit.numerics.kernels.gpu import Gpu  # noqa: E402
from manyfit.solve.passes import Solver  # noqa: E402
from manyfit.solve.workspace import Workspace  # noqa: E402

DATA_SETS, ITERATIONS, HEADLINE = 65_536, 4, "IWLS:gamma:100x4"
NO_KERNEL = {
    "parameter",
    "constant",
    "tuple",
    "get-tuple-element",
    "bitcast",
    "call",
    "conditional",
}


def compiled_text(estimator, n, p):
    if TARGET:
        card = {"platform": "cuda", "target_config": Path(TARGET).read_text(), "topology": "1x1x1"}
    device = get_topology_desc(**card).devices[0] if TARGET else jax.devices("gpu")[0]
    place = jax.sharding.SingleDeviceSharding(device)

    def one(row):
        solver = Solver(axis="tile", patient=np.bool_(False))
        return estimator.run(Workspace(mf.Data(*row), solver)).replace(weights=None)

    with jax.enable_x64(True), kernels.using(Gpu()):
        shapes = (DATA_SETS, n, p), (DATA_SETS, n)
        rows = [jax.ShapeDtypeStruct(shape, np.float64, sharding=place) for shape in shapes]
        return jax.jit(lambda rows: Gpu().vmap(one, rows, "tile")).lower(rows).compile().as_text()


def size(types):
    arrays = re.findall(r"\b(?:pred|[fsu](\d+))\[([\d,]*)\]", types)
    return sum(
        int(bits or 8) // 8 * np.prod([*map(int, re.findall(r"\d+", dims))])
        for bits, dims in arrays
    )


def cost(text, heading):
    """The bytes and kernels of one computation, and the bodies of the loops in it."""
    lines = text[text.index(f"\n{heading}") :].partition("\n}")[0].splitlines()[2:]
    sizes, moved, launched, loops = {}, 0, 0, []
    for line in lines:
        name, types, kind, operands = re.search(r"(%\S+) = (.*?) ([a-z-]+)\((.*?)\)", line).groups()
        sizes[name] = size(types)
        if kind == "while":
            loops.append(re.search(r"body=(%[\w.-]+)", line)[1] + " ")
        elif kind not in NO_KERNEL:
            moved += sum(sizes[each] for each in {name, *re.findall(r"%[\w.-]+", operands)})
            launched += 1
    return moved, launched, loops


def iteration(text, loops):
    """Of the first loop, or of the first within it if it only counts rounds."""
    moved, launched, inner = cost(text, loops[0])
    return iteration(text, inner) if inner else (moved, launched)


if __name__ == "__main__":
    for case in [word for word in sys.argv[1:] if word != TARGET] or [HEADLINE]:
        method, family, shape = case.split(":")
        n, p = map(int, shape.split("x"))
        text, design = compiled_text(getattr(mf, method)(family), n, p), 8 * DATA_SETS * n * p
        once, _, loops = cost(text, "ENTRY ")
        each, launched = iteration(text, loops)
        whole, step = (22, 3.5) if case == HEADLINE else (None, None)
        report(
            f"{case}, {ITERATIONS} iterations, over X",
            (once + ITERATIONS * each) / design,
            whole,
            True,
        )
        report(f"  an iteration, in {launched} kernels", each / design, step, True)
