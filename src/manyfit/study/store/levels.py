"""Stored cells whose labels have come to mean something else."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from manyfit.study.define.cells import Cell
from manyfit.study.define.definition import Definition
from manyfit.study.define.settings import describe, digest


def _named_levels(definition: Mapping[str, Any]) -> Iterator[tuple[tuple[str, Any], Any]]:
    """The factor and name of each named level or cell in a described study, and what it sets."""
    for factor, levels in definition.get("grid", {}).items():
        for name, level in levels.items() if isinstance(levels, dict) else ():
            yield (factor, name), level
    for cell in definition.get("cells", []):
        if "name" in cell:
            yield ("name", str(cell["name"])), {k: v for k, v in cell.items() if k != "name"}


def redefined(dropped: Iterable[Cell], before: Mapping[str, Any], study: Definition) -> set[str]:
    """The ids of those cells, no longer in ``study``, that would pass for a part of it.

    ``before`` describes the study as it last ran.
    """
    taken = {digest(point.labels) for point in study.points()}
    now: dict[tuple[str, str], list[Any]] = {}  # several listed cells can share a name
    for name, level in _named_levels(describe({"grid": study.grid, "cells": study.cells})):
        now.setdefault(name, []).append(level)
    edited = {name for name, level in _named_levels(before) if level not in now.get(name, [level])}

    def fits(cell: Cell, factor: str, level: Any) -> bool:
        several = isinstance(level, dict) and level.items() <= cell.values.items()
        return several or cell.values.get(factor) == level

    def misleads(cell: Cell) -> bool:
        names = {(factor, str(label)) for factor, label in cell.labels.items()} & now.keys()
        return digest(cell.labels) in taken or any(
            name in edited or not any(fits(cell, name[0], level) for level in now[name])
            for name in names
        )

    return {cell.id for cell in dropped if misleads(cell)}
