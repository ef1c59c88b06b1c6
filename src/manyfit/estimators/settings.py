"""Estimators, scenarios and their parts, from the tables that files and commands give."""

import dataclasses
import inspect
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol, get_args, runtime_checkable

import jax
import numpy as np

from manyfit.core.checks import check_choice, choose
from manyfit.core.each import Each, refuse_each
from manyfit.core.text import printable
from manyfit.core.value import Value
from manyfit.families.base import FAMILIES, Family

REQUIRED = inspect.Parameter.empty


@runtime_checkable
class _Array(Protocol):
    def __array__(self) -> np.ndarray: ...


@contextmanager
def within(place: str) -> Iterator[None]:
    """Say where a mistake lies."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{printable(place)}: {error}") from error.__cause__


def defaults_of(owner: Any) -> dict[str, Any]:
    """The settings of a class or a function, each with its default or ``REQUIRED``."""
    if dataclasses.is_dataclass(owner) and isinstance(owner, type):
        return {field.name: _default(field) for field in dataclasses.fields(owner)}
    if not callable(owner):
        raise ValueError(f"function must be a function, not {owner!r}.")
    found = inspect.signature(owner).parameters.values()
    return {p.name: p.default for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _default(field: dataclasses.Field) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return REQUIRED if field.default is dataclasses.MISSING else field.default


def check_settings(owner: str, given: Iterable[str], defaults: Mapping[str, Any]) -> None:
    for name in given:
        if not defaults:
            raise ValueError(f"{owner} takes no settings, but {name!r} was given.")
        check_choice("setting", name, defaults)
    if missing := [name for name in defaults if defaults[name] is REQUIRED and name not in given]:
        raise ValueError(f"{owner} needs {' and '.join(missing)}.")


def construct(cls: Any, table: Mapping[str, Any]) -> Any:
    """A value from a table of its settings, with its parts built too."""
    check_settings(cls.__name__, table, defaults_of(cls))
    fields = {field.name: field for field in dataclasses.fields(cls)}
    return cls(**{name: _setting(fields[name], value) for name, value in table.items()})


def _setting(field: dataclasses.Field, value: Any) -> Any:
    kinds = field.metadata.get("kinds", {})
    if Family in get_args(field.type):
        # Only ours stay as names. A name would hide the user's code from the checks for edits,
        # and would mean nothing on another machine.
        users = isinstance(value, str) and value in FAMILIES and not FAMILIES[value].is_built_in()
        kinds = FAMILIES if users or isinstance(value, Mapping) else {}
    if kinds and isinstance(value, Value):
        return construct(type(value), vars(value))
    if kinds and (isinstance(value, Mapping) or (isinstance(value, str) and value in kinds)):
        table = {"kind": value} if isinstance(value, str) else dict(value)
        with within(field.name):
            if "kind" not in table and len(kinds) > 1:
                raise ValueError(f"Give a kind: one of {', '.join(map(repr, kinds))}.")
            return construct(choose("kind", table.pop("kind", next(iter(kinds))), kinds), table)
    if field.type in (bool, "bool") and not isinstance(value, bool):
        raise ValueError(f"{field.name} must be true or false, not {value!r}.")
    with within(field.name):
        return hashable(value) if "static" in field.metadata else numeric(value)


def hashable(value: Any) -> Any:
    """A setting that chooses code. A whole number is an integer, however it was written."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(map(hashable, value))
    whole = isinstance(value, float) and value.is_integer() and abs(value) <= 2**53
    return int(value) if whole else value


def numeric(value: Any) -> Any:
    """A list of numbers as one array, so that it is one argument of the compiled program."""
    if isinstance(value, Each):
        refuse_each()
    if isinstance(value, str):
        return {"inf": math.inf, "-inf": -math.inf}.get(value, value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple) and any(isinstance(item, Value | str) for item in value):
        return value
    if isinstance(value, list | tuple | _Array) and not is_key(value):
        try:
            return np.asarray(value)
        except ValueError:
            raise ValueError("The rows must all have the same length.") from None
    return value


def is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
