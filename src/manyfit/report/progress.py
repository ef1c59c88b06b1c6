"""A run's progress on standard error: a bar on a terminal, and plain lines in a log."""

import shutil
import time
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

from manyfit.batch import notice
from manyfit.report.stderr import on_terminal, say, stderr_optional
from manyfit.study.run.runner import Observer

_SECONDS_BETWEEN_LINES = 10


def in_bytes(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{size:.3g} {unit}"


def in_time(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 90 else str(timedelta(seconds=round(seconds)))


class Progress(Observer):
    def __init__(self, out: Path | None) -> None:
        self._out, self._total, self._done = out, 0, 0
        self._said = time.monotonic()
        self._first: tuple[float, int] | None = None
        self._bar: Any = None
        self._live = ExitStack()

    def __enter__(self) -> Self:
        if on_terminal():
            from rich import console, progress

            columns = progress.BarColumn(), progress.TextColumn("{task.description}", markup=False)
            bar = progress.Progress(
                *columns,
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._task = bar.add_task("Compiling", total=None)
            self._live.enter_context(notice.silenced())  # the bar says that itself
            with stderr_optional():
                bar.start()
                self._bar = bar
        return self

    def __exit__(self, *_: object) -> None:
        with self._live, stderr_optional():
            if self._bar is not None:
                self._bar.stop()

    def planned(self, replications: int, disk: int | None) -> None:
        self._total += replications
        line = f"Running {replications:,} replications."
        if self._out is not None and disk is not None:
            free = in_bytes(shutil.disk_usage(self._out).free)
            line += f" They will take about {in_bytes(disk)} in {self._out}, where {free} are free."
        if self._bar is None or disk is not None:
            say(line)

    def advanced(self, replications: int) -> None:
        now = time.monotonic()
        self._done += replications
        # The rate is taken from the first result on, since compiling says nothing of what is left.
        since, before = self._first = self._first or (now, self._done)
        line = f"{self._done:,} of {self._total:,} replications ({self._done / self._total:.0%})"
        if before < self._done < self._total:
            left = (self._total - self._done) * (now - since) / (self._done - before)
            line += f", about {in_time(left)} left"
        if self._bar is not None:
            self._bar.update(self._task, completed=self._done, total=self._total, description=line)
        elif now - self._said > _SECONDS_BETWEEN_LINES or self._done == self._total:
            self._said = now
            say(line)
