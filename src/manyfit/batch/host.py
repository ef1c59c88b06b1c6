"""Run an elementwise JAX function with NumPy, so that no size of input compiles anything.

The function is traced once, for one element. Its steps are then applied to arrays with two more
axes at the end, for data sets and for rows.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial, reduce
from itertools import count
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal, jaxpr_as_fun

from manyfit.batch.layout import engine_settings
from manyfit.numerics import kernels
from manyfit.numerics.kernels.plain import Plain

_BLOCK = 4096  # elements in each call of a compiled program
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}
_ALIKE = (
    "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atanh", "cbrt", "cos", "cosh", "exp",
    "exp2", "expm1", "log", "log1p", "pow", "sign", "sin", "sinh", "sqrt", "square", "tan", "tanh",
)  # fmt: skip
_FUNCTIONS: dict[str, Any] = {name: getattr(np, name) for name in _ALIKE} | {
    "add_any": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative,
    "max": np.maximum, "min": np.minimum, "is_finite": np.isfinite,
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal,
    "gt": np.greater, "ge": np.greater_equal,
    "and": np.bitwise_and, "or": np.bitwise_or, "not": np.invert,
    "copy": np.asarray, "stop_gradient": np.asarray,
}  # fmt: skip


def _with_numpy(equation: Any) -> Callable[..., Any] | None:
    """NumPy's function for one step, if it has one."""
    name, made = equation.primitive.name, equation.outvars[0].aval
    first = equation.invars[0].aval if equation.invars else made
    match name:
        case "div" if made.dtype.kind == "f":
            return np.divide
        case "integer_pow":
            return lambda x: x ** equation.params["y"]
        case "select_n" if first.dtype == bool:
            return lambda which, no, yes: np.where(which, yes, no)
        case "convert_element_type":
            return partial(np.asarray, dtype=made.dtype)
        case "broadcast_in_dim" if made.size == 1:
            return lambda x: np.reshape(x, made.shape + (np.shape(x)[-2:] or (1, 1)))
        case "bitcast_convert_type" if made.dtype.itemsize == first.dtype.itemsize:
            return lambda x: x.view(made.dtype)
        case "clamp":
            return lambda low, x, high: np.clip(x, low, high)
        case "one_minus_square":
            return lambda x: (1 - x) * (1 + x)
        case "polynomial":
            return lambda x, *terms: reduce(lambda total, term: total * x + term, terms[::-1])
        case "logistic":
            return lambda x: 1 / (1 + np.exp(-x))
        case "erf" | "erfc":
            from scipy import special

            return getattr(special, name)
    return _FUNCTIONS.get(name)


class _Step(NamedTuple):
    function: Any
    operands: list[int]  # places in the table of values
    results: list[int]


class HostFunction:
    """``function`` of arguments like these, which are pytrees of shapes or arrays for one element.

    A call takes their leaves, each with the two further axes, which may be of length 1.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        # Not the engine's settings, which start a device: a server may fork after it has loaded.
        with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"), kernels.using(Plain()):
            # A new function each time, since JAX would not see that a user's code has changed.
            self._traced = jax.make_jaxpr(lambda *given: function(*given))(*arguments)
        self._places, self._constants = count(), dict[int, Any]()
        self._inputs = [next(self._places) for _ in self._traced.in_avals]
        self._outputs: list[int] = []
        steps = list(self._inline(self._traced, self._inputs, self._outputs))
        # Only the steps that lead to a result, each with the values that it is the last to read.
        self._read, self._steps = set(self._outputs), list[tuple[_Step, set[int]]]()
        for step in reversed(steps):
            if self._read.intersection(step.results):
                self._steps.insert(0, (step, set(step.operands) - self._read))
                self._read.update(step.operands)
        self._needs_compiling = not all(step.function for step, _ in self._steps)

    def _inline(self, traced: Any, inputs: list[int], outputs: list[int]) -> Iterator[_Step]:
        """The steps, those of inner calls included. ``outputs`` gains the results' places."""

        def constant(value: Any) -> int:
            value = np.asarray(value)
            self._constants[made := next(self._places)] = value[..., None, None]
            return made

        def place(item: Any) -> int:
            literal = isinstance(item, Literal)
            return constant(np.asarray(item.val, item.aval.dtype)) if literal else known[item]

        jaxpr = traced.jaxpr
        known = dict(zip(jaxpr.invars, inputs, strict=True))
        known |= zip(jaxpr.constvars, map(constant, traced.consts), strict=True)
        for equation in jaxpr.eqns:
            operands, results = list(map(place, equation.invars)), list[int]()
            if inner := _CALLS.get(equation.primitive.name):
                yield from self._inline(equation.params[inner], operands, results)
            elif equation.outvars:
                results = [next(self._places) for _ in equation.outvars]
                yield _Step(_with_numpy(equation), operands, results)
            known |= zip(equation.outvars, results, strict=True)
        outputs += map(place, jaxpr.outvars)

    def __call__(self, *leaves: np.ndarray) -> list[np.ndarray]:
        """Each result, as an array that broadcasts to (data sets, rows)."""
        if self._needs_compiling:
            return self._in_blocks(leaves)
        values = self._constants | dict(zip(self._inputs, leaves, strict=True))
        with np.errstate(all="ignore"):
            for (function, operands, (result,)), finished in self._steps:
                values[result] = function(*[values[i] for i in operands])
                for i in finished:
                    del values[i]
        return [values[i].reshape(values[i].shape[-2:]) for i in self._outputs]

    @cached_property
    def _compiled(self) -> Callable[..., Any]:
        axes = [-1 if i in self._read else None for i in self._inputs]
        return jax.jit(jax.vmap(jaxpr_as_fun(self._traced), in_axes=axes))

    def _in_blocks(self, leaves: tuple[np.ndarray, ...]) -> list[np.ndarray]:
        """For a function with a step that NumPy lacks, such as a loop: one program of one size."""
        shape = np.broadcast_shapes(*(leaf.shape[-2:] for leaf in leaves))
        size, blocks = shape[0] * shape[1], []
        for begin in range(0, size, _BLOCK):
            at = np.unravel_index(np.minimum(np.arange(begin, begin + _BLOCK), size - 1), shape)
            given = [
                np.broadcast_to(leaf, leaf.shape[:-2] + shape)[..., at[0], at[1]]
                if i in self._read
                else leaf[..., 0, 0]
                for i, leaf in zip(self._inputs, leaves, strict=True)
            ]
            with engine_settings():
                blocks.append([np.ravel(np.asarray(part)) for part in self._compiled(*given)])
        return [np.concatenate(parts)[:size].reshape(shape) for parts in zip(*blocks, strict=True)]
