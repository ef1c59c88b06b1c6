import json
import subprocess
import sys

import pytest


def bench(*arguments):
    command = [sys.executable, "-c", "from manyfit.cli import main; main()", "bench", *arguments]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True)


def test_it_writes_a_table_json_and_a_plot(tmp_path):
    done = bench(
        "--method", "ols", "--shape", "15x2", "--batch", 1, "--batch", 300,
        "--precision", "float32", "--json", tmp_path / "new" / "b.json",
        "--plot", tmp_path / "b.svg",
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    content = json.loads((tmp_path / "new" / "b.json").read_text())
    assert [(rate["batch"], rate["failed"]) for rate in content["rates"]] == [(1, 0), (300, 0)]
    rate, bandwidth = content["rates"][1], content["hardware"]["bandwidth_bytes_per_second"]
    assert rate["bandwidth_share"] == pytest.approx(
        rate["fits_per_second"] * 15 * 3 * 4 / bandwidth
    )
    assert "jax" in content["hardware"]["versions"] and "float32" in done.stdout
    assert "<svg" in (tmp_path / "b.svg").read_text()


def test_a_bad_shape_is_named_without_a_traceback():
    done = bench("--shape", "100")
    assert done.returncode == 2 and "--shape" in done.stderr and "Traceback" not in done.stderr
