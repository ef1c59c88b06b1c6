"""What every estimator is: a frozen value with one pure ``fit``."""

import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.core.code import Code, Pinned, holds_code, identify, pin, unpinned, users_fields
from manyfit.core.data import Data, Fit
from manyfit.core.forking import check_not_forked
from manyfit.core.indexes import index_of, shared_index
from manyfit.core.limits import check_memory
from manyfit.core.loop import Solver
from manyfit.core.programs import make_room
from manyfit.core.status import DOUBTFUL, Status, first, when
from manyfit.core.value import Value
from manyfit.core.workspace import Workspace

T = TypeVar("T")

# The declared types of a family's and a link's functions, and how many arrays each takes.
_ELEMENTWISE: dict[Any, int] = {Callable[[Array], Array]: 1, Callable[[Array, Array], Array]: 2}


class Estimator(Value):
    """Subclasses supply ``solve``, and ``check`` if they have settings."""

    def solve(self, work: Workspace) -> Fit:
        """The estimate and its status. Values need not be meaningful unless the status is OK."""
        raise NotImplementedError

    def check(self, n: int, p: int) -> None:
        """Raise ``ValueError`` if the settings are wrong, or wrong for an n by p design."""
        if n < p + self.spare_rows:
            needed = "more rows than columns (n > p)" if self.spare_rows else "n >= p"
            raise ValueError(
                f"X has {n} rows and {p} columns, but this fit needs {needed}. "
                "Rows are observations: is X transposed?"
            )

    @property
    def spare_rows(self) -> int:
        """The rows needed beyond one for each coefficient: 1 if a variance is estimated."""
        return 1

    def prepare(self, data: Data) -> tuple[Self, Data]:
        """Move any setting that has a value per row into the data, where it can be batched."""
        return self, data

    def mean(self, eta: Array, fit: Fit) -> Array:
        """The fitted response at a linear predictor, offset included."""
        return eta

    def transform(self, y: Array, fit: Fit) -> Array:
        """The response on the scale where a linear model's errors are additive."""
        return y

    @property
    def fixed_dispersion(self) -> bool:
        """Whether tests and intervals use the normal distribution, and not t."""
        return False

    @property
    def caveat(self) -> str | None:
        """What a reader of the standard errors must know, such as that they ignore selection."""
        return None

    def workload(self, n: int, p: int) -> int:
        """Roughly how many numbers one fit works on, apart from X. Tiles are sized by it."""
        return 6 * n

    def run(self, work: Workspace) -> Fit:
        """``solve``, with every field filled in, and NaN in place of a failed fit's numbers."""
        fit = self.solve(work).completed(work.df_resid)
        broken = ~jnp.isfinite(fit.coef).all()
        short = (fit.df_resid < self.spare_rows) & (fit.status != Status.INVALID_DATA)
        status = first(
            when(short, Status.TOO_FEW_OBSERVATIONS),
            fit.status,
            when(broken, work.solver.unless_sure(Status.NOT_CONVERGED)),
        )

        def blank(value: Array) -> Array:
            inexact = jnp.issubdtype(value.dtype, jnp.floating)
            return jnp.where(status == Status.OK, value, jnp.nan) if inexact else value

        return jax.tree.map(blank, fit).replace(status=status, df_resid=fit.df_resid)

    def rehearse(self, work: Workspace) -> Any:
        """Call all the user's code in the estimator. This is traced before every fit, never run."""
        parts, y = list(users_fields(self)), work.rows.y
        if all(kind in _ELEMENTWISE for _, kind in parts):
            return [_with_slope(function, *[y] * _ELEMENTWISE[kind]) for function, kind in parts]
        fit = self.run(work)
        return fit, self.mean(y, fit), self.transform(y, fit), self.fixed_dispersion

    def fit(self, data: Data) -> Fit:
        """Fit one data set, in the precision it is given. Use it under jit, vmap and grad."""
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((self, data)))
        with nullcontext() if traced else jax.enable_x64(True):
            estimator, data = traceable(self, data)
            return _fit(pin(estimator, code_of(estimator, data)), data)


def _with_slope(function: Callable[..., Array], *arrays: Array) -> Any:
    """A function may have its own rule for its derivative, which only differentiating it shows."""
    with suppress(NotImplementedError, TypeError, ValueError):  # it need not have a derivative
        return jax.jvp(function, arrays, arrays)
    return function(*arrays)


