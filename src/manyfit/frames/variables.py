"""An expression with what it learnt from the fitted rows: its constants, or its levels."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from formulaic.utils.cast import as_columns

from manyfit.core.checks import nearest
from manyfit.frames.expressions import Expression
from manyfit.frames.groups import Grouping
from manyfit.frames.sources import as_factor
from manyfit.frames.transforms import Categories

_MOST_LEVELS = 5000

Where = Callable[[int], str]


@dataclass
class Variable:
    """Its values are a list of arrays: columns of numbers, or one of level codes, -1 if missing."""

    expression: Expression
    state: dict[str, Any] = field(default_factory=dict)
    fields: list[Any] = field(default_factory=list)  # the columns of a basis, such as a spline's
    levels: pd.Index | None = None
    contrasts: Any = None
    spans_intercept: bool = False
    portable: bool = True  # whether new rows can be given values comparable with the fitted ones

    def learn(
        self, columns: list[pd.Series], where: Where, grouping: Grouping | None = None
    ) -> list[np.ndarray]:
        """The values on the rows to be fitted."""
        expression, size = self.expression, len(columns[0])
        within = grouping.as_categorical() if grouping and expression.calls else None
        value = expression.evaluate(columns, self.state, within)
        declared = value if isinstance(value, Categories) else Categories(None)
        metadata = getattr(value, "__formulaic_metadata__", None)
        parts = self._parts(value, size)
        if grouping and not expression.separable:
            parts = self._group_by_group(columns, grouping, parts)
        self.fields = [name for name in parts if name is not None]
        self.spans_intercept = bool(metadata and metadata.spans_intercept)

        first = next(iter(parts.values()))
        if declared is value or (not self.fields and first.dtype.kind in "bOUST"):
            parts = {None: as_factor(first)}
            given = declared.levels
            self.levels = parts[None].cat.categories if given is None else pd.Index(given)
            self.contrasts, self.spans_intercept = declared.contrasts, True
        values = self._numbers(parts, where)
        if not (expression.separable or grouping):
            self.portable = self._repeats(columns, values, where)
        return values

    def apply(self, columns: list[pd.Series], where: Where) -> list[np.ndarray]:
        """The values on other rows."""
        if not self.portable:
            raise ValueError(
                f"{self.expression.text} depends on the other rows, so new data would change its "
                "meaning. Use center(), standardize() or minmax(), which keep their constants."
            )
        value = self.expression.evaluate(columns, self.state)
        return self._numbers(self._parts(value, len(columns[0])), where)

    def _parts(self, value: Any, size: int) -> dict[Any, pd.Series]:
        value = as_columns(value.values if isinstance(value, Categories) else value)
        value = getattr(value, "__wrapped__", value)
        parts = value if isinstance(value, dict) else {None: value}
        if not parts or any(np.shape(part) != (size,) for part in parts.values()):
            raise ValueError(f"{self.expression.text} must give one value for each row.")
        return {
            name: pd.Series(part, copy=False).reset_index(drop=True) for name, part in parts.items()
        }

    def _group_by_group(
        self, columns: list[pd.Series], grouping: Grouping, pooled: dict[Any, pd.Series]
    ) -> dict[Any, pd.Series]:
        """Slow, but the only way to give each group what it would get if it were fitted alone."""
        pieces = []
        for rows in map(grouping.rows, np.flatnonzero(grouping.sizes).tolist()):
            own = [column.iloc[rows].reset_index(drop=True) for column in columns]
            try:
                parts = self._parts(self.expression.evaluate(own, {}), len(rows))
            except ValueError:
                continue  # its rows stay missing, which fails this group alone
            pieces.append(pd.DataFrame(parts).set_axis(rows))
        joined = pd.concat(pieces) if pieces else pd.DataFrame()
        joined = joined.reindex(index=range(len(columns[0])), columns=list(pooled))
        return {name: joined.iloc[:, j] for j, name in enumerate(pooled)}

    def _numbers(self, parts: dict[Any, pd.Series], where: Where) -> list[np.ndarray]:
        text = self.expression.text
        if self.levels is not None:
            return [self.group_codes(as_factor(parts[None]), self.levels, where)]
        for part in parts.values():
            if part.dtype.kind not in "biuf":
                raise ValueError(
                    f"{text} holds values of type {part.dtype}, where real numbers are needed. "
                    "Convert it to numbers, or wrap it in C() if its values are categories."
                )
        return [part.to_numpy(np.float64, na_value=np.nan) for part in parts.values()]

    def group_codes(self, values: pd.Series, levels: pd.Index, where: Where) -> np.ndarray:
        codes, seen = values.cat.codes.to_numpy(), values.cat.categories
        if seen is levels:
            return codes
        places = levels.astype(object).get_indexer(seen.astype(object))
        if (places < 0).any():
            row = int(np.argmax((codes >= 0) & (places[codes] < 0)))
            label = seen.tolist()[codes[row]]
            raise ValueError(
                f"{self.expression.text} is {label!r} in {where(row)}, which is not one of the "
                f"model's levels.{nearest(label, map(str, levels))}"
            )
        return np.append(places, -1)[codes]

    def _repeats(self, columns: list[pd.Series], values: list[np.ndarray], where: Where) -> bool:
        """Whether samples of the rows get the same values without the others."""
        size = len(columns[0])
        for rows in (np.argsort(values[0], kind="stable")[: min(size // 2 + 1, 100)], [size - 1]):
            try:
                again = self.apply([c.iloc[rows].reset_index(drop=True) for c in columns], where)
            except ValueError:
                return False
            for new, old in zip(again, values, strict=True):
                noise = 1e-9 * np.abs(old[np.isfinite(old)]).max(initial=0)
                if not np.allclose(new, old[rows], rtol=0, atol=noise, equal_nan=True):
                    return False
        return True

    def coding(self, reduced: bool) -> list[tuple[str, int, np.ndarray | None]]:
        """Each design column's name, which of the values it takes, and its value at each level."""
        text = self.expression.text
        if self.levels is None:
            named = [(f"{text}[{name}]", k, None) for k, name in enumerate(self.fields)]
            return [*named[reduced:]] if named else [(text, 0, None)]
        levels = self.levels.tolist()
        if len(levels) > _MOST_LEVELS:
            raise ValueError(
                f"{text} has {len(levels):,} levels, and a factor can have {_MOST_LEVELS:,}. "
                "To fit a model for each level, use it as by."
            )
        if reduced and len(levels) < 2:
            raise ValueError(f"{text} has only the level {levels}, so it has no effect to fit.")
        contrasts = TreatmentContrasts if self.contrasts is None else self.contrasts
        try:
            contrasts = contrasts() if isinstance(contrasts, type) else contrasts
            if not isinstance(contrasts, Contrasts):
                contrasts = CustomContrasts(contrasts)
            matrix = contrasts.get_coding_matrix(levels, reduced_rank=reduced)
        except (ValueError, TypeError, IndexError) as error:
            raise ValueError(f"The contrasts of {text} do not suit its levels: {error}") from None
        pattern = contrasts.get_factor_format(levels, reduced_rank=reduced)
        return [
            (pattern.format(name=text, field=name), 0, np.append(column, np.nan))
            for name, column in zip(matrix.columns, matrix.to_numpy(float).T, strict=True)
        ]
