"""The results of a cell's ordinary Python, as a study keeps them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from manyfit.batch.engine import map_parts
from manyfit.core.estimate import Estimate
from manyfit.core.status import Status
from manyfit.study.define.setup import Setup
from manyfit.study.ordinary.answers import Answer
from manyfit.study.ordinary.program import Attempt, Method
from manyfit.study.ordinary.samples import Sample
from manyfit.study.run.judging import Judge
from manyfit.study.run.records import Replicates
from manyfit.study.run.supply import padded, room_for

_NUMBERS_PER_ROW = 16  # that scoring works on


def gathered(
    setup: Setup,
    method: Method,
    first: int,
    samples: Sequence[Sample | None],
    attempts: Sequence[Attempt | None],
) -> Replicates:
    """One estimator's answers. Where the scenario failed there is no sample, and no attempt."""
    names, count = method.covers or (), len(samples)
    numbers = np.full((len(Estimate._fields), len(names), count), np.nan)
    status, seconds = np.full(count, Status.RAISED, np.int8), np.full(count, np.nan)
    errors, warnings, answers = {}, {}, {}
    for i, attempt in enumerate(attempts):
        if attempt is None:
            continue
        seconds[i] = attempt.seconds
        if attempt.warning:
            warnings[first + i] = attempt.warning
        if attempt.error:
            errors[first + i] = attempt.error
            status[i] = Status.CRASHED if attempt.crashed else Status.RAISED
            continue
        status[i] = status_of(answer := attempt.value, method)
        if status[i] == Status.OK:
            answers[i] = answer
            for j, name in enumerate(names):
                numbers[:, j, i] = answer.estimates[name]
    estimate, se, df, lower, upper, p_value = numbers
    found = _scores(setup, method.judge, samples, answers) if method.predicts else {}
    terms, truths = (*names, *found), [{} if s is None else setup.truths(s) for s in samples]
    return Replicates(
        first,
        terms,
        np.vstack([estimate, *found.values()]),
        np.array([[each.get(term, np.nan) for each in truths] for term in terms], float),
        se,
        np.where(np.isnan(df), np.inf, df),
        status,
        lower,
        upper,
        p_value,
        seconds,
        errors,
        warnings,
        not setup.named_truths and names == method.asked.unnamed,
    )


def status_of(answer: Answer, method: Method) -> Status:
    """An estimate that is absent or not finite is a failure, as it is in compiled code."""
    names = method.covers or ()
    whole = all(np.isfinite(answer.estimates.get(name, [np.nan])[0]) for name in names)
    if method.predicts:
        whole &= answer.predictions is not None and not np.isnan(answer.predictions).all()
    return Status(answer.status or (Status.OK if whole else Status.NOT_CONVERGED))


def _scores(
    setup: Setup, judge: Judge, samples: Sequence[Any], answers: Mapping[int, Answer]
) -> dict[str, np.ndarray]:
    """Test sets are scored in batches, filled up to a few sizes with rows of weight zero."""
    alike: dict[int, dict[int, list[np.ndarray]]] = {}
    for i, answer in answers.items():
        test, mean = samples[i].test, np.asarray(answer.predictions)
        y = np.asarray(test.columns(setup.source.terms)[judge.response], float)
        weights = test.data.get("weights", 1.0) if test.arrays else 1.0
        row = y, np.where(np.isnan(y), 0.0, weights), mean
        size = room_for(len(y))
        alike.setdefault(size, {})[i] = [padded(a, size - len(y), 0) for a in row]
    found = {name: np.full(len(samples), np.nan) for name in judge.names}
    for size, members in alike.items():
        rows = tuple(map(np.stack, zip(*members.values(), strict=True)))
        (scored,) = map_parts(judge, rows, row_numbers=_NUMBERS_PER_ROW * size, threads=1)
        for name, values in scored.items():
            found[name][list(members)] = values
    return found
