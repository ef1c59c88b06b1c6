"""Replay a traced program, so that the sums over rows which can share a sweep do.

Estimators write each sum on its own: an objective here, a score and a curvature there. Every sum
whose terms are ready at the same moment is handed to the back end together, which reads the rows
once for all of them.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple, Protocol

import jax
from jax.extend.core import Literal

# A replay reads the settings of JAX's own steps, which a later version may rename.
CAN_REPLAY = jax.__version_info__ < (0, 13)

# With the setting that holds the program. Nothing is differentiated or vmapped after a replay.
_CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}


class Rules(Protocol):
    """A back end's way with steps. It may hold values in any form that it likes."""

    def constant(self, array: Any) -> Any: ...

    def rows_summed(self, step: Any) -> Any:
        """Something that steps have in common if they can share a sweep; otherwise None."""

    def sweep(self, steps: list[Any], given: list[list[Any]]) -> list[list[Any]]: ...

    def step(self, step: Any, given: list[Any]) -> list[Any]: ...


class Slot:
    """A value of the program, which is known once so many sweeps have been made."""

    def __init__(self, value: Any = None, sweeps: int = 0) -> None:
        self.value, self.sweeps = value, sweeps


class Planned(NamedTuple):
    step: Any
    given: list[Slot]
    results: list[Slot]
    after: int  # sweeps
    rows: Any


def replay(program: Any, given: Sequence[Any], rules: Rules) -> list[Any]:
    plan, results = planned(program, given, rules)
    carry_out(plan, rules)
    return [slot.value for slot in results]


def planned(program: Any, given: Sequence[Any], rules: Rules) -> tuple[list[Planned], list[Slot]]:
    """The steps in an order that puts the sums of each sweep together, and their results."""
    plan: list[Planned] = []
    results = _inline(program, [Slot(value) for value in given], rules, plan)
    plan = _needed(plan, results)
    if not program.effects:  # which must keep their order
        plan.sort(key=lambda each: (each.after, each.rows is not None, str(each.rows)))
    return plan, results


def carry_out(plan: list[Planned], rules: Rules) -> None:
    for (_, rows), together in groupby(plan, lambda each: (each.after, each.rows)):
        group = list(together)
        values = ([slot.value for slot in each.given] for each in group)
        steps = [each.step for each in group]
        # Outside a sweep, a step's values are read only once the steps before it have run.
        found = map(rules.step, steps, values) if rows is None else rules.sweep(steps, [*values])
        for each, outputs in zip(group, found, strict=True):
            for slot, value in zip(each.results, outputs, strict=True):
                slot.value = value


def _inline(program: Any, given: list[Slot], rules: Rules, plan: list[Planned]) -> list[Slot]:
    """Add the program's steps to the plan, with those of the functions that it calls."""
    jaxpr = program.jaxpr
    constants = [Slot(rules.constant(value)) for value in program.consts]
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *given], strict=True))

    def slots(variables: Sequence[Any]) -> list[Slot]:
        return [
            Slot(rules.constant(each.val)) if isinstance(each, Literal) else known[each]
            for each in variables
        ]

    for step in jaxpr.eqns:
        inputs = slots(step.invars)
        if step.primitive.name in _CALLS:
            results = _inline(step.params[_CALLS[step.primitive.name]], inputs, rules, plan)
        else:
            after, rows = max((slot.sweeps for slot in inputs), default=0), rules.rows_summed(step)
            results = [Slot(sweeps=after + (rows is not None)) for _ in step.outvars]
            plan.append(Planned(step, inputs, results, after, rows))
        known |= zip(step.outvars, results, strict=True)
    return slots(jaxpr.outvars)


def _needed(plan: list[Planned], results: list[Slot]) -> list[Planned]:
    """The steps that lead to a result. XLA could not drop an idle sum from a sweep."""
    wanted, needed = set(results), []
    for each in reversed(plan):
        if each.step.effects or not wanted.isdisjoint(each.results):
            wanted.update(each.given)
            needed.append(each)
    return needed[::-1]


def bind(step: Any, arrays: Sequence[Any], **changes: Any) -> list[Any]:
    """Apply the step to these arrays, with some of its settings changed."""
    with step.ctx.manager:
        settings = step.primitive.get_bind_params(step.params | changes)
        results = step.primitive.bind(*arrays, **settings)
    return results if step.primitive.multiple_results else [results]
