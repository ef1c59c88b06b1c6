"""A range of one cell's replications, computed."""

from collections.abc import Collection

from manyfit.study.define.binding import Setup
from manyfit.study.run.records import Replicates
from manyfit.study.run.replication import replicate


def compute(
    setup: Setup,
    names: Collection[str],
    first: int,
    stop: int,
    *,
    threads: int | None = None,
    on_device: bool = False,
) -> dict[str, Replicates]:
    options = {"row_numbers": setup.row_numbers, "threads": threads, "code": setup.code(names)}
    results = replicate(setup.task(names), first, stop, on_device=on_device, **options)
    return dict(zip(sorted(names), results, strict=True))
