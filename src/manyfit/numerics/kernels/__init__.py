"""The only code that knows the hardware. ``batch`` chooses the kernels, and hands them down."""

import jax

from manyfit.numerics.kernels.plain import Plain

# A context and not an argument, since every sum and logarithm needs it. JAX keys its traces on it.
using = jax.make_user_context()


def current() -> Plain:
    if using.value is not None:
        return using.value
    from manyfit.batch.layout import default_kernels  # inside a user's own JAX program

    return default_kernels()
