"""Kernels that read a narrow X once, since memory traffic is what bounds a GPU."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.numerics.kernels.plain import Operand, Plain, symmetric
from manyfit.numerics.kernels.sweeps import CAN_REPLAY, bind, replay

_MOST_FUSED = 8  # beyond this many columns a reduction over all the products runs out of registers
_MOST_SUMS = 64  # likewise, in one sweep
_LOOPS = {"while": ("cond_jaxpr", "body_jaxpr"), "scan": ("jaxpr",)}


class Gpu(Plain):
    unrolls = True  # each iteration of a loop would be a launch

    def parts(self, x: Array) -> tuple[Array, ...]:
        """Each column of a narrow X, since XLA fuses less well around slices of one array.

        The arithmetic makes it copy them all in one kernel, as it would not bare slices.
        """
        columns = jnp.unstack(x, axis=1) if x.shape[1] <= _MOST_FUSED else ()
        return tuple(column + 0 * column for column in columns)

    def predict(self, design: Operand, coef: Array) -> Array:
        if not design.parts:
            return super().predict(design, coef)
        return reduce(jnp.add, map(jnp.multiply, coef, design.parts))

    def moment(self, design: Operand, values: Array) -> Array:
        if not design.parts:
            return super().moment(design, values)
        return jnp.stack([self.total(column * values) for column in design.parts])

    def gram(self, design: Operand, weights: Array | None) -> Array:
        if not (columns := design.parts):
            return super().gram(design, weights)
        weighted = columns if weights is None else [column * weights for column in columns]
        terms = [weighted[i] * columns[j] for i in range(len(columns)) for j in range(i + 1)]
        return symmetric(jnp.stack(_sums(terms, (0,))), len(columns))

    def inverse(self, matrix: Array) -> Array:
        """With a name for each entry, so that the whole is one kernel that stays in registers."""
        if (p := len(matrix)) > _MOST_FUSED:
            return super().inverse(matrix)
        lower = {(i, j): matrix[i, j] for i in range(p) for j in range(i + 1)}
        for k in range(p):
            reciprocal = 1 / jnp.where(lower[k, k] > 0, lower[k, k], jnp.nan)
            row = [-1.0 if j == k else lower[max(j, k), min(j, k)] for j in range(p)]
            ratios = [entry * reciprocal for entry in row]
            for i, j in lower:
                lower[i, j] = (0 if k in (i, j) else lower[i, j]) - row[i] * ratios[j]
        return -symmetric(jnp.stack(list(lower.values())), p)

    def vmap(self, function: Callable[[Any], Any], rows: Any, axis: str | None = None) -> Any:
        batched = jax.vmap(function, axis_name=axis)
        if axis is None or not CAN_REPLAY:  # with no axis it is within a tile, yet to be replayed
            return batched(rows)
        program, shapes = jax.make_jaxpr(batched, return_shape=True)(rows)
        results = replay(program, jax.tree.leaves(rows), _Fusing())
        return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _sums(terms: Sequence[Array], axes: Sequence[int]) -> list[Array]:
    """One reduction is one kernel, which works out its terms as it reads the rows."""
    widest = jnp.result_type(*terms)  # XLA allows a reduction only one precision
    zeros = [np.zeros((), widest)] * len(terms)
    totals = lax.reduce([term.astype(widest) for term in terms], zeros, _added, axes)
    return [total.astype(term.dtype) for total, term in zip(totals, terms, strict=True)]


def _added(these: list[Array], those: list[Array]) -> list[Array]:
    return list(map(lax.add, these, those))


class _Fusing:
    """Long sums share a reduction. Short ones are written out, and so need no kernel."""

    def constant(self, array: Any) -> Any:
        return array

    def rows_summed(self, step: Any) -> Any:
        if step.primitive.name == "reduce_sum":
            axes = step.params["axes"]
        elif step.primitive.name == "reduce" and _only_adds(step):
            axes = step.params["dimensions"]
        else:
            return None
        shape = step.invars[0].aval.shape
        # Sums along any other axis than the last overflow shared memory if there are many.
        along_rows = len(shape) > 1 and tuple(axes) == (len(shape) - 1,)
        floating = all(jnp.issubdtype(each.aval.dtype, jnp.floating) for each in step.outvars)
        return shape if along_rows and floating and shape[-1] > _MOST_FUSED else None

    def sweep(self, steps: list[Any], given: list[list[Any]]) -> list[list[Any]]:
        counts = [len(step.outvars) for step in steps]
        terms = [term for each, count in zip(given, counts, strict=True) for term in each[:count]]
        parts = (terms[i : i + _MOST_SUMS] for i in range(0, len(terms), _MOST_SUMS))
        totals = (total for part in parts for total in _sums(part, [np.ndim(part[0]) - 1]))
        return [list(islice(totals, count)) for count in counts]

    def step(self, step: Any, given: list[Any]) -> list[Any]:
        name = step.primitive.name
        axes = step.params["axes"] if name == "reduce_sum" else []
        if len(axes) == 1 and 0 < np.shape(given[0])[axes[0]] <= _MOST_FUSED:
            return [reduce(lax.add, jnp.unstack(given[0], axis=axes[0]))]
        programs = {key: self._replayed(step.params[key]) for key in _LOOPS.get(name, ())}
        return bind(step, given, **programs)

    def _replayed(self, program: Any) -> Any:
        return jax.make_jaxpr(lambda *given: replay(program, given, self))(*program.in_avals)


def _only_adds(step: Any) -> bool:
    """Whether a general reduction is a plain sum of each operand, as ``_sums`` makes."""
    count, inner = len(step.outvars), step.params["jaxpr"].jaxpr
    pairs = [[a, b] for a, b in zip(inner.invars[:count], inner.invars[count:], strict=True)]
    adds = [each.invars if each.primitive.name == "add" else None for each in inner.eqns]
    return adds == pairs and all(getattr(start, "val", None) == 0 for start in step.invars[count:])
