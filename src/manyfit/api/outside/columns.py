"""The columns of a table of estimates, each found, converted and checked by itself."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from manyfit.frames.sources import Source, as_source
from manyfit.study.measures.messages import CAUSES

# What R, Stata (. and .a to .z), SAS, Julia, Python and spreadsheets write for a missing number.
_MISSING = r"(?i)|\.[a-z_]?|nan?|n/a|#n/a|<na>|null|none|missing|na_real_"
_MOST_SEARCHED = 50  # columns, for one that tells two rows apart
_ROLES = (
    "truth", "estimate", "se", "estimator", "replication", "term", "df", "lower", "upper",
    "p_value", "seconds", "error", "warning",
)  # fmt: skip


class Coded(NamedTuple):
    """A column of labels: each row's place among them, or -1 where it has none."""

    codes: np.ndarray
    labels: list[Any]


def _usual_name(role: str) -> str:
    """As ``StudyResults.estimates`` writes it. A column "df" is as likely to be a factor."""
    return "df_interval" if role == "df" else role


def mentioned(given: Mapping[str, Any], by: Sequence[str]) -> str:
    """The names by which a file's header is found."""
    names = (_usual_name(role) if given.get(role) is None else given[role] for role in _ROLES)
    return " ".join(name for name in (*names, *by) if isinstance(name, str))


def _plain(label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, float) and label.is_integer() and abs(label) < 2**53:
        return int(label)
    return label if isinstance(label, str | int | float) else str(label)


class EstimatesColumns:
    """``given`` has, for each role, a column's name, None to look for it, or something else."""

    def __init__(self, frame: Any, given: Mapping[str, Any], by: Sequence[str]) -> None:
        if isinstance(frame, pd.DataFrame):  # after a groupby, the labels are in the index
            levels = [name for name in frame.index.names if name and name not in frame]
            frame = frame.reset_index(levels) if levels else frame
        self.source: Source = as_source(frame, mentioned(given, by))
        named = [(role, name) for role, name in given.items() if isinstance(name, str)]
        used: dict[str, str] = {}
        for role, name in (*named, *(("by", name) for name in by)):
            if not isinstance(name, str):
                raise ValueError(f"by must be the name of a column or a list of them, not {by!r}.")
            try:
                self.source.require(name)
            except ValueError as error:
                raise ValueError(f"{role}: {error}") from None
            if name in used and {role, used[name]} != {"truth", "by"}:  # effects vary by cell
                raise ValueError(f"The column {name!r} is given as {used[name]} and as {role}.")
            used[name] = role
        usual = {role: _usual_name(role) for role, name in given.items() if name is None}
        found = {role: name for role, name in usual.items() if name in self.source}
        self.names = dict(named) | {role: name for role, name in found.items() if name not in used}
        self._used = {*used, *self.names.values()}
        if not self.source.size:
            raise ValueError("The table of estimates has no rows.")

    def refuse(self, role: str, wrong: np.ndarray, fault: str, values: Any = None) -> None:
        """Raise for the first wrong row, if there is one."""
        if wrong.any():
            row = int(wrong.argmax())
            value = "no value" if values is None else repr(_plain(values[row]))
            name, where = self.names.get(role, role), self.source.where(row)
            raise ValueError(f"Column {name!r} has {value} on {where}. {fault}")

    def numbers(self, role: str) -> np.ndarray | None:
        if (name := self.names.get(role)) is None:
            return None
        self.source.require(name)
        values = self.source.read(name, False)
        if values.dtype.kind in "iuf":
            return values.to_numpy(float, na_value=np.nan)
        text = values.astype("string").str.strip().fillna("")
        missing = text.str.fullmatch(_MISSING).to_numpy(bool)
        wrong = pd.to_numeric(text.mask(missing), errors="coerce").isna().to_numpy() & ~missing
        self.refuse(role, wrong, f"As {role}, it must hold numbers, NA or blanks.", text.array)
        return np.array(text.mask(missing, "nan").tolist(), float)  # pandas' own parser rounds

    def coded(self, name: str) -> Coded:
        """In order of first appearance. A blank is no label."""
        codes, distinct = pd.factorize(self.source.labels(name))
        places, labels = pd.factorize(
            np.array([None if label == "" else _plain(label) for label in distinct], object)
        )
        return Coded(np.append(places, -1)[codes], list(labels))

    def labels(self, role: str, only: str) -> Coded:
        """A column that every row must fill. Without the column, all have the label ``only``."""
        if role not in self.names:
            return Coded(np.zeros(self.source.size, int), [only])
        coded = self.coded(self.names[role])
        self.refuse(role, coded.codes < 0, f"Every row needs its {role}.")
        return coded

    def messages(self, role: str) -> np.ndarray:
        """Text for each row, which is empty where the column is blank, false or zero."""
        if role not in self.names:
            return np.full(self.source.size, "", object)
        name = self.names[role]
        if self.source.read(name, False).dtype.kind == "f" and role == name == "error":
            return np.full(self.source.size, "", object)  # the estimate's error, and no message
        codes, labels = self.coded(name)
        texts = [text if isinstance(text, str) else name if text else "" for text in labels]
        return np.array([*texts, ""], object)[codes]

    def statuses(self) -> np.ndarray | None:
        """Those of a study's own estimates. A column of that name from elsewhere is passed over."""
        if "status" not in self.source or "status" in self._used:
            return None
        codes, labels = self.coded("status")
        numbers = {name: code for code, name in CAUSES.items()}
        ours = (codes >= 0).all() and all(label in numbers for label in labels)
        return np.array([numbers[label] for label in labels], np.int8)[codes] if ours else None

    def telling_apart(self, first: int, second: int) -> list[str]:
        """The unused columns that look like factors, and in which two rows differ."""
        found = []
        for name in [name for name in self.source.names if name not in self._used][:_MOST_SEARCHED]:
            with suppress(ValueError):
                codes, labels = self.coded(name)
                if name and codes[first] != codes[second] and 2 * len(labels) <= len(codes):
                    found.append(name)
        return found
