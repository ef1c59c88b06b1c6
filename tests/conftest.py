import os

import jax
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")
# Nearly all of a test's time is compilation, and its data are small.
jax.config.update(
    "jax_disable_most_optimizations", os.environ.get("MANYFIT_TEST_OPTIMISED") is None
)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """No test resumes from, or leaves, checkpoints in the user's own folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
