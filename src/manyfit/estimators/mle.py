"""Maximum likelihood for any model that can be written in JAX."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit.core.data import Fit
from manyfit.core.status import Status, first, when
from manyfit.core.types import Vector
from manyfit.estimators.contract import Estimator, Kind
from manyfit.estimators.equations import Influence
from manyfit.estimators.fitted import Fitted
from manyfit.numerics import tolerances
from manyfit.numerics.sums import anywhere, dot
from manyfit.numerics.tolerances import epsilon
from manyfit.solve.design import invert
from manyfit.solve.workspace import Workspace

_ROUNDS = 6
_STEPS_PER_ROUND = 100


class MLE(Estimator):
    """Maximise ``loglik(params, x, y)`` by L-BFGS, with standard errors from the Hessian.

    ``loglik`` returns one value per observation, which known weights multiply. If the data have
    an offset it is passed as ``offset=``. ``start`` is a vector, or a function of ``(x, y)``
    that returns one, and sets the number of parameters; by default it is a zero per column of X.
    The result's ``coef`` holds all the parameters.
    """

    loglik: Callable[..., Array]
    start: Vector | Callable[[Array, Array], Array] | None = None

    kind = Kind.NONLINEAR
    fixed_dispersion = True
    needs_full_rank = False
    spare_rows = 0

    def check(self, n: int, p: int) -> None:
        if not callable(self.loglik):
            raise ValueError(f"loglik must be a function of (params, x, y), not {self.loglik!r}.")
        if self.start is not None and not callable(self.start):
            if np.ndim(self.start) != 1 or not len(self.start):
                raise ValueError(f"start must be a vector, not of shape {np.shape(self.start)}.")
            p = len(self.start)
        super().check(n, p)

    def workload(self, n: int, p: int) -> int:
        return (8 + 2 * p) * n

    def _start(self, x: Array, y: Array) -> Array:
        start = self.start(x, y) if callable(self.start) else self.start
        return jnp.zeros(x.shape[1], x.dtype) if start is None else jnp.asarray(start, x.dtype)

    def _terms(self, params: Array, given: tuple[Any, ...]) -> Array:
        x, y, weights, offset = given
        options = {} if offset is None else {"offset": offset}
        try:
            inspect.signature(self.loglik).bind(params, x, y, **options)
        except TypeError:
            arguments = ", ".join(["params", "x", "y", *options])
            raise ValueError(f"loglik must take the arguments ({arguments}).") from None
        terms = jnp.asarray(self.loglik(params, x, y, **options))
        if terms.shape != y.shape:
            raise ValueError(
                f"loglik must return a value per observation, shape {y.shape}, not {terms.shape}. "
                "Leave the sum to MLE."
            )
        return terms if weights is None else weights * terms

    def rehearse(self, work: Workspace) -> Any:
        rows = work.rows
        given, start = (work.x, rows.y, None, rows.offset), self._start(work.x, rows.y)
        return start, jax.jvp(lambda params: self._terms(params, given), [start], [start])

    def _given(self, work: Workspace) -> tuple[Any, ...]:
        rows = work.rows
        x, y, offset = work.x, rows.y, rows.offset
        if rows.weights is not None:
            # Only real rows are sure to be valid for this likelihood, so one stands in for junk.
            source = rows.mask(jnp.arange(len(y)), jnp.argmax(rows.weights))
            x, y, offset = jax.tree.map(lambda part: part[source], (x, y, offset))
        return x, y, rows.weights, offset

    def equations(self, fitted: Fitted) -> Influence:
        scores = jax.jacfwd(self._terms)(fitted.fit.coef, self._given(fitted.work))
        return Influence(dot(fitted.detail("cov"), scores.T))

    def parameters(self, fitted: Fitted) -> int:
        return len(fitted.fit.coef)

    def log_likelihood(self, fitted: Fitted) -> Array:
        return fitted.fit.extra["max_loglik"]

    def solve(self, work: Workspace) -> Fit:
        rows, given = work.rows, self._given(work)
        x, y, _, _ = given
        fixed = lax.stop_gradient(given)
        start = lax.stop_gradient(self._start(x, y))

        def loglik(params: Array) -> Array:
            return jnp.sum(self._terms(params, given))

        df_resid = rows.count - len(start)
        status = first(
            when(work.invalid_rows | anywhere(~jnp.isfinite(x).all(axis=1)), Status.INVALID_DATA),
            when(~jnp.isfinite(loglik(start)), Status.INVALID_START),
        )
        params, before, settled, steps = _climb(lambda at: self._terms(at, fixed), start, status)
        # A Newton step polishes the answer, and its derivative is that of the exact maximum.
        params += jnp.where(settled, dot(before, jax.grad(loglik)(params)), 0)
        cov, definite = invert(-jax.hessian(loglik)(params))
        # Near a true maximum so short a step leaves the curvature alone. On a slope that runs off
        # to infinity it never does.
        drifting = ~(jnp.max(jnp.abs(jnp.diagonal(cov) / jnp.diagonal(before) - 1)) < 0.1)
        status = first(
            status,
            when(~definite & ~work.factor.positive, Status.RANK_DEFICIENT),
            when(~settled, Status.NOT_CONVERGED),
            when(drifting, Status.NO_FINITE_MLE),
        )
        extra = {"max_loglik": loglik(params)}
        return Fit(params, iterations=steps, status=status, df_resid=df_resid, cov=cov, extra=extra)


def _climb(
    terms: Callable[[Array], Array], start: Array, status: Array
) -> tuple[Array, Array, Array, Array]:
    """A point within a Newton step of the maximum, its inverse Hessian, success, and the steps."""

    def loglik(params: Array) -> Array:
        return jnp.sum(terms(params))

    def another_round(state: tuple[Array, ...]) -> tuple[Array, ...]:
        params, _, _, steps, rounds = state
        # Whitening by the scores' outer product frees L-BFGS from units and from collinearity.
        scores = jax.jacfwd(terms)(params)
        outer = dot(scores.T, scores)
        size = jnp.where(jnp.diagonal(outer) > 0, jnp.diagonal(outer), 1)
        inverse, _ = invert(outer + jnp.diag(tolerances.DAMPING(outer) * size))
        basis = jnp.linalg.cholesky(inverse)
        move, taken = _lbfgs(lambda z: -loglik(params + dot(basis, z)), jnp.zeros_like(params))
        params += dot(basis, move)
        gradient = jax.grad(loglik)(params)
        inverse, definite = invert(-jax.hessian(loglik)(params))
        settled = definite & (dot(gradient, dot(inverse, gradient)) < tolerances.DISTINCT(params))
        return params, inverse, settled, steps + taken, rounds + 1

    count = jnp.int32(0)
    begun: Any = (start, jnp.eye(len(start), dtype=start.dtype), count > 0, count, count)
    return lax.while_loop(lambda s: (status == 0) & ~s[2] & (s[4] < _ROUNDS), another_round, begun)[
        :4
    ]


def _lbfgs(loss: Callable[[Array], Array], start: Array) -> tuple[Array, Array]:
    import optax

    search = optax.scale_by_zoom_linesearch(30, initial_guess_strategy="one")
    method = optax.lbfgs(linesearch=search)

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        point, memory, _, count = state
        value, gradient = optax.value_and_grad_from_state(loss)(point, state=memory)
        move, memory = method.update(
            gradient, memory, point, value=value, grad=gradient, value_fn=loss
        )
        gain = value - optax.tree.get(memory, "value")
        going = gain > tolerances.LBFGS_GAIN(point) + 4 * epsilon(point) * jnp.abs(value)
        return jnp.where(gain >= 0, point + move, point), memory, going, count + 1

    begun: Any = (start, method.init(start), jnp.asarray(True), jnp.int32(0))
    point, _, _, count = lax.while_loop(lambda s: s[2] & (s[3] < _STEPS_PER_ROUND), step, begun)
    return point, count
