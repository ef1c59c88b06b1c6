"""Kernels for small designs on a CPU, with a data set in each lane of a vector.

``vmap`` puts the data sets on the first axis, which leaves XLA to vectorise over a few columns or
along a sum. With them last, every operation works on whole vectors, the solves included.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from manyfit.numerics.kernels.cpu import Elementary
from manyfit.numerics.kernels.lanes.rules import in_lanes
from manyfit.numerics.kernels.plain import Operand

LANES = 32  # LLVM unrolls a shorter loop before it would vectorise it
COMPILER_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 1,  # the higher ones take longer, and gain nothing here
    "xla_cpu_experimental_ynn_fusion_type": "",  # a native function cannot call that library
}


class Lanes(Elementary):
    most_swept = 32  # a library would want each matrix transposed back

    def gram(self, design: Operand, weights: Array | None) -> Array:
        weighted = design.x if weights is None else design.x * weights[:, None]
        return self.dot(weighted.T, design.x)

    def vmap(self, function: Callable[[Any], Any], rows: Any, axis: str | None = None) -> Any:
        batched = jax.vmap(function, axis_name=axis)
        if axis is None:  # within a tile, which is yet to be vmapped and replayed
            return batched(rows)
        return in_lanes(batched, rows)
