"""A stored study's manifest, and the checks that keep different studies out of one folder."""

import dataclasses
import json
import platform
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from manyfit.batch.files import publish
from manyfit.core.status import Status
from manyfit.study.define.binding import Binder, Setup
from manyfit.study.define.cells import Cell
from manyfit.study.define.definition import GridPoint
from manyfit.study.define.settings import describe, differences, digest
from manyfit.study.store.audit import changed_code, data_checks
from manyfit.study.store.folder import KINDS, Folder
from manyfit.study.store.levels import redefined

FORMAT, VERSION = "manyfit-study", 1
_MOST_SHOWN = 8


@dataclass(frozen=True)
class Manifest:
    definition: dict[str, Any]
    estimates: bool  # whether they are kept, or only summaries
    libraries: list[dict[str, str]]  # every set of versions that has written here
    cells: list[Cell]
    # Cells whose labels have come to mean something else. They return if they are wanted again.
    superseded: list[Cell] = dataclasses.field(default_factory=list)

    def content(self) -> bytes:
        statuses = {int(status): status.name for status in Status}
        head = {"format": FORMAT, "format_version": VERSION, "statuses": statuses}
        table = head | vars(self)
        return json.dumps(table, indent=1, allow_nan=False, default=vars).encode() + b"\n"


def read_manifest(root: Path) -> Manifest | None:
    path = root / "manifest.json"
    used = [kind for kind in KINDS if (root / kind).exists()]
    try:
        table = json.loads(path.read_bytes())
        if table["format"] != FORMAT:
            raise KeyError("format")
        if table["format_version"] == VERSION:
            head = table["definition"], table["estimates"], table["libraries"]
            return Manifest(*head, _cells(table["cells"]), _cells(table.get("superseded", [])))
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


def _cells(tables: list[dict[str, Any]]) -> list[Cell]:
    known = [field.name for field in dataclasses.fields(Cell)]
    return [Cell(**{name: table[name] for name in known if name in table}) for table in tables]


def _libraries() -> dict[str, str]:
    names = ("manyfit", "jax", "jaxlib", "numpy", "scipy", "pyarrow")
    return {name: version(name) for name in names} | {"python": platform.python_version()}


class Registrar:
    """Admits a study to a folder. It writes nothing until there is a chunk to store."""

    def __init__(self, binder: Binder, setups: list[Setup], folder: Folder) -> None:
        self._binder, self._folder = binder, folder
        self._setups = {setup.cell.id: setup for setup in setups}
        self._checks = cache(lambda id: data_checks(self._setups[id]))
        self._audited: set[str] = set()
        self._seen = read_manifest(folder.root)
        self._admit(self._seen)

    def adopt(self, cell: Cell) -> Cell:
        """The cell with the chunk size that its stored files were cut to."""
        return dataclasses.replace(cell, chunk=self._chunk_sizes.get(cell.id, cell.chunk))

    def _admit(self, stored: Manifest | None) -> None:
        held = stored.cells + stored.superseded if stored else []
        self._chunk_sizes = {cell.id: cell.chunk for cell in held}
        if stored is None:
            return
        pairs = self._comparable(held)
        changes = [line for old, new in pairs for line in _changes(old, new.cell)]
        if not pairs:
            now = describe(self._binder.definition.scenario)
            changes = [f"none of the stored cells is a cell of the scenario {json.dumps(now)}"]
        if not changes:
            changes = next(filter(None, (self._audit(*pair) for pair in pairs)), [])
        if changes:
            lines = "".join(f"\n  {line}" for line in list(dict.fromkeys(changes))[:_MOST_SHOWN])
            raise ValueError(
                f"{self._folder.root} holds a different study:{lines}\nNothing was changed. "
                "Use another folder, or give a changed estimator a new name to add it."
            )

    def _audit(self, old: Cell, setup: Setup) -> list[str]:
        """Once for each state of a cell, however often other runs rewrite the manifest."""
        if (state := digest([old.id, old.stamps])) in self._audited:
            return []
        self._audited.add(state)
        return changed_code(old, setup, self._folder)

    def _comparable(self, cells: list[Cell]) -> list[tuple[Cell, Setup]]:
        """Stored cells beside today's, and any dropped cell that alone can vouch for something."""
        pairs = [(cell, self._setups[cell.id]) for cell in cells if cell.id in self._setups]
        vouched = {name for cell, _ in pairs for name in ("", *cell.estimators, *cell.former)}
        for cell in cells:
            held = cell.estimators | cell.former
            names = {""} | (held.keys() & self._binder.definition.estimators)  # "" is the scenario
            if not names <= vouched:
                try:
                    pairs.append((cell, self._binder.bind(GridPoint(cell.values, cell.labels))))
                except ValueError:
                    continue
                vouched |= names
        return pairs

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
        earlier, listed = {cell.id: cell for cell in stored.cells + stored.superseded}, []
        for cell in cells:
            old = earlier.pop(cell.id, None)
            checks = old.checks if old else self._checks(cell.id)
            stamped = old.stamps.get("estimators", {}) if old else {}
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
                    stamps=cell.stamps | {"estimators": stamped | cell.stamps["estimators"]},
                )
            )
        libraries = [used for used in stored.libraries if used != _libraries()] + [_libraries()]
        definition = describe(vars(self._binder.definition))
        gone = {cell.id for cell in stored.superseded}
        gone |= redefined(earlier.values(), stored.definition, self._binder.definition)
        listed += [cell for cell in earlier.values() if cell.id not in gone]
        superseded = [cell for cell in earlier.values() if cell.id in gone]
        return Manifest(definition, self._folder.keep, libraries, listed, superseded)


def _changes(old: Cell, new: Cell) -> list[str]:
    stored = old.former | old.estimators
    found = differences("seed", old.seed, new.seed)
    found += differences("scenario", old.scenario, new.scenario)
    for name in (name for name in new.estimators if name in stored):
        found += differences(f"estimators.{name}", stored[name], new.estimators[name])
    return found
