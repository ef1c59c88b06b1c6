"""Which predictions a partial fit determines. This is NumPy alone, so a saved model can use it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from manyfit.core.limits import check_memory

_DIGITS = 10  # directions that agree to so many are the same
_INSIDE = 1e-8  # a direction this near a cone is in it
_BLOCK = 512  # directions among which one search's verdict is tried on the others


@dataclass(frozen=True)
class Estimability:
    """The solutions differ by combinations of the columns of ``null``, so x'β is estimable if
    x'null is zero. If x'null is a positive combination of ``rays``, which are those of the rows
    set aside times their signs, x'β goes to infinity however the likelihood is maximised.
    """

    null: np.ndarray  # (p, k)
    error: np.ndarray  # (p, k): what rounding may have added to it
    rays: np.ndarray  # (m, k)

    @staticmethod
    def of(null: np.ndarray, error: np.ndarray, rows: Any, signs: np.ndarray) -> "Estimability":
        """``rows`` are those of X that were set aside. Columns of zeros in ``null`` are dropped."""
        real = null.any(axis=0)
        null, error = null[:, real], error[:, real]
        rays = signs[:, None] * _moved(rows, null, error)
        units = np.abs(rays).max(axis=0, initial=0)
        units[units == 0] = 1
        return Estimability(null / units, error / units, _distinct(rays / units)[0])

    def limits(self, x: Any) -> np.ndarray:
        """For each row: 0 if it is estimable, the infinity that it tends to, or else NaN."""
        moved = _moved(x, self.null, self.error)
        limits = np.where(moved.any(axis=1), np.nan, 0.0)
        reached = self.rays.any(axis=0)
        open_rows = np.isnan(limits) & np.isfinite(moved).all(axis=1)
        open_rows &= ~moved[:, ~reached].any(axis=1)
        if open_rows.any():
            directions, which = _distinct(moved[open_rows])
            found = np.where(_in_cone(self.rays, directions), np.inf, np.nan)
            rest = np.flatnonzero(np.isnan(found))
            found[rest[_in_cone(self.rays, -directions[rest])]] = -np.inf
            limits[open_rows] = found[which]
        return limits

    def to_json(self) -> dict[str, Any]:
        """Rays that need more than one for each column of ``null`` would give away training rows.

        They are left out, and the limits that they showed become NaN.
        """
        rays, kept = self.rays, self.rays[:0]
        rays = rays[np.argsort(np.count_nonzero(rays, axis=1), kind="stable")]
        while len(rays) and len(kept) < self.null.shape[1]:
            kept, rays = np.vstack([kept, rays[:1]]), rays[1:]
            rays = rays[~_in_cone(kept, rays)]
        parts = {"null": self.null, "error": self.error, "rays": kept[:0] if len(rays) else kept}
        return {name: _entries(matrix) for name, matrix in parts.items()}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Estimability":
        null, error, rays = (_matrix(**stored[name]) for name in ("null", "error", "rays"))
        if error.shape != null.shape or rays.shape[1] != null.shape[1]:
            raise ValueError("The parts of the rule for estimable rows differ in shape.")
        return Estimability(null, error, rays)


def _moved(x: Any, null: np.ndarray, error: np.ndarray) -> np.ndarray:
    moved = np.asarray(x @ null)
    return np.where(np.abs(moved) <= abs(x) @ error, 0, moved)


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct directions, at length 1, and which of them each row has."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    rows = rows / np.where(lengths > 0, lengths, 1)
    if len(rows) < 2:
        return rows, np.zeros(len(rows), int)
    keys = np.ascontiguousarray(rows.round(_DIGITS) + 0.0)
    keys = keys.view(f"V{keys.itemsize * keys.shape[1]}").ravel()
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    return rows[firsts], which


def _in_cone(rays: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Whether each is a combination of the rays with no negative share."""
    inside = np.zeros(len(directions), bool)
    for begin in range(0, len(directions) if len(rays) else 0, _BLOCK):
        left = np.arange(begin, min(begin + _BLOCK, len(directions)))
        while len(left):
            within, without = _settled(rays, directions[left])
            inside[left[within]] = True
            left = left[~(within | without)]
    return inside


def _settled(rays: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those found inside the cone, and outside it, by a search for the first."""
    from scipy.optimize import nnls

    shares, distance = nnls(rays.T, directions[0], maxiter=50 * rays.shape[1] + 3 * len(rays))
    is_first = np.arange(len(directions)) == 0
    if distance > _INSIDE:  # what is left over is the normal of a plane with the cone behind it
        normal = (directions[0] - shares @ rays) / distance
        return np.zeros_like(is_first), is_first | (directions @ normal > _INSIDE)
    face = rays[shares > 0]
    shares = np.maximum(np.linalg.lstsq(face.T, directions.T)[0].T, 0)
    within = np.linalg.norm(shares @ face - directions, axis=1) <= _INSIDE
    return is_first | within, np.zeros_like(is_first)


def _entries(matrix: np.ndarray) -> dict[str, Any]:
    places = np.flatnonzero(matrix)
    values = matrix.ravel()[places].tolist()
    return {"shape": list(matrix.shape), "places": places.tolist(), "values": values}


def _matrix(shape: list[int], places: list[int], values: list[float]) -> np.ndarray:
    rows, columns = shape
    check_memory(f"A matrix of {rows:,} rows and {columns:,} columns", 8 * rows * columns)
    matrix = np.zeros((rows, columns))
    matrix.put(places, values)
    return matrix
