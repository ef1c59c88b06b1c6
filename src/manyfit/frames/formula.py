"""A formula's text as a response, terms and offsets."""

import math
import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor

from manyfit.frames.expressions import Expression
from manyfit.frames.sources import Source, quoted


class Term(NamedTuple):
    multiplier: float
    factors: tuple[int, ...]  # places in ``Formula.factors``; none for the intercept


class Formula(NamedTuple):
    response: Expression
    factors: list[Expression]
    terms: list[Term]
    offsets: list[Expression]


def parse(
    text: str, source: Source, namespace: Mapping[str, Any], reserved: Collection[str]
) -> Formula:
    """A dot stands for the columns outside the response, the offsets and ``reserved``."""

    def expression(factor: Factor) -> Expression:
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            return Expression.of_column(factor.expr, source)
        return Expression.parse(factor.expr, source, namespace)

    def is_offset(term: Any) -> bool:
        return any(factor.expr.startswith("offset(") for factor in term.factors)

    left, right = _sides(text, source, ())
    if len(left) != 1 or len(left[0].factors) != 1:
        raise ValueError(
            f"The formula {text!r} must have one response. Put arithmetic inside I(), as in "
            "I(successes / trials) ~ x with the trials as weights."
        )
    response = expression(left[0].factors[0])
    if any(is_offset(term) and len(term.factors) > 1 for term in right):
        raise ValueError(f"An offset cannot be part of an interaction, as it is in {text!r}.")
    offsets = [expression(term.factors[0]) for term in right if is_offset(term)]
    if "." in text:
        taken = {name for part in (response, *offsets) for name, _ in part.columns}
        free = [name for name in source.names if name and name not in {*taken, *reserved}]
        _, right = _sides(text, source, tuple(free))

    places: dict[Factor, int] = {}
    terms = []
    for term in (term for term in right if not is_offset(term)):
        numbers = [f for f in term.factors if f.eval_method is Factor.EvalMethod.LITERAL]
        named = [places.setdefault(f, len(places)) for f in term.factors if f not in numbers]
        terms.append(Term(math.prod(float(f.expr) for f in numbers), tuple(named)))
    if not terms:
        raise ValueError(f"The formula {text!r} has no terms to estimate.")
    factors = [expression(factor) for factor in places]
    if any(factor.text == response.text for factor in factors):
        raise ValueError(f"The response {response.text!r} is on both sides of the formula.")
    return Formula(response, factors, terms, offsets)


def _sides(text: str, source: Source, free: tuple[str, ...]) -> tuple[Any, Any]:
    try:
        parsed = _parsed(text, free)
    except (FormulaicError, SyntaxError) as error:
        reason = re.sub(r"\x1b\[[0-9;]*m|[⧚⧛]", "", str(error)).splitlines()[0]
        awkward = [name for name in source.names if name in text and quoted(name) not in text]
        hint = f" Write the column {awkward[0]!r} as {quoted(awkward[0])}." if any(awkward) else ""
        raise ValueError(f"The formula {text!r} cannot be read: {reason}{hint}") from None
    sides = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
    if not all(isinstance(side, formulaic.SimpleFormula) for side in sides):
        raise ValueError(f"A formula has the form 'response ~ a + b', not {text!r}.")
    return sides


@lru_cache(256)
def _parsed(text: str, free: tuple[str, ...]) -> Any:
    return formulaic.Formula(text, _context={"__formulaic_variables_available__": free})


@lru_cache(256)
def full_rank(
    terms: tuple[Term, ...], spanning: tuple[bool, ...]
) -> list[tuple[float, list[tuple[int, bool]]]]:
    """Products of factors that span the terms without overlap, and which factors lose a column.

    ``spanning`` marks the factors whose columns add up to a constant. Nothing else about them
    matters, so formulaic works the answer out on two rows of stand-ins.
    """
    stand_ins = {
        f"f{i}": pd.Categorical([0, 1]) if spans else np.zeros(2)
        for i, spans in enumerate(spanning)
    }
    text = " + ".join(["0", *(":".join(f"f{i}" for i in term.factors) or "1" for term in terms)])
    formula = formulaic.Formula(text, _ordering="none")
    spec: Any = formula.get_model_matrix(pd.DataFrame(stand_ins), output="numpy").model_spec
    return [
        (term.multiplier, [(int(f.factor.expr[1:]), f.reduced) for f in product.factors])
        for term, structure in zip(terms, spec.structure, strict=True)
        for product in structure.scoped_terms
    ]
