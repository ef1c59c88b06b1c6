"""What is recorded about a cell."""

from dataclasses import dataclass, field
from typing import Any

from manyfit.study.define.settings import digest


@dataclass(frozen=True)
class Cell:
    """Plain JSON throughout: a stored study's manifest lists these."""

    id: str
    labels: dict[str, Any]
    values: dict[str, Any]
    n: int
    p: int
    chunk: int
    replications: int  # wanted, which may be more than are done
    seed: int
    scenario: Any
    estimators: dict[str, Any]
    former: dict[str, Any] = field(default_factory=dict)  # stored, but no longer in the study
    checks: list[float] = field(default_factory=list)  # from the first data sets of a user's code
    stamps: dict[str, Any] = field(default_factory=dict)  # of the code that made its results
    estimands: list[str] = field(default_factory=list)  # its named truths, if it has any
    # For each of the user's functions that gives no degrees of freedom, the distribution assumed.
    degrees: dict[str, str] = field(default_factory=dict)
    shared: list[str] = field(default_factory=list)  # the factors that its draws do not depend on
    # An estimator that is stored after a redo has its number, and so files of new names.
    editions: dict[str, int] = field(default_factory=dict)

    @property
    def held(self) -> dict[str, Any]:
        """Every estimator that has stored results, whether or not it is still in the study."""
        return self.former | self.estimators

    def series(self, name: str) -> str:
        """What the files of one estimator's estimates are called."""
        edition = [self.editions[name]] if name in self.editions else []
        return digest([self.seed, self.scenario, name, self.held[name], *edition])

    def estimate_bytes(self, replications: int) -> int:
        """Roughly: an estimate and a standard error per coefficient, and three other numbers."""
        return replications * len(self.estimators) * 8 * (2 * self.p + 3)

    def slots(self, start: int = 0) -> list[tuple[int, int]]:
        """The wanted replications from ``start`` on, cut at every multiple of the chunk size."""
        firsts = range(start - start % self.chunk, self.replications, self.chunk)
        cuts = [(max(i, start), min(i + self.chunk, self.replications)) for i in firsts]
        return [(first, stop) for first, stop in cuts if first < stop]
