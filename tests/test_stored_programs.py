"""Programs kept on disk are found again, and never when anything that could change them has."""

import os
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

import manyfit as mf
from manyfit.batch.stored import keys, shelf
from manyfit.batch.stored.shapes import shapes_of
from manyfit.batch.workarounds.programs import PROGRAMS
from manyfit.cli import app
from manyfit.numerics.sums import total

X, Y = np.ones((5, 1)), np.arange(5.0)
FACTOR = 1.0
pytestmark = pytest.mark.skipif(
    bool(jax.config.jax_compilation_cache_dir), reason="what JAX's own cache holds is not stored"
)


def scaled_mean(y):
    return FACTOR * y.mean(keepdims=True)


def as_a_new_process(estimator=scaled_mean, rows=5):
    PROGRAMS.clear()
    return mf.fit(estimator, X[:rows], Y[:rows]).coef[0]


@pytest.fixture(autouse=True)
def written(tmp_path, monkeypatch):
    """The keys of the programs that were compiled and stored."""
    monkeypatch.setenv("MANYFIT_CACHE_DIR", str(tmp_path))
    found, write = [], shelf.write
    monkeypatch.setattr(
        shelf, "write", lambda key, content: found.append(key) or write(key, content)
    )
    held = dict(PROGRAMS)
    yield found
    PROGRAMS.update(held)


def test_a_second_process_compiles_nothing_and_can_call_lapack(tmp_path, monkeypatch):
    """With JAX's own cache on, whose programs would lose their kernels if they were stored."""
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "jax"))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    program = """
import jax, numpy as np, manyfit as mf
events = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
x = np.random.default_rng(0).normal(size=(30, 12))
np.testing.assert_allclose(mf.fit(mf.OLS(), x, x @ np.arange(1.0, 13)).coef, np.arange(1, 13))
print(sum("backend_compile" in name for name in events))
"""
    command = [sys.executable, "-c", program]
    counts = [int(subprocess.check_output(command, timeout=120)) for _ in range(2)]
    assert counts[0] > 0 and counts[1] == 0
    shelf.trim(0)
    subprocess.check_output(command, timeout=120)
    assert not shelf.entries()


def test_other_code_or_shapes_get_another_program(written, monkeypatch):
    assert as_a_new_process() == as_a_new_process() == 2 and len(written) == 1
    assert as_a_new_process(rows=4) == 1.5
    monkeypatch.setitem(globals(), "FACTOR", 1 + 1e-12)
    assert as_a_new_process() == 2 * (1 + 1e-12)
    assert len(set(written)) == 3


@pytest.mark.parametrize("change", ["_libraries", "_processor", "flags", "setting", "source"])
def test_other_surroundings_give_another_key(change, monkeypatch, tmp_path):
    module = tmp_path / "module.py"

    def save(text):
        module.write_text(text)
        os.utime(module, (0, 0))

    save("a = 1")
    monkeypatch.setattr(keys, "_PACKAGE", tmp_path)
    before = keys.key_of_program("part")
    assert keys.key_of_program("part") == before
    if change == "source":
        save("a = 2")
    elif change == "flags":
        monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    elif change != "setting":
        monkeypatch.setattr(keys, change, lambda: ["other"])
    with jax.default_matmul_precision("bfloat16" if change == "setting" else None):
        assert keys.key_of_program("part") != before


def test_a_process_older_than_our_source_stores_nothing(written, monkeypatch, tmp_path):
    (tmp_path / "module.py").touch()
    os.utime(tmp_path / "module.py", (time.time() + 5,) * 2)
    monkeypatch.setattr(keys, "_PACKAGE", tmp_path)
    assert as_a_new_process() == 2 and not written


def test_a_damaged_entry_is_rebuilt_once(written):
    as_a_new_process()
    (path,) = shelf.entries()
    path.write_bytes(path.read_bytes()[:-100])
    assert as_a_new_process() == as_a_new_process() == 2 and len(written) == 2


def test_an_unusable_or_shared_folder_or_the_setting_costs_only_time(monkeypatch, tmp_path):
    shelf.write("key", b"program")
    assert shelf.read("key") == b"program" and shelf.folder().stat().st_mode & 0o777 == 0o700
    shelf.folder().chmod(0o777)
    assert shelf.read("key") is None

    monkeypatch.setenv("MANYFIT_CACHE_DIR", str(next(iter(shelf.entries()))))  # a file
    assert as_a_new_process() == 2
    monkeypatch.setenv("MANYFIT_CACHE_DIR", str(tmp_path / "unused"))
    monkeypatch.setenv("MANYFIT_CACHE", "off")
    assert as_a_new_process() == 2 and not (tmp_path / "unused").exists()


def test_the_least_recently_used_go_first_and_the_command_clears_the_rest(monkeypatch):
    monkeypatch.setattr(shelf, "MOST_BYTES", 2500)
    for age, key in enumerate("ab"):
        shelf.write(key, bytes(1000))
        os.utime(shelf.folder() / f"{key}.program", (age, age))
    shelf.read("a")
    shelf.write("c", bytes(1000))
    assert {path.stem for path in shelf.entries()} == {"a", "c"}
    assert CliRunner().invoke(app, ["cache"]).output.startswith("2 program")
    assert CliRunner().invoke(app, ["cache", "--clear"]).output.startswith("0 program")


def test_shapes_are_traced_once_for_each_kind_of_argument(written):
    kinds = [np.ones((3, 2), np.float32), np.zeros((3, 2), np.float32), np.ones(4, np.float16)]
    found = [shapes_of(total, kind) for kind in kinds]
    for kind, shape in zip(kinds, found, strict=True):
        assert (shape.shape, shape.dtype) == (kind.shape[:-1], kind.dtype)
    assert len(written) == 2
    assert shapes_of(scaled_mean, Y).shape == (1,) and len(written) == 2  # a user's code may change
