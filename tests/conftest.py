import os

import jax

jax.config.update("jax_numpy_rank_promotion", "raise")
# Nearly all of a test's time is compilation, and its data are small.
jax.config.update(
    "jax_disable_most_optimizations", os.environ.get("MANYFIT_TEST_OPTIMISED") is None
)
