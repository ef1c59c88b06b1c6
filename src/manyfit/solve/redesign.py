"""The same rows under another design, for estimators that refit many times."""

from functools import cached_property
from typing import Any

import jax.numpy as jnp
from jax import Array

from manyfit.core.sparse import SparseMatrix
from manyfit.core.status import first
from manyfit.solve.design import Design, Factor
from manyfit.solve.workspace import Workspace


class _Padded(Design):
    """A design with columns of zeros, whose coefficients stay at zero."""

    idle: Array

    def factor(self, weights: Array | None, penalty: Array | None = None) -> Factor:
        filler = jnp.diag(self.idle.astype(self.x.dtype))
        factor = super().factor(weights, filler if penalty is None else filler + penalty)
        fields: dict[str, Any] = {**vars(factor.basis), "idle": self.idle}
        return _PaddedFactor(*factor._replace(basis=_Padded(**fields)))


class _PaddedFactor(Factor):
    def gram(self, weights: Array | None, penalty: Array | None = None) -> Array:
        basis: Any = self.basis
        return super().gram(weights, penalty) + jnp.diag(basis.idle.astype(basis.dtype))


class Redesigned(Workspace):
    """``parent`` with ``x`` for its design. Columns marked ``idle`` count for nothing.

    So do any in the places of the parent's idle columns. ``earlier`` is a status that rules out any
    fit. With ``repeated`` no fit is deferred, because that would throw away all the refits before.
    """

    def __init__(
        self,
        parent: Workspace,
        x: Any,
        earlier: Any,
        *,
        idle: Array | None = None,
        repeated: bool = False,
    ) -> None:
        solver = parent.solver.replace(shared_design=False)
        sparse = isinstance(x, SparseMatrix)
        if parent.idle is not None:
            inherited = jnp.pad(parent.idle, (0, x.shape[1] - len(parent.idle)))
            idle = inherited if idle is None else idle | inherited
        x = x if idle is None or sparse else jnp.where(idle[None, :], 0, x)
        super().__init__(
            parent.data.replace(x=x), solver.replace(axis=None) if repeated else solver
        )
        self._earlier, self.idle = earlier, idle
        if idle is not None:
            design: Any = self.design
            self.design = design.without(idle) if sparse else _Padded(**vars(design), idle=idle)
            self.df_resid = self.df_resid + jnp.sum(idle, dtype=x.dtype)

    @cached_property
    def status(self) -> Array:
        return first(self._earlier, super().status)


def with_rows(work: Workspace, **changes: Any) -> Workspace:
    """The same design, idle columns and all, with other responses, weights or offsets."""
    other = Workspace(work.data.replace(**changes), work.solver)
    return other if work.idle is None else Redesigned(other, work.data.x, 0, idle=work.idle)
