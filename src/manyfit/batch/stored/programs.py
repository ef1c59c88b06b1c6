"""A compiled function that looks in memory, then on disk, before it traces anything."""

import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from manyfit.batch.stored import shelf
from manyfit.batch.stored.keys import Unnamed, key_of_program
from manyfit.batch.workarounds.programs import PROGRAMS, make_room
from manyfit.numerics import kernels

_lock = threading.Lock()


class _Slot:
    """Threads that want one program wait for the first, and others go ahead."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.program: Any = None


def program_for(
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    static: Any,
    device: Any,
    options: dict[str, Any],
) -> Callable[..., Any]:
    """``function(*arguments, static)``, compiled for arguments of these shapes on this device."""
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return lambda *given: function(*given, static)
    leaves, structure = jax.tree.flatten(arguments)
    shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    place = device.platform, device.device_kind, device.id
    identity = function, structure, shapes, static, place, type(kernels.current()), *options.items()
    with _lock:
        slot = PROGRAMS.setdefault(identity, _Slot())

    def compile_it() -> Any:
        def flat(*leaves: Any) -> Any:
            return function(*jax.tree.unflatten(structure, leaves), static)

        return jax.jit(flat, compiler_options=options).lower(*leaves).compile()

    with slot.lock:
        if slot.program is None:
            make_room()
            slot.program = _from_disk_or(compile_it, identity, device)
            PROGRAMS[identity] = slot  # making room empties it
    return lambda *given: slot.program(*jax.tree.leaves(given))


def _from_disk_or(compile_it: Callable[[], Any], identity: Any, device: Any) -> Any:
    # A program that comes from JAX's own cache loses its kernels when it is stored again.
    if not shelf.enabled() or jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return compile_it()
    try:
        key = key_of_program(identity, device.client.platform_version)
    except Unnamed:
        return compile_it()
    if (content := shelf.read(key)) is not None:
        if b"lapack_" in content:
            _load_lapack()
        try:
            executable, inputs, outputs = pickle.loads(content)
            return deserialize_and_load(executable, inputs, outputs, device.client, [device])
        except (pickle.PickleError, AttributeError, ImportError, RuntimeError):
            pass  # such as a class of the user's that this process knows by another name
    program = compile_it()
    # Not every program can be stored.
    with suppress(pickle.PickleError, AttributeError, TypeError, ValueError, RuntimeError):
        shelf.write(key, pickle.dumps(serialize(program)))
    return program


@cache
def _load_lapack() -> None:
    """jaxlib finds LAPACK only when it lowers a call to it. A stored program would call nothing."""
    jax.jit(jnp.linalg.cholesky).lower(jax.ShapeDtypeStruct((2, 2), jnp.float32))
