"""Keep batched LAPACK calls small enough to run on the thread that makes them.

On a CPU, jaxlib 0.10 hands a larger batch of matrices to its thread pool, and blocks until they are
done. Programs run on that same pool, so when all its threads do this at once, they wait for ever.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.extend.core import Jaxpr, jaxprs_in_params

from manyfit.numerics.kernels.cpu import Cpu
from manyfit.numerics.kernels.gpu import Gpu
from manyfit.numerics.kernels.lanes import Lanes
from manyfit.numerics.kernels.plain import Plain

_MOST_WORK = 200_000  # in a batch that jaxlib leaves whole
# The most that jaxlib counts for an m by n matrix, in units of m·n·min(m, n).
_WORK = {"cholesky": 1, "triangular_solve": 1, "lu": 1, "qr": 4, "geqrf": 4, "geqp3": 4}
_WORK |= dict.fromkeys(["householder_product", "ormqr"], 4)
_WORK |= dict.fromkeys(["svd", "eigh", "eig", "schur", "hessenberg", "tridiagonal"], 12)


def _largest_batch(jaxpr: Jaxpr) -> int:
    """The work of the largest call on more than one matrix."""
    most = 0
    for step in jaxpr.eqns:
        most = max([most, *map(_largest_batch, jaxprs_in_params(step.params))])
        if step.primitive.name in _WORK:
            shapes = [getattr(each.aval, "shape", ()) for each in (*step.invars, *step.outvars)]
            if math.prod(shapes[0][:-2]) > 1:
                size = max(map(math.prod, shapes)) * min(shapes[0][-2:])
                most = max(most, _WORK[step.primitive.name] * size)
    return most


def _width(batched: Callable[[Any], Any], rows: Any) -> int:
    """The most rows that can go to ``batched`` in equal safe groups."""
    count = len(jax.tree.leaves(rows)[0])
    work = _largest_batch(jax.make_jaxpr(batched)(rows).jaxpr)
    safe = (k for k in range(count, 1, -1) if count % k == 0 and k * work < _MOST_WORK * count)
    return next(safe, min(count, 1))


def _in_groups(function: Callable[[Any], Any], rows: Any, width: int) -> Any:
    count = len(jax.tree.leaves(rows)[0])
    if width == count:
        return function(rows)
    groups = jax.tree.map(lambda a: a.reshape(count // width, width, *a.shape[1:]), rows)
    return jax.tree.map(lambda a: a.reshape(count, *a.shape[2:]), lax.map(function, groups))


class LapackGuard:
    """For any kernels that run on a CPU."""

    def vmap(self, function: Callable[[Any], Any], rows: Any, axis: str | None = None) -> Any:
        """In narrower groups if any code in the function, a user's too, needs them."""
        unguarded = partial(super().vmap, function, axis=axis)  # type: ignore[misc]
        batched = jax.jit(unguarded)  # so that it is traced only once
        return _in_groups(batched, rows, _width(batched, rows))

    def factorise(self, function: Callable[[Array], Any], matrix: Array) -> Any:
        return _self_grouping(function)(matrix)


class GuardedCpu(LapackGuard, Cpu):
    pass


class GuardedLanes(LapackGuard, Lanes):
    pass


class GuardedGpu(LapackGuard, Gpu):
    """A GPU's kernels on CPU devices."""


class GuardedPlain(LapackGuard, Plain):
    """The oracle of the others."""


def _self_grouping(function: Callable[[Array], Any]) -> Callable[[Array], Any]:
    """``function``, made to group its own calls under vmap, so that its caller can stay wide."""
    wrapped = custom_vmap(lambda matrix: function(matrix))  # or it would trace default arguments

    @wrapped.def_vmap
    def batched(count: int, _: Any, matrices: Array) -> tuple[Any, Any]:
        width = _width(jax.vmap(function), matrices)
        results = _in_groups(_self_grouping(jax.vmap(function)), matrices, width)
        return results, jax.tree.map(lambda _: True, results)

    # A custom vmap has no reverse derivative.
    differentiable = jax.custom_jvp(lambda matrix: wrapped(matrix))
    differentiable.defjvp(partial(jax.jvp, function))
    return differentiable