def code_of(estimator: Estimator, data: Data) -> Code:
    """What the user's code in an estimator now computes, for data sets of this shape."""
    if not holds_code(estimator):
        return ()
    (n, p), dtype = data.x.shape[-2:], jnp.result_type(float)
    types = {"groups": jnp.int32}
    shapes = {
        name: jax.ShapeDtypeStruct((n, p) if name == "x" else (n,), types.get(name, dtype))
        for name, part in vars(data).items()
        if part is not None
    }
    return identify(
        lambda estimator, one: estimator.rehearse(Workspace(Data(**one), Solver())),
        cast(estimator, dtype),
        shapes,
    )


def traceable(estimator: Estimator, data: Data) -> tuple[Estimator, Data]:
    """Check one data set and its estimator, and give all their numbers the data's precision."""
    check_not_forked()
    shared_index(index_of(data.x), per_row(estimator, data), "x")
    check_memory("The design", 8 * math.prod(getattr(data.x, "shape", ())))
    parts = vars(data).values()
    data = Data(*(None if part is None else jnp.asarray(unseen(part)) for part in parts))
    check_shapes(data)
    estimator.check(*data.x.shape)
    check_room(estimator, *data.x.shape)
    estimator, data = estimator.prepare(data)
    dtype = jnp.result_type(data.x, data.y, float)
    numbers = jax.tree.map(lambda part: part.astype(dtype), data.replace(groups=None))
    return cast(estimator, dtype), numbers.replace(groups=data.groups)


def per_row(estimator: Estimator, data: Data) -> dict[str, Any]:
    """Whatever the caller gave with a value for each row of x, by name."""
    groups = getattr(estimator, "groups", None) if data.groups is None else data.groups
    return {"y": data.y, "weights": data.weights, "offset": data.offset, "groups": groups}


def check_room(estimator: Estimator, n: int, p: int) -> None:
    """A fit holds its design, a weighted copy, and square matrices unless the design is wide."""
    numbers = 2 * n * p + 3 * p * min(n, p) + estimator.workload(n, p)
    check_memory(f"A fit to {n:,} rows and {p:,} columns", 8 * numbers)


def unseen(array: Any) -> Any:
    """A new view of a NumPy array.

    JAX remembers its conversion of an array by identity. If the caller's own program has used it
    with x64 off, we would be handed that float32 copy.
    """
    return array.view() if isinstance(array, np.ndarray) else array


def cast(tree: T, dtype: Any) -> T:
    """Give every number one floating type, so that ``4`` and ``4.0`` share a compiled program.

    Unsigned arrays are keys and indices, and stay as they are.
    """

    def convert(leaf: Any) -> Any:
        leaf = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key) or leaf.dtype == np.uint32:
            return leaf
        return leaf.astype(dtype)

    return jax.tree.map(convert, tree)


def check_shapes(data: Data) -> None:
    if data.x.ndim != 2:
        raise ValueError(
            f"x must have shape (n, p), not {data.x.shape}. For a batch, use manyfit.fit or vmap."
        )
    for name in ("y", "weights", "offset", "groups"):
        part = getattr(data, name)
        if part is not None and part.shape != data.x.shape[:1]:
            raise ValueError(
                f"{name} must have shape ({len(data.x)},) to match x, not {part.shape}."
            )


@jax.jit
def _fit(estimator: Estimator | Pinned, data: Data) -> Fit:
    make_room()
    return _quick_then_careful(estimator, data)


@jax.custom_jvp
def _quick_then_careful(estimator: Estimator | Pinned, data: Data) -> Fit:
    # Under vmap a cond would run both branches for everyone. A loop that ends after one turn runs
    # only if some data set needs it.
    return lax.while_loop(
        lambda fit: fit.status == DOUBTFUL,
        lambda _: _careful(estimator, data),
        unpinned(estimator, lambda own: own.run(Workspace(data, Solver()))),
    )


def _careful(estimator: Estimator | Pinned, data: Data) -> Fit:
    fit = unpinned(estimator, lambda own: own.run(Workspace(data, Solver(careful=True))))
    # Under vmap the loop above batches every field, constants too, and the derivative must match.
    return jax.tree.map(lambda v: jnp.where(fit.status == DOUBTFUL, jnp.zeros_like(v), v), fit)


_quick_then_careful.defjvp(lambda primals, tangents: jax.jvp(_careful, primals, tangents))
