"""Key compiled programs on what a user's code computes, where JAX would key them on its identity.

A value that holds no code of the user's passes through untouched.
"""

import copy
import dataclasses
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache
from typing import Any, NoReturn, TypeVar
from weakref import WeakValueDictionary

import jax

from manyfit.batch.code.fingerprint import Fingerprint, call_as, fingerprint
from manyfit.batch.code.frozen import refuse_frozen_draws
from manyfit.batch.code.source import in_library
from manyfit.core.value import Value, static

T = TypeVar("T")
V = TypeVar("V", bound=Value)
Code = tuple[Fingerprint, ...]  # of all the user's code in a value, so empty if there is none

_steady: set[str] = set()  # programs that have been seen to hold no frozen random numbers


def is_users(item: Any) -> bool:
    """Whether this is a function or class of the user's."""
    return callable(item) and not in_library(item)


def _outline(item: Any) -> Iterator[Any]:
    """A tree's classes and static settings, one by one."""
    if isinstance(item, jax.tree_util.PyTreeDef):
        yield from _outline((item.node_data(), item.children()))
    elif isinstance(item, tuple | list):
        yield len(item)
        for each in item:
            yield from _outline(each)
    elif isinstance(item, Value):  # in a static field
        yield from _outline(jax.tree.flatten(item))
    else:
        yield item


def users_code(tree: Any) -> list[Any]:
    """The user's functions and classes in a tree."""
    return list(filter(is_users, _outline(jax.tree.structure(tree))))


@lru_cache(maxsize=256)
def _holds_code(structure: Any) -> bool:
    return any(map(is_users, _outline(structure)))


def holds_code(tree: Any) -> bool:
    return _holds_code(jax.tree.structure(tree))


def users_fields(value: Value) -> Iterator[tuple[Any, Any]]:
    """Each piece of the user's code in a value, with the type that its field declares."""
    if is_users(type(value)):
        yield value, None
        return
    for field in dataclasses.fields(value):  # type: ignore[arg-type]
        item = getattr(value, field.name)
        if isinstance(item, Value):
            yield from users_fields(item)
        elif is_users(item) or holds_code(item):
            yield item, field.type


def traced(run: Callable[..., Any], tree: Any, *arguments: Any) -> tuple[Code, Any]:
    """The code that ``run(tree, *arguments)`` calls, as it is now, and the shapes it returns."""
    if not holds_code(tree):
        return (), jax.eval_shape(run, tree, *arguments)
    found, shapes = fingerprint(run, tree, *arguments)
    if found.digest not in _steady:
        refuse_frozen_draws(
            users_code(tree), lambda: fingerprint(run, tree, *arguments)[0].digest == found.digest
        )
        _steady.add(found.digest)
    return (found,), shapes


def identify(run: Callable[..., Any], tree: Any, *arguments: Any) -> Code:
    return traced(run, tree, *arguments)[0] if holds_code(tree) else ()


def withdrawn(value: V, refuse: Callable[..., NoReturn]) -> V:
    """A copy that calls ``refuse`` in place of any of the user's code."""
    if is_users(type(value)):
        refuse()
    result = copy.copy(value)
    for name, item in vars(value).items():
        if isinstance(item, Value):
            vars(result)[name] = withdrawn(item, refuse)
        elif is_users(item) or holds_code(item):
            vars(result)[name] = refuse
    return result


class Identity:
    """One object for all the trees that compute the same, with the structure of the latest.

    An earlier tree's functions may have come to compute something else.
    """

    structure: Any
    code: Code


_identities: WeakValueDictionary[Any, Identity] = WeakValueDictionary()


class Pinned(Value):
    """A tree as the argument of a compiled program, which is reused while its code is the same."""

    leaves: list[Any]
    identity: Identity = static()


def pin(tree: T, code: Code) -> T | Pinned:
    if not code:
        return tree
    leaves, structure = jax.tree.flatten(tree)
    ours = (each for each in _outline(structure) if not is_users(each))
    settings = (each for each in ours if isinstance(each, Hashable))
    identity = _identities.setdefault((code, *settings), Identity())
    identity.structure, identity.code = structure, code
    return Pinned(leaves, identity)


def unpinned(tree: T | Pinned, use: Callable[[T], Any]) -> Any:
    """``use(tree)``, inside the compiled program."""
    if not isinstance(tree, Pinned):
        return use(tree)
    identity = tree.identity
    return call_as(identity.code, lambda: use(jax.tree.unflatten(identity.structure, tree.leaves)))
