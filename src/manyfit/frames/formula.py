"""A formula's text as a response, terms and offsets."""

import itertools
import keyword
import math
import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Factor, Token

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
        if factor.eval_method is Factor.EvalMethod.LOOKUP and _lookup(factor.expr, source):
            return Expression.of_column(factor.expr, source)
        return Expression.parse(factor.expr, source, namespace)

    def is_offset(term: Any) -> bool:
        return any(factor.expr.startswith("offset(") for factor in term.factors)

    left, right = _sides(text, source, ())
    _refuse_silent_slips(text, source)
    if len(left) != 1 or len(left[0].factors) != 1:
        raise ValueError(
            f"The formula {text!r} must have one response. Put arithmetic inside I(), as in "
            "I(successes / trials) ~ x with the trials as weights."
        )
    response = expression(left[0].factors[0])
    if any(is_offset(term) and len(term.factors) > 1 for term in right):
        raise ValueError(f"An offset cannot be part of an interaction, as it is in {text!r}.")
    offsets = [expression(term.factors[0]) for term in right if is_offset(term)]
    if "." in map(str, _tokens(text)):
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
        parsed = _parsed(_without_keywords(text, source), free)
    except (FormulaicError, SyntaxError) as error:
        reason = re.sub(r"\x1b\[[0-9;]*m|[⧚⧛]", "", str(error)).splitlines()[0]
        raise ValueError(
            f"The formula {text!r} cannot be read: {reason}{_quoting_hint(text, source)}"
        ) from None
    sides = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
    if text.rstrip().endswith("~") or not all(
        isinstance(s, formulaic.SimpleFormula) for s in sides
    ):
        raise ValueError(f"A formula has the form 'response ~ a + b', not {text!r}.")
    return sides


def _quoting_hint(text: str, source: Source) -> str:
    for name in source.names:
        if name in text and quoted(name) not in text and re.search(r"[^\w.]", name):
            return f" Write the column {name!r} as {quoted(name)}."
    return ""


def _without_keywords(text: str, source: Source) -> str:
    """Let ``log(yield)`` mean the column, though Python reserves the word."""
    if reserved := "|".join(filter(keyword.iskeyword, source.names)):
        pattern = rf"""("[^"]*"|'[^']*')|`({reserved})`|(`[^`]*`)|(?<![\w.])({reserved})\b"""
        for code in {str(token) for token in _tokens(text) if token.kind is Token.Kind.PYTHON}:
            text = text.replace(
                code, re.sub(pattern, lambda m: m[1] or m[3] or f"Q({m[2] or m[4]!r})", code)
            )
    return text


def _refuse_silent_slips(text: str, source: Source) -> None:
    """The grammar accepts ``- misspelt`` and ``x^2``, and makes nothing of either."""
    for token, following in itertools.pairwise([*_tokens(text), Token()]):
        name = str(token)
        if token.kind is Token.Kind.NAME and name != "." and _lookup(name, source):
            try:
                source.require(name)
            except ValueError as error:
                raise ValueError(f"{error}{_quoting_hint(text, source)}") from None
        single = token.kind in (Token.Kind.NAME, Token.Kind.PYTHON) and name != "."
        if single and str(following) in ("^", "**"):
            raise ValueError(
                f"In a formula {following} crosses terms. For a power of {name}, write "
                f"I({name} ** 2) or poly({name}, 2)."
            )


def _lookup(name: str, source: Source) -> bool:
    """Whether a bare name is meant as a column, and not as an attribute of one."""
    return name in source or name.partition(".")[0] not in source


@lru_cache(256)
def _tokens(text: str) -> list[Token]:
    return list(tokenize(text))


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

    def numeric(term: Term) -> frozenset[int]:
        return frozenset(i for i in term.factors if not spanning[i])

    # Only terms with the same numeric factors can overlap, and a wide formula has few such.
    contested = {numeric(term) for term in terms if any(spanning[i] for i in term.factors)}
    involved = [term for term in terms if numeric(term) in contested]
    products = {term: [[(i, False) for i in term.factors]] for term in terms}
    if involved:
        stand_ins = {
            f"f{i}": pd.Categorical([0, 1]) if spanning[i] else np.zeros(2)
            for term in involved
            for i in term.factors
        }
        text = " + ".join(":".join(f"f{i}" for i in term.factors) or "1" for term in involved)
        formula = formulaic.Formula(f"0 + {text}", _ordering="none")
        spec: Any = formula.get_model_matrix(pd.DataFrame(stand_ins), output="numpy").model_spec
        for term, structure in zip(involved, spec.structure, strict=True):
            products[term] = [
                [(int(f.factor.expr[1:]), f.reduced) for f in product.factors]
                for product in structure.scoped_terms
            ]
    return [(term.multiplier, product) for term in terms for product in products[term]]
