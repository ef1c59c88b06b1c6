"""A formula evaluated on a table: the rows that can be used, as numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from manyfit.core.data import Data
from manyfit.frames.design import Encoder, Rows, design_columns
from manyfit.frames.expressions import Expression
from manyfit.frames.formula import parse
from manyfit.frames.groups import Grouping, number_groups
from manyfit.frames.sources import Source, as_factor, as_source
from manyfit.frames.variables import Variable


class ModelFrame:
    """``weights`` and ``offset`` are column names, expressions or arrays. ``groups`` is a column
    name or an array, of labels that an estimator wants with the rows.

    Rows with a missing value or a weight of zero are left out before anything is learnt from the
    data, so they add no level to a factor and do not move a transformation's constants.
    """

    def __init__(
        self,
        formula: str,
        data: Any,
        namespace: Mapping[str, Any],
        *,
        weights: Any = None,
        offset: Any = None,
        groups: Any = None,
        by: Sequence[str] = (),
    ) -> None:
        given = {"weights": weights, "offset": offset, "groups": groups}
        texts = {name: value for name, value in given.items() if isinstance(value, str)}
        source = as_source(data, " ".join([formula, *texts.values(), *by]))
        extras = {name: _expression(text, source, namespace) for name, text in texts.items()}
        if "groups" in extras:
            extras["groups"].columns = [(name, True) for name, _ in extras["groups"].columns]
        reserved = {*by, *(name for extra in extras.values() for name, _ in extra.columns)}
        parsed = parse(formula, source, namespace, reserved)
        self.formula = formula

        used = [parsed.response, *parsed.factors, *parsed.offsets, *extras.values()]
        self.rows = rows = Rows(source, (key for expression in used for key in expression.columns))
        for name, value in given.items():
            if value is not None and name not in texts:
                extras[name] = Expression(name, columns=[(f"{name}=", True)])
                rows.columns[f"{name}=", True] = source.aligned(name, value)
        self.weighting = Variable(extras["weights"]) if "weights" in extras else None
        self._select(by)

        self.response = Variable(parsed.response)
        self.y = self._learn(self.response)
        variables = [Variable(factor) for factor in parsed.factors]
        self.values = [self._learn(variable) for variable in variables]
        offsets = [Variable(e) for e in (*parsed.offsets, extras.get("offset")) if e]
        parts = [self._numeric(variable, "An offset") for variable in offsets]
        self.offsets = list(zip(offsets, parts, strict=True))
        self.groups = None
        if "groups" in extras:
            labels = extras["groups"].evaluate(rows.of(extras["groups"]), {})
            self.groups = as_factor(pd.Series(labels)).cat.codes.to_numpy()
        self.encoder = Encoder(
            variables,
            design_columns(parsed.terms, variables),
            offsets if offset is None or "offset" in texts else None,
            frozenset(name for (name, _), c in rows.columns.items() if c.dtype == "category"),
        )

    def _select(self, by: Sequence[str]) -> None:
        """Leave out the rows that cannot be used, and count those with a missing value."""
        rows, source = self.rows, self.rows.source
        labels = Rows(source, [(name, True) for name in by])
        unlabelled = labels.missing()
        missing = rows.missing() | unlabelled
        self.dropped = int(missing.sum())
        if self.dropped == source.size:
            columns = rows.columns | labels.columns
            empty = [name for (name, _), column in columns.items() if column.isna().all()]
            reason = f"column {empty[0]!r} has no values" if empty else "each has a missing value"
            raise ValueError(
                f"No row can be used: {reason}." if source.size else "The data have no rows."
            )
        rows.drop(missing)
        self.grouping: Grouping | None = None
        self.weights: np.ndarray | None = None
        if by:
            labels.drop(unlabelled)
            keys, codes = number_groups({name: labels.columns[name, True] for name in by})
            lost = missing if labels.kept is None else missing[labels.kept]
            self.dropped_by_group = np.bincount(codes[lost], minlength=len(keys))
            self.grouping = Grouping(keys, codes[~lost] if lost.any() else codes)
        if self.weighting:
            weights = self._numeric(self.weighting, "The weights")
            if (negative := weights < 0).any():
                row = int(np.argmax(negative))
                raise ValueError(
                    f"weights must not be negative, but {self.weighting.expression.text} is "
                    f"{weights[row]:g} in {rows.where(row)}."
                )
            if (idle := weights == 0).all():
                raise ValueError("No row can be used: the weights are all zero.")
            if idle.any():
                rows.drop(idle)
                weights = weights[~idle]
                self.grouping = self.grouping and Grouping(keys, self.grouping.codes[~idle])
            self.weights = weights

    def _learn(self, variable: Variable) -> list[np.ndarray]:
        return variable.learn(self.rows.of(variable.expression), self.rows.where, self.grouping)

    def _numeric(self, variable: Variable, role: str) -> np.ndarray:
        values = self._learn(variable)
        if variable.levels is None and len(values) == 1:
            return values[0]
        if not _is_boolean(variable):
            raise ValueError(
                f"{role} must be one column of numbers, which {variable.expression.text} is not."
            )
        return _truth(variable, values[0])

    def outcome(self, binomial: bool) -> tuple[str, np.ndarray]:
        """The response's name and values. Of two categories, the second is a success."""
        text, levels = self.response.expression.text, self.response.levels
        if len(self.y) > 1:
            raise ValueError(f"The response {text} must be one column, not {len(self.y)}.")
        if levels is None:
            return text, self.y[0]
        if _is_boolean(self.response):
            return text, _truth(self.response, self.y[0])
        if binomial and len(levels) == 2:
            return f"{text}[{levels[1]}]", np.array([0, 1, np.nan])[self.y[0]]
        shown = ", ".join(map(repr, levels[:5].tolist())) + (", ..." if len(levels) > 5 else "")
        raise ValueError(
            f"The response {text} holds {len(levels):,} categories ({shown}). A response must be "
            "numbers, or exactly two categories for the binomial family."
        )

    def arrays(self, y: np.ndarray, rows: np.ndarray | None = None) -> Data:
        """One data set of all the rows, or a batch with the shape of ``rows``."""
        if rows is None:
            x = self.encoder.matrix(self.values, range(len(y)))
        else:
            x = self.encoder.matrix(self.values, rows.ravel()).reshape(*rows.shape, -1)

        def take(array: Any) -> Any:
            # A copy in either case: the result must not change when the frame does.
            return None if array is None else array.copy() if rows is None else array[rows]

        offset = sum(take(values) for _, values in self.offsets) if self.offsets else None
        return Data(x, take(y), take(self.weights), offset, take(self.groups))


def _expression(text: str, source: Source, namespace: Mapping[str, Any]) -> Expression:
    if text in source or text.isidentifier():
        return Expression.of_column(text, source)
    return Expression.parse(text, source, namespace)


def _is_boolean(variable: Variable) -> bool:
    return variable.levels is not None and variable.levels.inferred_type == "boolean"


def _truth(variable: Variable, codes: np.ndarray) -> np.ndarray:
    return np.append(np.asarray(variable.levels, float), np.nan)[codes]
