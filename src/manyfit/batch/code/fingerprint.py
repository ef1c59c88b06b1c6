"""The fingerprint of a function: a digest of its traced program, constants included.

It is the same in every process with the same JAX, on any hardware. Names, comments, unused values
and the order of independent steps play no part in it.
"""

import hashlib
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from manyfit.batch.code.source import LIBRARIES, source_digest
from manyfit.numerics import kernels
from manyfit.numerics.kernels.plain import Plain

# JAX remembers the trace of a jitted helper or a loop's body by the function's identity, whatever
# has become of the values that it reads. It does not look there under a new value of this context.
_generation = jax.make_user_context()
_generations = itertools.count(1)
_MOST_GENERATIONS = 2000  # each leaves traces in JAX's caches that nothing will ask for again
_NAMES = ("name", "debug_info")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Fingerprint(NamedTuple):
    digest: str
    # What a program uses but does not contain: Python callbacks, and a caller's traced values.
    outside: tuple[Any, ...] = ()
    nested: bool = False  # whether JAX traces some of the user's functions on their own


def fingerprint(function: Callable[..., Any], *arguments: Any) -> tuple[Fingerprint, Any]:
    """Trace it now, and return also the shapes of its results."""

    def trace() -> tuple[Fingerprint, Any]:
        with kernels.using(Plain()):
            program, shapes = _trace(function, arguments)
        reader = _Reader()
        digest = _hash(reader.describe(program), reader.describe(jax.tree.structure(shapes)))
        return Fingerprint(digest, tuple(reader.outside), reader.nested), shapes

    if not (traced := trace())[0].nested:
        return traced
    if (generation := next(_generations)) % _MOST_GENERATIONS == 0:
        jax.clear_caches()
    with _generation(generation):
        return trace()


def call_as(known: tuple[Fingerprint, ...], function: Callable[[], Any]) -> Any:
    """Call ``function`` within a program that will be kept under these fingerprints.

    The program gets its own copy of every NumPy constant, which the user may later edit in place.
    """
    nested = any(each.nested for each in known)
    with _generation(tuple(each.digest for each in known)) if nested else nullcontext():
        program, shapes = _trace(function, ())
    constants = [c if isinstance(c, jax.Array) else np.array(c) for c in program.consts]
    return jax.tree.unflatten(
        jax.tree.structure(shapes), jax.core.eval_jaxpr(program.jaxpr, constants)
    )


def _trace(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, Any]:
    # A new lambda each time, or JAX would hand back its last trace.
    return jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*arguments)


def _hash(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class _Reader:
    """Describes each value in a program by the steps that lead to it."""

    def __init__(self) -> None:
        self.outside: list[Any] = []
        self.nested = False
        self._programs: dict[int, str] = {}
        loaded = (sys.modules[name] for name in LIBRARIES if name in sys.modules)
        self._libraries = tuple(folder + os.sep for each in loaded for folder in each.__path__)

    def describe(self, item: Any) -> Any:
        if isinstance(item, Jaxpr | ClosedJaxpr):
            if id(item) not in self._programs:
                self._programs[id(item)] = _hash(*self._results(item))
            return self._programs[id(item)]
        if isinstance(item, jax.tree_util.PyTreeDef):
            return self.describe([item.node_data(), item.children()])
        if isinstance(item, tuple | list):
            return [self.describe(each) for each in item]
        if isinstance(item, set | frozenset):
            return sorted(map(repr, item))
        if isinstance(item, np.ndarray | jax.Array):
            return self._constant(item)
        # A function here is a rule for derivatives or batching, which shows where it is applied.
        if callable(item) or hasattr(item, "call_wrapped"):
            return None
        return _ADDRESS.sub("", repr(item))

    def _constant(self, value: Any) -> Any:
        if isinstance(value, jax.core.Tracer):
            self.outside.append(object())
            return None
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            with jax.ensure_compile_time_eval():
                value = jax.random.key_data(value)
        array = np.asarray(value)
        return array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).hexdigest()

    def _results(self, program: Any) -> Iterator[Any]:
        jaxpr = getattr(program, "jaxpr", program)
        known: dict[Any, Any] = {}
        for i, variable in enumerate((*jaxpr.invars, *jaxpr.constvars)):
            known[variable] = i, str(variable.aval)
        for variable, value in zip(jaxpr.constvars, getattr(program, "consts", ()), strict=False):
            known[variable] = self._constant(value), str(variable.aval)
        if file := jaxpr.debug_info.func_filename:
            self.nested |= not file.startswith(self._libraries)

        def read(atom: Any) -> Any:
            literal = isinstance(atom, Literal)
            return (self._constant(atom.val), atom.aval.dtype.name) if literal else known[atom]

        for step in jaxpr.eqns:
            settings = {k: self.describe(v) for k, v in step.params.items() if k not in _NAMES}
            if "callback" in settings:
                self.outside.append(step.params["callback"])
                settings["callback"] = source_digest(step.params["callback"])
            inputs = map(read, step.invars)
            context = self.describe(step.ctx)  # JAX's settings at that step
            digest = _hash(step.primitive.name, sorted(settings.items()), context, *inputs)
            known.update((variable, (digest, i)) for i, variable in enumerate(step.outvars))
            if step.effects:
                yield digest
        yield from map(read, jaxpr.outvars)
