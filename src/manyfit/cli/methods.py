"""Estimators as the command line spells them: ``ols, biwls(prior_df=4)``."""

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

from manyfit.core.checks import nearest
from manyfit.estimators.catalogue import build, settings_of
from manyfit.estimators.contract import Estimator

_METHOD = re.compile(r"\s*([\w-]+)\s*(?:\(((?:[^()]|\([^()]*\))*)\))?\s*(?:,|$)")
_WORDS = {"true": True, "false": False, "none": None, "inf": float("inf")}


def estimators(
    methods: Sequence[str], shared: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
) -> dict[str, Estimator]:
    """Each of the ``shared`` settings goes to every method that takes it and lacks its own.

    So do the ``defaults``, but it is no mistake if no method takes one.
    """
    offered = {**(defaults or {}), **shared}
    built, taken = {}, {"family"} if shared.get("family") == "gaussian" else set()
    for text in methods:
        if not text.strip() or _METHOD.sub("", text):
            raise ValueError(
                f"--method cannot read {text!r}. Write, for example, ols,iwls or "
                "'biwls(prior_df=4)'."
            )
        for name, own in _METHOD.findall(text):
            known = settings_of(name)
            taken |= set(known)
            chosen = {key: value for key, value in offered.items() if key in known} | settings(own)
            if known.get("family") and "family" not in chosen:
                raise ValueError(f"The method {name!r} needs --family, such as --family gamma.")
            built[f"{name}({own.strip()})" if own.strip() else name] = build(name, chosen)
    for name in shared.keys() - taken:
        raise ValueError(
            f"No method among {', '.join(built)} takes the setting {name!r}.{nearest(name, taken)}"
        )
    return built


def settings(text: str) -> dict[str, Any]:
    """``a=1, b=word, c=[1, 2]``. Nothing here is run as code."""
    found = {}
    for part in filter(str.strip, re.split(r",(?=\s*[A-Za-z_][\w-]*\s*=)", text)):
        name, equals, value = part.partition("=")
        if not (equals and value.strip()):
            raise ValueError(f"A setting is written name=value, such as prior_df=4, not {part!r}.")
        try:
            parsed = _value(ast.parse(value.strip(), mode="eval").body)
        except (SyntaxError, TypeError, RecursionError, MemoryError):  # the last two: too deep
            parsed = value.strip()
        found[name.strip().replace("-", "_")] = parsed
    return found


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Name):
        return _WORDS.get(node.id.lower(), node.id)
    if isinstance(node, ast.List | ast.Tuple):
        return list(map(_value, node.elts))
    if isinstance(node, ast.Dict):
        return {_value(k): _value(v) for k, v in zip(node.keys, node.values, strict=True) if k}
    try:
        return ast.literal_eval(node)
    except ValueError:
        return ast.unparse(node)  # a term, such as log(dose)
