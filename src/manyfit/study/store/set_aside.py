"""Results that a changed study no longer gives are moved out of the way, and never deleted.

A redo has three steps, and a run can be killed, or raced by another shard, at any of them. The
study is copied as it stands; the manifest stops listing what has changed; and the files that it no
longer lists are cleared away. New results have new names, so the two can never be mixed.
"""

import dataclasses
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from manyfit.batch.files import publish
from manyfit.study.define.cells import Cell
from manyfit.study.store.audit import Change
from manyfit.study.store.folder import SET_ASIDE, Folder
from manyfit.study.store.manifest import Manifest, read_manifest


def place_of(root: Path, redo: int) -> Path:
    return root / SET_ASIDE / str(redo)


def without(stored: Manifest, changes: list[Change], current: Collection[str]) -> Manifest:
    """What is left after a redo. ``current`` are the ids of the cells that will be run."""
    anywhere = {change.estimator for change in changes}
    by_cell: dict[str, set[str | None]] = {}
    for change in changes:
        by_cell.setdefault(change.cell, set()).add(change.estimator)

    def rest(cell: Cell) -> Cell | None:
        # A dropped cell would show old results under a name that has come to mean something else.
        names = by_cell.get(cell.id, set()) if cell.id in current else anywhere
        if None in names or (cell.id not in current and names & cell.estimators.keys()):
            return None
        estimators, former, editions = (
            {name: item for name, item in table.items() if name not in names}
            for table in (cell.estimators, cell.former, cell.editions)
        )
        return dataclasses.replace(cell, estimators=estimators, former=former, editions=editions)

    cells, superseded = ([*filter(None, map(rest, c))] for c in (stored.cells, stored.superseded))
    return dataclasses.replace(stored, cells=cells, superseded=superseded, redone=stored.redone + 1)


def keep_copy(root: Path, stored: Manifest) -> None:
    """The whole study, as a folder that opens like any other."""
    place, folder = place_of(root, stored.redone + 1), Folder(root, stored.inference, True)
    for cell in stored.held.values():
        for name in folder.files(cell, cell.held):
            _link(root, name, place)
    publish(root, place / "manifest.json", stored.content(), replace=True)


def clear_away(root: Path, current: Manifest) -> None:
    """Remove the first name of each file that the latest redo has set aside."""
    place = place_of(root, current.redone)
    try:
        before = read_manifest(place)
    except ValueError:  # the copy is the user's, to keep or to break up
        return
    if before is None:
        return
    folder = Folder(root, before.inference, True)
    listed = {(c.id, c.series(name)) for c in current.held.values() for name in c.held}
    for cell in before.held.values():
        gone = [name for name in cell.held if (cell.id, cell.series(name)) not in listed]
        for name in folder.files(cell, gone):
            _link(root, name, place)  # a run that was still going may have written it since
            (root / name).unlink(missing_ok=True)


def _link(root: Path, name: str, place: Path) -> None:
    """A second name takes no room. Where the file system has none, the file is copied."""
    (place / name).parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError, FileNotFoundError):  # another shard has been here
        try:
            os.link(root / name, place / name)
        except OSError:
            if not (place / name).exists():
                publish(root, place / name, (root / name).read_bytes())
