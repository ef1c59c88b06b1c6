"""Whether today's code gives the results that a folder holds."""

import dataclasses
from collections.abc import Iterator
from contextlib import closing

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from manyfit.batch.engine import Task, map_rows
from manyfit.solve.passes import Solver
from manyfit.study.define.binding import Setup
from manyfit.study.define.cells import Cell
from manyfit.study.define.definition import name_of
from manyfit.study.define.settings import mentions
from manyfit.study.define.stamps import Verdict, compare
from manyfit.study.measures.summary import Summary
from manyfit.study.run.jobs import Job, run_locally
from manyfit.study.run.replication import Replicates, Sampler
from manyfit.study.store.folder import Folder

_SAMPLED, _MOST_RECOMPUTED = 256, 2**17  # replications a cell
_DRAWS_CHECKED = 16
_ROUNDING = 1e-6  # what another machine or compiler may make of the same fit
_OTHER_DATA = "the scenario's code draws other data"


class _DataSums(Task):
    source: Sampler

    def __call__(self, number: Array, solver: Solver) -> tuple[Array, int]:
        """Sums with no cancellation, in which every value of the data has its own weight."""
        draw = self.source.draw(number)
        parts = jax.tree.leaves((draw.data, draw.truth))
        flat = [jnp.nan_to_num(part.ravel(), posinf=1, neginf=-1) for part in parts]
        sums = [jnp.sum(abs(a) * (2 + jnp.sin(jnp.arange(len(a)) + jnp.sign(a)))) for a in flat]
        return jnp.stack(sums), 0


def data_checks(setup: Setup) -> list[float]:
    """The ``checks`` of a cell in the manifest."""
    if not mentions(setup.cell.scenario, "code"):
        return []
    numbers, size = np.arange(_DRAWS_CHECKED, dtype=np.uint64), setup.cell.n * setup.cell.p
    sums = map_rows(_DataSums(setup.source), numbers, row_numbers=size, code=setup.code([]))
    return np.nan_to_num(sums.sum(axis=0)).tolist()


def changed_code(old: Cell, setup: Setup, folder: Folder) -> list[str]:
    """A line for each part of a stored cell, whose settings are the same, that has changed."""
    where = f" in the cell [{name_of(old.labels)}]" if old.labels else ""
    now, held = setup.cell.stamps, old.former | old.estimators
    scenario = compare(old.stamps.get("scenario"), now["scenario"])
    if scenario is Verdict.EDITED:
        return [_OTHER_DATA + where]
    if scenario is not Verdict.SAME:
        checks = data_checks(setup)
        if len(checks) != len(old.checks) or not np.allclose(checks, old.checks, 1e-9, 0):
            return [_OTHER_DATA + where]

    verdicts = {
        name: compare(old.stamps.get("estimators", {}).get(name), stamp)
        for name, stamp in now["estimators"].items()
        if name in held
    }
    found = {n: "it computes something else" for n, v in verdicts.items() if v is Verdict.EDITED}
    names = [n for n, v in verdicts.items() if {v, scenario} != {Verdict.SAME}]
    if names and not found:
        unknown = Verdict.UNKNOWN in (scenario, *verdicts.values())
        most = _MOST_RECOMPUTED if unknown else _SAMPLED
        found = next(filter(None, _recomputed(old, setup, folder, names, most)), {})
    doubted = scenario is Verdict.UNKNOWN and mentions(old.scenario, "code")
    release = "this release of manyfit" + (", or the scenario's code," if doubted else "")
    return [
        f"the code behind estimators.{name} has changed:{where} {how}"
        if mentions(held[name], "code") or verdicts[name] is Verdict.EDITED
        else f"{release} has other results for estimators.{name}:{where} {how}"
        for name, how in found.items()
    ]


def _recomputed(
    old: Cell, setup: Setup, folder: Folder, names: list[str], most: int
) -> Iterator[dict[str, str]]:
    """For one stored range after another, how each estimator that differs does so."""
    whole = dataclasses.replace(old, estimators=old.former | old.estimators)
    spans: dict[tuple[int, int], list[str]] = {}
    for name in names:
        for span in _earliest(folder.estimated(whole, name), most):
            spans.setdefault(span, []).append(name)
    jobs = [Job(old.id, a, b, tuple(these), False, b - a) for (a, b), these in spans.items()]
    # Where only summaries were kept, each set of estimators has had its own.
    sets = [old, dataclasses.replace(old, estimators=setup.cell.estimators)]
    summed = {
        span
        for cell in (sets if most > _SAMPLED else [])
        for span in _earliest(folder.ranges(cell), most)
        if not folder.holds(cell, *span)
    }
    jobs += [Job(old.id, *span, tuple(names), True, 0) for span in sorted(summed)]

    analyses = {name: setup.analyses[name] for name in names}
    setups = {old.id: dataclasses.replace(setup, analyses=analyses)}
    with closing(run_locally(setups, jobs, folder.inference)) as results:
        for job, done in results:
            found = {
                name: _disagreement(folder.estimates_from(whole, name, job.first), fresh)
                for name, fresh in done.estimates.items()
            }
            for cell in sets:
                if done.summary and (stored := folder.summary_from(cell, job.first)):
                    found |= _other_sums(stored, done.summary, job)
            yield {name: how for name, how in found.items() if how}


def _earliest(spans: list[tuple[int, int]], most: int) -> Iterator[tuple[int, int]]:
    for first, stop in spans:
        if most > 0:
            yield first, min(stop, first + most)
        most -= stop - first


def _disagreement(stored: Replicates | None, fresh: Replicates) -> str | None:
    if stored is None:
        return None
    if stored.terms != fresh.terms:
        return f"it reported {', '.join(stored.terms)} and now reports {', '.join(fresh.terms)}"
    # Another machine may round its way to one more iteration.
    rows = [term != "iterations" for term in stored.terms]
    old, new = (
        np.vstack([each.estimate[rows], each.truth, each.se, each.df, each.status])
        for each in (stored.between(fresh.first, fresh.stop), fresh)
    )
    typical = np.median(abs(np.nan_to_num(old, posinf=0, neginf=0)), axis=1, keepdims=True)
    same = np.isclose(new, old, _ROUNDING, _ROUNDING * typical + 1e-300, equal_nan=True).all(axis=0)
    return None if same.all() else f"replication {stored.first + same.argmin()} comes out otherwise"


def _other_sums(stored: Summary, fresh: Summary, job: Job) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for key in fresh.keys if stored.replications == fresh.replications else ():
        _, name, other, term = key
        if name in stored.terms and not other and term != "iterations":
            old, new = (each.moment(key) or (0, 0, 0) for each in (stored, fresh))
            # A mean near zero is known only to the rounding of its terms, and likewise a spread.
            count, mean, squares = old
            slack = _ROUNDING * np.array([0, squares**0.5 / max(count, 1), _ROUNDING * mean * mean])
            if not np.isclose(new, old, _ROUNDING, np.nan_to_num(slack), equal_nan=True).all():
                found[name] = f"replications {job.first} to {job.stop - 1} come out otherwise"
    return found
