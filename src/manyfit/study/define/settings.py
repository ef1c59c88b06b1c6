"""Settings as a study gives them: filled in from a cell, built into values, and described."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from manyfit.core.checks import check_choice, choose
from manyfit.core.names import snake_case
from manyfit.core.text import printable
from manyfit.core.value import Value
from manyfit.estimators.contract import ESTIMATORS
from manyfit.families.links import LINKS, Link
from manyfit.scenarios.catalogue import KINDS
from manyfit.scenarios.designs import DESIGNS
from manyfit.scenarios.noise import CONTAMINATION, DISPERSIONS, ERRORS

_MOST_LISTED = 2000  # a larger array is described by its digest
_ABSENT = object()


@contextmanager
def within(place: str) -> Iterator[None]:
    """Say where in the study a mistake lies."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{printable(place)}: {error}") from error.__cause__


def _fields(cls: Any) -> dict[str, dataclasses.Field]:
    return {field.name: field for field in dataclasses.fields(cls)}


def _default(field: dataclasses.Field) -> Any:
    return (
        field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    )


def references(tree: Any) -> Iterator[str]:
    """The factors that settings name as "$factor"."""
    if isinstance(tree, str) and tree.startswith("$"):
        yield tree[1:]
    elif isinstance(tree, Value | Mapping | list | tuple):
        items = vars(tree) if isinstance(tree, Value) else tree
        for item in items.values() if isinstance(items, Mapping) else items:
            yield from references(item)


def fill(tree: Any, values: Mapping[str, Any]) -> Any:
    """Put a cell's values in. A setting whose factor the cell lacks goes back to its default."""
    if next(references(tree), None) is None:
        return tree
    if isinstance(tree, str):
        others = {name: value for name, value in values.items() if name != tree[1:]}
        return fill(values[tree[1:]], others) if tree[1:] in values else _ABSENT
    if isinstance(tree, Value):
        return construct(type(tree), fill(vars(tree), values))
    if isinstance(tree, Mapping):
        filled = {name: fill(item, values) for name, item in tree.items()}
        return {name: item for name, item in filled.items() if item is not _ABSENT}
    for item in tree:
        if fill(item, values) is _ABSENT:
            raise ValueError(f"This cell has no value for {item}.")
    return [fill(item, values) for item in tree]


def construct(cls: Any, table: Mapping[str, Any]) -> Any:
    """A value from a table of its settings, with its parts built too."""
    fields = _fields(cls)
    for name in table:
        if not fields:
            raise ValueError(f"{cls.__name__} takes no settings, but {name!r} was given.")
        check_choice("setting", name, fields)
    needed = [name for name, field in fields.items() if _default(field) is dataclasses.MISSING]
    if missing := [name for name in needed if name not in table]:
        raise ValueError(f"{cls.__name__} needs {' and '.join(missing)}.")
    return cls(**{name: _setting(fields[name], value) for name, value in table.items()})


def _setting(field: dataclasses.Field, value: Any) -> Any:
    kinds = field.metadata.get("kinds")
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
    if isinstance(value, str):
        return {"inf": math.inf, "-inf": -math.inf}.get(value, value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple) and any(isinstance(item, Value) for item in value):
        return value
    if isinstance(value, list | tuple) or (hasattr(value, "__array__") and not _is_key(value)):
        try:
            return np.asarray(value)
        except ValueError:
            raise ValueError("The rows must all have the same length.") from None
    return value


def _is_key(value: Any) -> bool:
    return str(getattr(value, "dtype", "")).startswith("key")


def describe(item: Any, kinds: Mapping[str, type] | None = None) -> Any:
    """Plain JSON, in the form that a study file would give it. Defaults are left out."""
    if item is None or isinstance(item, str | bool):
        return item
    if isinstance(item, int | float):
        return hashable(item) if math.isfinite(item) else str(item)
    if isinstance(item, Mapping):
        table = {str(name): describe(value) for name, value in item.items()}
        return table.pop("method") | table if isinstance(item.get("method"), Value) else table
    if isinstance(item, list | tuple | range) and len(item) <= _MOST_LISTED:
        return [describe(value) for value in item]
    if isinstance(item, Value):
        return _describe_value(item, kinds or {})
    if isinstance(item, partial):
        return {
            "function": describe(item.func),
            **describe(dict(enumerate(item.args)) | item.keywords),
        }
    if callable(item):
        return {"code": getattr(item, "__name__", type(item).__name__)}
    array = np.asarray(str(item) if _is_key(item) else item)
    if array.ndim == 0 and array.dtype == object:
        raise ValueError(f"A study cannot record the setting {item!r}: use numbers or text.")
    if array.size <= _MOST_LISTED:
        return describe(array.tolist())
    content = array.astype("<f8" if array.dtype.kind in "biuf" else str).tobytes()
    return {"shape": list(array.shape), "sha256": hashlib.sha256(content).hexdigest()}


def _describe_value(value: Value, kinds: Mapping[str, type]) -> Any:
    cls = type(value)
    if isinstance(value, Link) and LINKS.get(value.name) is value:
        return value.name
    place = f"{cls.__module__}:{cls.__name__}"
    heads = [
        *(
            {"kind": name}
            for table in (kinds, DESIGNS, ERRORS, DISPERSIONS, CONTAMINATION)
            for name, kind in table.items()
            if kind is cls
        ),
        *({"kind": name} for name, at in KINDS.items() if place == f"manyfit.scenarios.{at}"),
        *[{"method": snake_case(cls.__name__)}]
        * (cls in ESTIMATORS.values() and cls.is_built_in()),
        {"code": cls.__name__},
    ]
    settings = {}
    for name, field in _fields(cls).items():
        parts, default = field.metadata.get("kinds"), _default(field)
        given = describe(getattr(value, name), parts)
        if default is dataclasses.MISSING or given != describe(default, parts):
            settings[name] = given
    return heads[0] | settings


def mentions(description: Any, key: str) -> bool:
    """Whether a description holds ``key`` at any depth: "code" marks the user's own."""
    if isinstance(description, dict):
        return key in description or mentions(list(description.values()), key)
    return isinstance(description, list) and any(mentions(item, key) for item in description)


def digest(description: Any) -> str:
    """Sixteen hexadecimal digits. Draws and file names depend on them, so this never changes."""
    text = json.dumps(description, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def differences(place: str, stored: Any, given: Any) -> list[str]:
    if isinstance(stored, dict) and isinstance(given, dict):
        return [
            line
            for key in stored | given
            for line in differences(
                f"{place}.{key}", stored.get(key, _ABSENT), given.get(key, _ABSENT)
            )
        ]
    was, now = ("its default" if side is _ABSENT else brief(side) for side in (stored, given))
    return [] if stored == given else [f"{place} was {was} and is now {now}"]


def brief(description: Any) -> str:
    """A description as a short label."""
    if isinstance(description, dict):
        rest = dict(description)
        head = next((rest.pop(k) for k in ("kind", "method", "code") if k in rest), "")
        inside = ", ".join(f"{name}={brief(value)}" for name, value in rest.items())
        return f"{head}({inside})" if inside else str(head)
    if isinstance(description, list):
        shown = ", ".join(map(brief, description[:8]))
        return f"({shown})" if len(description) <= 8 else f"({shown}, … {digest(description)[:4]})"
    return str(description)
