"""A stored study's manifest, and the checks that keep different studies out of one folder."""

import dataclasses
import json
import platform
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.batch.engine import Task, map_rows
from manyfit.batch.layout import engine_settings
from manyfit.core.loop import Solver
from manyfit.core.status import Status
from manyfit.study.binding import Binder, Setup
from manyfit.study.cells import Cell
from manyfit.study.definition import Point, name_of
from manyfit.study.files import publish
from manyfit.study.folder import KINDS, Folder
from manyfit.study.jobs import Job, perform
from manyfit.study.replication import Estimates, Source
from manyfit.study.settings import describe, differences, mentions

FORMAT, VERSION = "manyfit-study", 1
_RECOMPUTED = 256  # replications a cell, to notice that the user's code has changed
_DRAWS_CHECKED = 16
_MOST_SHOWN = 8


@dataclass(frozen=True)
class Manifest:
    definition: dict[str, Any]
    estimates: bool  # whether they are kept, or only summaries
    libraries: list[dict[str, str]]  # every set of versions that has written here
    cells: list[Cell]

    def content(self) -> bytes:
        statuses = {int(status): status.name for status in Status}
        head = {"format": FORMAT, "format_version": VERSION, "statuses": statuses}
        table = head | vars(self) | {"cells": [vars(cell) for cell in self.cells]}
        return json.dumps(table, indent=1, allow_nan=False).encode() + b"\n"


def read_manifest(root: Path) -> Manifest | None:
    path = root / "manifest.json"
    used = [kind for kind in KINDS if (root / kind).exists()]
    try:
        table = json.loads(path.read_bytes())
        if table["format"] != FORMAT:
            raise KeyError("format")
        if table["format_version"] == VERSION:
            known = [field.name for field in dataclasses.fields(Cell)]
            cells = [Cell(**{name: cell[name] for name in known}) for cell in table["cells"]]
            return Manifest(table["definition"], table["estimates"], table["libraries"], cells)
    except FileNotFoundError:
        if not used:
            return None
        raise ValueError(
            f"{root} has a folder {used[0]!r} but no manifest.json to say what it holds. "
            "Restore the manifest, or use another folder."
        ) from None
    except (ValueError, KeyError, TypeError):
        raise ValueError(
            f"{path} is damaged, or is not a study's manifest. Restore it, or use another folder."
        ) from None
    raise ValueError(
        f"{root} is stored in format version {table['format_version']}, and this release of "
        f"manyfit reads version {VERSION}. Upgrade manyfit."
    )


def _libraries() -> dict[str, str]:
    names = ("manyfit", "jax", "jaxlib", "numpy", "scipy", "pyarrow")
    return {name: version(name) for name in names} | {"python": platform.python_version()}


class _Fingerprint(Task):
    source: Source

    def __call__(self, number: Array, solver: Solver) -> tuple[Array, int]:
        """Sums with no cancellation, in which every value of the data has its own weight."""
        draw = self.source.draw(number)
        parts = [part for part in (*vars(draw.data).values(), draw.truth) if part is not None]
        flat = [jnp.nan_to_num(part.ravel(), posinf=1, neginf=-1) for part in parts]
        sums = [jnp.sum(abs(a) * (2 + jnp.sin(jnp.arange(len(a)) + jnp.sign(a)))) for a in flat]
        return jnp.stack(sums), 0


def _fingerprint(setup: Setup) -> list[float]:
    numbers = np.arange(_DRAWS_CHECKED, dtype=np.uint64)
    sums = map_rows(_Fingerprint(setup.source), numbers, row_numbers=setup.cell.n * setup.cell.p)
    return np.nan_to_num(sums.sum(axis=0)).tolist()


def _disagreement(stored: Estimates, fresh: Estimates) -> str | None:
    if stored.terms != fresh.terms:
        return f"it reported {', '.join(stored.terms)} and now reports {', '.join(fresh.terms)}"
    # Another machine may round its way to one more iteration.
    rows = [term != "iterations" for term in stored.terms]
    old, new = (np.vstack([each.estimate[rows], each.se]) for each in (stored, fresh))
    typical = np.median(abs(np.nan_to_num(old, posinf=0, neginf=0)), axis=1, keepdims=True)
    same = np.isclose(new, old, rtol=1e-6, atol=1e-6 * typical + 1e-300, equal_nan=True).all(axis=0)
    return None if same.all() else f"replication {stored.first + same.argmin()} comes out otherwise"


