"""Tests and intervals that refit resamples, for use inside a replication."""

from manyfit.inference.resampling.analyses import (
    bootstrap_interval,
    chi_square_test,
    ks_test,
    permutation_test,
)

__all__ = ["bootstrap_interval", "chi_square_test", "ks_test", "permutation_test"]
