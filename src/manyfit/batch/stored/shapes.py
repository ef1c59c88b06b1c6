"""The shapes that our own code returns, kept on disk because only tracing it would tell."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax

from manyfit.batch.stored import shelf
from manyfit.batch.stored.keys import Unnamed, key_of_program


def shapes_of(function: Callable[..., Any], *arguments: Any) -> Any:
    """``jax.eval_shape``, for a function at the top of one of our modules."""
    leaves, structure = jax.tree.flatten(arguments)
    try:
        kinds = [str(jax.typeof(leaf)) for leaf in leaves]
        key = key_of_program("shapes", function, structure, kinds) if shelf.enabled() else None
    except (Unnamed, TypeError):  # JAX has a better message for a leaf that is no array
        key = None
    if key is not None and (content := shelf.read(key)) is not None:
        return pickle.loads(content)
    shapes = jax.eval_shape(function, *arguments)
    if key is not None:
        with suppress(pickle.PickleError, AttributeError, TypeError):
            shelf.write(key, pickle.dumps(shapes))
    return shapes
