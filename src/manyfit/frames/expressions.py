"""One factor of a formula, such as ``log(dose)``: the columns it reads, and its value."""

import ast
import builtins
import re
import sys
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.stateful_transforms import stateful_eval

from manyfit.core.checks import nearest
from manyfit.frames.sources import Source, quoted
from manyfit.frames.transforms import FUNCTIONS, GROUPS, SEPARABLE

_BACKTICKS = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`""")
_ELEMENTWISE = {"where", "clip"}  # beside NumPy's ufuncs
TOO_DEEP = "An expression chains or nests too many operations. Make it a column."


def caller_namespace() -> Mapping[str, Any]:
    """The variables of the code that called this package."""
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "manyfit":
        frame = frame.f_back
    return ChainMap(dict(frame.f_locals), frame.f_globals)


@dataclass
class Expression:
    """``code`` calls its columns ``_0``, ``_1`` and so on, so that any name can be a column's."""

    text: str
    code: str = "_0"
    columns: list[tuple[str, bool]] = field(default_factory=list)  # each name, and if verbatim
    borrowed: dict[str, Any] = field(default_factory=dict)  # the caller's functions and constants
    calls: set[str] = field(default_factory=set)
    separable: bool = True  # certain not to mix the rows of different groups

    @staticmethod
    def of_column(name: str, source: Source) -> "Expression":
        source.require(name)
        return Expression(name, columns=[(name, False)])

    @staticmethod
    def parse(text: str, source: Source, namespace: Mapping[str, Any]) -> "Expression":
        expression = Expression(text)
        code = _BACKTICKS.sub(lambda match: match[1] or f"Q({match[2]!r})", text)
        try:
            tree = ast.parse(code.strip(), mode="eval")
        except SyntaxError as error:
            raise ValueError(
                f"{text!r} is neither a column nor a Python expression ({error.msg})."
                f"{nearest(text, source.names)}"
            ) from None
        expression.code = ast.unparse(_Resolver(expression, source, namespace).visit(tree))
        if not expression.columns:
            raise ValueError(f"{text} uses no column of the data.{nearest(text, source.names)}")
        return expression

    def evaluate(self, columns: list[pd.Series], state: dict[str, Any], groups: Any = None) -> Any:
        """``state`` holds the constants that transformations have learnt, and gains new ones."""
        if self.code == "_0":
            return columns[0]
        names = {**FUNCTIONS, **self.borrowed, GROUPS: groups}
        for i, (values, (_, verbatim)) in enumerate(zip(columns, self.columns, strict=True)):
            names[f"_{i}"] = values if verbatim else _for_arithmetic(values)
        try:
            with np.errstate(all="ignore"):  # a value outside a domain becomes a status
                return stateful_eval(self.code, names, None, state, None)
        except Exception as error:  # the user's code can raise anything
            reason = str(error).rstrip(".")
            hint = " A power is written **, not ^." if "^" in self.code else ""
            raise ValueError(f"{self.text} cannot be evaluated: {reason}.{hint}") from error


def _for_arithmetic(values: pd.Series) -> pd.Series:
    """Integers would overflow silently, and booleans would add as a logical or."""
    if isinstance(values.dtype, pd.CategoricalDtype) and not values.cat.ordered:
        values = values.astype(values.cat.categories.dtype)
    return values.astype(np.float64) if values.dtype.kind in "biuf" else values


class _Resolver(ast.NodeTransformer):
    """Decide what each name means: a column, else our function, else the caller's variable."""

    def __init__(self, found: Expression, source: Source, namespace: Mapping[str, Any]) -> None:
        self.found, self.source, self.namespace = found, source, namespace

    def _column(self, node: ast.expr, verbatim: bool = False) -> ast.expr | None:
        name = ast.unparse(node)
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                self.source.require(name)
            case ast.Name() | ast.Attribute() if name in self.source:
                pass
            case _:
                return None
        self.found.columns.append((name, verbatim))
        return ast.Name(f"_{len(self.found.columns) - 1}")

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if column := self._column(node):
            return column
        if node.id in FUNCTIONS and not np.isscalar(self.namespace.get(node.id)):
            return node
        if node.id in self.namespace:
            value = self.found.borrowed[node.id] = self.namespace[node.id]
            if getattr(value, "shape", ())[:1] == (self.source.size,):
                raise ValueError(
                    f"{node.id!r} in {self.found.text} is a variable of yours, not a column."
                    f"{nearest(node.id, self.source.names)} Make it one, so that its rows are "
                    "dropped and grouped with the others."
                )
        elif not isinstance(getattr(builtins, node.id, None), type):
            self.source.require(node.id)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if column := self._column(node):
            return column
        self.found.separable &= ast.unparse(node).startswith(("np.", "contr."))
        node.value = self._column(node.value, verbatim=True) or self.visit(node.value)
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        self.found.separable = False
        return node  # its names are its own

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.found.separable = False
        return self.generic_visit(node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        node.operand = self._operand(node.operand, isinstance(node.op, ast.Invert))
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        logical = isinstance(node.op, ast.BitAnd | ast.BitOr)
        node.left, node.right = (self._operand(side, logical) for side in (node.left, node.right))
        return node

    def _operand(self, node: ast.expr, verbatim: bool) -> ast.expr:
        return self._column(node, verbatim) or self.visit(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if column := self._column(node):
            return column
        name = ast.unparse(node.func)
        self.found.calls.add(name)
        module, _, member = name.partition(".")
        ufunc = module == "np" and isinstance(getattr(np, member, None), np.ufunc)
        known = (
            name in SEPARABLE or module == "contr" or (module == "np" and member in _ELEMENTWISE)
        )
        self.found.separable &= ufunc or known
        if not isinstance(node.func, ast.Name):
            node.func = self.visit(node.func)
        elif name in self.namespace and name not in FUNCTIONS:
            self.found.borrowed[name] = self.namespace[name]
        elif name not in FUNCTIONS and not hasattr(builtins, name):
            hint = " Categories are written C()." if name == "factor" else nearest(name, FUNCTIONS)
            if self.found.text in self.source:
                hint = f" For the column of that name, write {quoted(self.found.text)}."
            raise ValueError(f"Unknown function {name!r} in {self.found.text}.{hint}")
        node.args = [self._operand(arg, name == "C" and not i) for i, arg in enumerate(node.args)]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node
