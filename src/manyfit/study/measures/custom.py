"""Measures that users add."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np

from manyfit.core.names import snake_case
from manyfit.core.value import Registered

ADDED: dict[str, type["Measure"]] = {}


class Replications(NamedTuple):
    """One estimator's results for one term in one cell: arrays over its valid replications.

    ``lower`` and ``upper`` are the interval that coverage is judged on, and ``rejected`` is 1
    where the test rejects zero. ``p_value`` is the estimator's own. What it lacks is NaN.
    """

    estimate: np.ndarray
    truth: np.ndarray
    se: np.ndarray
    df: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    p_value: np.ndarray
    rejected: np.ndarray

    @property
    def error(self) -> np.ndarray:
        return self.estimate - self.truth

    def pick(self, index: Any) -> "Replications":
        return Replications(*(values[index] for values in self))


class Measure(Registered, abstract=True):
    """A performance measure. A subclass defines ``each`` or ``overall``, in NumPy.

    Defining the class registers its name in snake case, for every table, plot and summary.
    ``best`` is "smallest", "largest" or the ideal value, by which tables mark the best estimator.

    >>> class NearTruth(Measure):
    ...     best = "largest"
    ...     def each(self, replications):
    ...         return abs(replications.error) < 0.1
    """

    if TYPE_CHECKING:
        best: ClassVar[Literal["smallest", "largest"] | float | None]

    best = None

    @classmethod
    def register(cls) -> None:
        from manyfit.study.measures.columns import BUILT_IN

        if (name := snake_case(cls.__name__)) in BUILT_IN:
            raise ValueError(f"manyfit has its own measure {name!r}. Rename {cls.__name__}.")
        if (cls.each is Measure.each) == (cls.overall is Measure.overall):
            raise ValueError(f"The measure {cls.__name__} must define one of each and overall.")
        if not (cls.best in ("smallest", "largest", None) or isinstance(cls.best, int | float)):
            raise ValueError(
                f'{cls.__name__}.best must be "smallest", "largest" or a number, not {cls.best!r}.'
            )
        cls.register_as(name, ADDED)

    def each(self, replications: Replications) -> Any:
        """A number for each replication, or NaN for none. The measure is their mean.

        It is called on one chunk after another, so memory stays flat.
        """
        raise NotImplementedError

    def overall(self, replications: Replications) -> tuple[float, float] | float:
        """The measure and its Monte Carlo error, from all of a cell's replications at once.

        Given the measure alone, the error is found by resampling the replications.
        """
        raise NotImplementedError
