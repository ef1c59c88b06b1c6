"""Copies on disk of a long run's results in memory, from which the same study resumes.

A study has a folder named by all that its results depend on, so an edited one finds nothing. A
cell has one file, which is whole or absent and holds its replications from the first on. Two runs
of one study therefore write files that are equally good, and need no lock.
"""

import dataclasses
import io
import re
import shutil
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from manyfit import __version__
from manyfit.batch.files import publish
from manyfit.batch.folders import cache_folder
from manyfit.study.define.cells import Cell
from manyfit.study.define.settings import describe, digest
from manyfit.study.define.stamps import programs
from manyfit.study.store.memory import Held, MemoryStore

_SECONDS_BEFORE_FIRST = 5  # a shorter run writes nothing
_SECONDS_BETWEEN = 2
_MOST_SHARE_OF_TIME = 0.02  # slow saves are made less often
_ABANDONED_SECONDS = 30 * 24 * 3600
_FOLDER = re.compile(r"[0-9a-f]{16}")


class Checkpoints:
    """Enter it for a run and the delivery of its results. Only a clean exit removes the files."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell, self._root = tell, cache_folder() / "checkpoints"
        self._begun = time.monotonic()
        self._due = self._begun + _SECONDS_BEFORE_FIRST
        self._memory: MemoryStore | None = None
        self._cells: dict[str, Cell] = {}  # that have any results
        self._saved: dict[str, int] = {}
        self._warned = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is not None and time.monotonic() - self._begun >= _SECONDS_BEFORE_FIRST:
            self._save()
        if self._saved and error is not None:
            self._tell(f"Checkpoints are kept in {self._folder}: the same run resumes from them.")
        elif self._saved:
            shutil.rmtree(self._folder, ignore_errors=True)

    def resume(self, memory: MemoryStore, cells: dict[str, Cell], settings: Any) -> dict[str, Cell]:
        """Fill ``memory`` from an earlier run. ``settings`` are what else the results depend on.

        The cells come back with the replications that a target had called for by then.
        """
        self._memory, cells = memory, dict(cells)
        study = [_identity(cells[id]) for id in sorted(cells)]
        versions = __version__, jax.__version__, np.__version__
        self._folder = self._root / digest([study, describe(settings), versions])
        paths: list[Path] = []
        with suppress(OSError):
            self._root.chmod(0o700)  # which fails for a folder that is someone else's
            self._clear_abandoned()
            paths = sorted(self._folder.glob("*.zip"), reverse=True)
        for path in paths:
            if (id := path.name.partition("-")[0]) in cells and id not in self._saved:
                # A file that is damaged, or that another run has just replaced, is run again.
                with suppress(OSError, zipfile.BadZipFile, KeyError, ValueError, RuntimeError):
                    wanted, held = _unpack(path, cells[id])
                    cells[id] = self._cells[id] = dataclasses.replace(
                        cells[id], replications=wanted
                    )
                    memory.restore(cells[id], held)
                    self._saved[id] = held.summary.replications
        if self._saved:
            done, total = sum(self._saved.values()), sum(c.replications for c in cells.values())
            self._tell(f"Resuming from checkpoints: {done:,} of {total:,} replications are done.")
        return cells

    def advanced(self, cell: Cell) -> None:
        self._cells[cell.id] = cell
        if (now := time.monotonic()) >= self._due:
            self._save()
            # The first save loads pyarrow, which says nothing of what the next will cost.
            cost = 0 if self._due <= self._begun + _SECONDS_BEFORE_FIRST else time.monotonic() - now
            self._due = time.monotonic() + max(_SECONDS_BETWEEN, cost / _MOST_SHARE_OF_TIME)

    def _save(self) -> None:
        if self._memory is None or not self._cells:
            return
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            self._root.chmod(0o700)
            if not self._folder.exists():  # a twin of this run has finished, and removed it
                self._saved = {}
            for cell in self._cells.values():
                if (done := self._memory.done(cell)) > self._saved.get(cell.id, 0):
                    self._replace(cell, done, _pack(cell, self._memory.held(cell)))
        except OSError as error:
            if not (self._warned or isinstance(error, FileNotFoundError)):
                self._warned = True
                self._tell(
                    f"No checkpoints can be written in {self._root}, so a stopped run will lose "
                    "its work. Store it with --out, or set MANYFIT_CACHE_DIR."
                )

    def _replace(self, cell: Cell, done: int, content: bytes) -> None:
        def path(done: int) -> Path:
            return self._folder / f"{cell.id}-{done:012d}.zip"

        publish(self._folder, path(done), content, replace=True)
        earlier, self._saved[cell.id] = self._saved.get(cell.id, 0), done
        path(earlier).unlink(missing_ok=True)

    def _clear_abandoned(self) -> None:
        for folder in self._root.iterdir():
            if _FOLDER.fullmatch(folder.name) and folder != self._folder:
                with suppress(FileNotFoundError):
                    if time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                        shutil.rmtree(folder, ignore_errors=True)


def _identity(cell: Cell) -> dict[str, Any]:
    """Its settings, and what the user's code computes. Labels change no result."""
    return vars(cell) | {"labels": None, "stamps": programs(cell.stamps)}


def _pack(cell: Cell, held: Held) -> bytes:
    from manyfit.study.store import parquet

    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("wanted", str(cell.replications))
        archive.writestr("summary", parquet.pack_summary("", 0, held.summary))
        for first, chunk in held.estimates.items():
            for i, name in enumerate(sorted(cell.estimators)):
                packed = parquet.pack_estimates("", cell.id, name, chunk[name])
                archive.writestr(f"{first}-{i}", packed)
    return content.getvalue()


def _unpack(path: Path, cell: Cell) -> tuple[int, Held]:
    from manyfit.study.store import parquet

    with zipfile.ZipFile(path) as archive:
        firsts = [int(name[:-2]) for name in archive.namelist() if name.endswith("-0")]
        estimates = {
            first: {
                name: parquet.unpack_estimates(archive.read(f"{first}-{i}"))
                for i, name in enumerate(sorted(cell.estimators))
            }
            for first in firsts
        }
        summary = parquet.unpack_summary(archive.read("summary"))
        return int(archive.read("wanted")), Held(summary, estimates)
