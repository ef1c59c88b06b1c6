"""Settings as a study gives them: filled in from a cell, and described."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from manyfit.core.value import Value
from manyfit.estimators.contract import ESTIMATORS
from manyfit.estimators.settings import REQUIRED, construct, defaults_of, hashable, is_key
from manyfit.families.base import FAMILIES, FunctionFamily
from manyfit.families.links import LINKS, Link
from manyfit.scenarios.base import SCENARIOS
from manyfit.scenarios.designs import DESIGNS
from manyfit.scenarios.noise import CONTAMINATION, DISPERSIONS, ERRORS
from manyfit.scenarios.regression import PARTS

_MOST_LISTED = 2000  # a larger array is described by its digest
_ABSENT = object()
_KINDS: list[Any] = [SCENARIOS, FAMILIES, DESIGNS, ERRORS, DISPERSIONS, CONTAMINATION, PARTS]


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


def describe(item: Any) -> Any:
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
        return _describe_value(item)
    if isinstance(item, partial):
        return {
            "function": describe(item.func),
            **describe(dict(enumerate(item.args)) | item.keywords),
        }
    if callable(item):
        return {"code": getattr(item, "__name__", type(item).__name__)}
    array = np.asarray(str(item) if is_key(item) else item)
    if array.ndim == 0 and array.dtype == object:
        raise ValueError(f"A study cannot record the setting {item!r}: use numbers or text.")
    if array.size <= _MOST_LISTED:
        return describe(array.tolist())
    content = array.astype("<f8" if array.dtype.kind in "biuf" else str).tobytes()
    return {"shape": list(array.shape), "sha256": hashlib.sha256(content).hexdigest()}


def _describe_value(value: Value) -> Any:
    if isinstance(value, Link) and LINKS.get(value.name) is value:
        return value.name
    described = _heading(type(value))
    for name, default in defaults_of(type(value)).items():
        given = describe(vars(value)[name])
        if default is REQUIRED or given != describe(default):
            described[name] = given
    return described


def _heading(cls: type[Value]) -> dict[str, Any]:
    """One of ours by the name that a file gives it, and any other class as the user's code."""
    tables = {"method": [ESTIMATORS], "kind": _KINDS} if cls.is_built_in() else {}
    for key, registries in tables.items():
        for registry in registries:
            for name, registered in registry.items():
                if registered is cls:
                    return {key: name}
    return {"code": "Family" if cls is FunctionFamily else cls.__name__}  # as the user calls it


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
