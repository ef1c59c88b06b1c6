"""Packing and writing a study's estimates, with nothing else to do: python bench/storage.py

A run has a writer for each core, up to eight. Each fit here has four coefficients.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
from common import seconds

from manyfit.batch.files import publish
from manyfit.study.run.records import Replicates
from manyfit.study.store.parquet import pack_estimates
from manyfit.study.store.writers import in_background

CHUNK, FILES = 16_384, 40
TERMS = ("intercept", "x1", "x2", "x3", "dispersion", "iterations", "residual_mean_square")


def main(root):
    rng = np.random.default_rng(0)
    estimate, se = rng.normal(size=(len(TERMS), CHUNK)), rng.random((4, CHUNK))
    truth, df = np.ones_like(estimate), np.full(CHUNK, 96.0)
    estimates = Replicates(0, TERMS, estimate, truth, se, df, np.zeros(CHUNK, np.int8))

    def write(name):
        publish(root, root / name, pack_estimates(name, "cell", "OLS", estimates), replace=True)

    def write_all():
        with in_background(write) as submit:
            for i in range(FILES):
                submit(str(i))

    for writers in 1, 2, 4, 8:
        if writers <= os.cpu_count():
            os.environ["MANYFIT_THREADS"] = str(writers)
            rate = CHUNK * FILES / seconds(write_all, repeats=3)
            print(f"{writers} writer(s): {rate / 1e6:.1f} million fits a second")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