class Registrar:
    """Admits a study to a folder. It writes nothing until there is a chunk to store."""

    def __init__(self, binder: Binder, setups: list[Setup], folder: Folder) -> None:
        self._binder, self._folder = binder, folder
        self._setups = {setup.cell.id: setup for setup in setups}
        self._checks: dict[str, list[float]] = {}
        self._seen = read_manifest(folder.root)
        self._admit(self._seen)

    def _data_checks(self, setup: Setup) -> list[float]:
        cell = setup.cell
        if cell.id not in self._checks:
            self._checks[cell.id] = _fingerprint(setup) if mentions(cell.scenario, "code") else []
        return self._checks[cell.id]

    def adopt(self, cell: Cell) -> Cell:
        """The cell with the chunk size that its stored files were cut to."""
        return dataclasses.replace(cell, chunk=self._chunk_sizes.get(cell.id, cell.chunk))

    def _admit(self, stored: Manifest | None) -> None:
        self._chunk_sizes = {cell.id: cell.chunk for cell in stored.cells} if stored else {}
        if stored is None:
            return
        pairs = self._comparable(stored.cells)
        changes = [line for old, new in pairs for line in _changes(old, new.cell)]
        if not pairs:
            now = describe(self._binder.definition.scenario)
            changes = [f"none of the stored cells is a cell of the scenario {json.dumps(now)}"]
        if not changes:
            upgraded = all(used["manyfit"] != version("manyfit") for used in stored.libraries)
            changes = next(filter(None, (self._recompute(*pair, upgraded) for pair in pairs)), [])
        if changes:
            lines = "".join(f"\n  {line}" for line in list(dict.fromkeys(changes))[:_MOST_SHOWN])
            raise ValueError(
                f"{self._folder.root} holds a different study:{lines}\nNothing was changed. "
                "Use another folder, or give a changed estimator a new name to add it."
            )

    def _comparable(self, cells: list[Cell]) -> list[tuple[Cell, Setup]]:
        """Stored cells beside today's, and any dropped cell that alone can vouch for something."""
        pairs = [(cell, self._setups[cell.id]) for cell in cells if cell.id in self._setups]
        vouched = {name for cell, _ in pairs for name in ("", *cell.estimators, *cell.former)}
        for cell in cells:
            names = {
                "",
                *(cell.estimators | cell.former).keys() & self._binder.definition.estimators,
            }
            if not names <= vouched:
                try:
                    pairs.append((cell, self._binder.bind(Point(cell.values, cell.labels))))
                except ValueError:
                    continue
                vouched |= names
        return pairs

    def _recompute(self, old: Cell, setup: Setup, upgraded: bool) -> list[str]:
        """What is in code, unlike what is in settings, can be compared only by running it."""
        where = f" in the cell [{name_of(old.labels)}]" if old.labels else ""
        checks = self._data_checks(setup)
        if len(checks) != len(old.checks) or not np.allclose(checks, old.checks, 1e-9, 0):
            return [f"the scenario's code draws other data{where}"]
        old = dataclasses.replace(old, estimators=old.former | old.estimators)
        shared = [name for name in setup.analyses if name in old.estimators]
        if not (upgraded or mentions([old.scenario, *map(old.estimators.get, shared)], "code")):
            return []
        samples = {name: self._folder.sample(old, name) for name in shared}
        changes = []
        for first in {sample.first for sample in samples.values() if sample}:
            these = {name: s for name, s in samples.items() if s and s.first == first}
            stop = min(first + min(_RECOMPUTED, old.chunk), *(s.stop for s in these.values()))
            job = Job(old.id, first, stop, tuple(these), False, stop - first)
            for name, fresh in perform(setup, job, self._folder.inference).estimates.items():
                if how := _disagreement(these[name].between(first, stop), fresh):
                    changes.append(f"the code behind estimators.{name} has changed:{where} {how}")
        return changes

    def register(self, cells: list[Cell]) -> None:
        """Add these cells to the manifest, keeping whatever else it lists."""
        root = self._folder.root
        while True:
            stored = read_manifest(root)
            if stored != self._seen:
                self._seen = stored
                self._admit(stored)
            if any(self.adopt(cell) != cell for cell in cells):
                raise ValueError(f"Another run has begun {root} with other chunks. Run this again.")
            merged = self._merged(stored or Manifest({}, True, [], []), cells)
            path = root / "manifest.json"
            if merged == stored or publish(root, path, merged.content(), replace=bool(stored)):
                self._seen = merged
                return

    def _merged(self, stored: Manifest, cells: list[Cell]) -> Manifest:
        earlier, listed = {cell.id: cell for cell in stored.cells}, []
        for cell in cells:
            old = earlier.pop(cell.id, None)
            with engine_settings():
                checks = old.checks if old else self._data_checks(self._setups[cell.id])
            # A folder lists all that it holds, but not what an abandoned run had hoped for.
            wanted = cell.replications
            if old and old.replications > wanted:
                held = self._folder.ranges(dataclasses.replace(cell, replications=old.replications))
                wanted = max([wanted, *(stop for _, stop in held)])
            known = old.former | old.estimators if old else {}
            listed.append(
                dataclasses.replace(
                    cell,
                    replications=wanted,
                    former={name: known[name] for name in known if name not in cell.estimators},
                    checks=checks,
                )
            )
        libraries = [used for used in stored.libraries if used != _libraries()] + [_libraries()]
        definition = describe(vars(self._binder.definition))
        return Manifest(definition, self._folder.keep, libraries, [*listed, *earlier.values()])


def _changes(old: Cell, new: Cell) -> list[str]:
    stored = old.former | old.estimators
    found = differences("seed", old.seed, new.seed)
    found += differences("scenario", old.scenario, new.scenario)
    for name in (name for name in new.estimators if name in stored):
        found += differences(f"estimators.{name}", stored[name], new.estimators[name])
    return found
