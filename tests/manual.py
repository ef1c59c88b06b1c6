"""Runs every example, and every snippet of the manual. Slow, so it is run by name:

pytest tests/manual.py

A page's snippets run in one empty folder: its Python first, as one program, and then its commands.
Installation commands are left to .ci/run.
"""

import os
import re
import signal
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest

import manyfit as mf

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ENVIRONMENT = os.environ | {
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    "SLURM_ARRAY_TASK_ID": "1",
    "SLURM_ARRAY_TASK_COUNT": "1",
}
# What a fragment of a study file is completed with.
BARE_STUDY = {
    "scenario": "[scenario]\nn = 30\ncoef = [1, 2]",
    "estimators": "[estimators]\nIWLS = { family = 'gaussian' }",
}
# The user's own file, which the manual's study files name.
MINE = """
import jax
from manyfit import extend

def close(fit, truth):
    return fit.coef - truth < 1

class Halved(extend.Estimator):
    def solve(self, work):
        return extend.Fit(work.regress(work.rows.y) / 2)

class Scaled(extend.Family):
    factor: float = 1.0
    mean_range = (-float("inf"), float("inf"))

    def variance(self, mean):
        return self.factor + 0 * mean

    def deviance(self, y, mean):
        return (y - mean) ** 2 / self.factor

    def sample(self, key, mean, dispersion):
        return mean + (self.factor * dispersion) ** 0.5 * jax.random.normal(key, mean.shape)
"""

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    text = page.read_text(encoding="utf-8")
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def run(arguments, folder):
    done = subprocess.run(arguments, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, f"{arguments}\n{done.stderr}"
    return done.stdout


def commands(page):
    for kind, text in blocks(page):
        if kind == "bash":
            yield text
        elif kind == "console":
            yield from (line[2:] for line in text.splitlines() if "pip install" not in line)


def on_this_machine(command, port):
    """The manual's cluster, moved to the loopback address and a free port."""
    command = command.replace("10.0.0.1", "127.0.0.1").replace("8786", str(port))
    return re.sub(r"^dask \w+", r"\g<0> --no-dashboard --dashboard-address 127.0.0.1:0", command)


@every_page
def test_snippets_run(page, tmp_path):
    program = "\n".join(text for kind, text in blocks(page) if kind == "python")
    (tmp_path / "page.py").write_text(program, encoding="utf-8")
    run([sys.executable, "page.py"], tmp_path)

    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with ExitStack() as servers:
        for command in commands(page):
            arguments = ["bash", "-ec", on_this_machine(command, port)]
            if command.startswith("dask "):
                server = subprocess.Popen(arguments, cwd=tmp_path, env=ENVIRONMENT, process_group=0)
                servers.callback(server.wait)
                servers.callback(os.killpg, server.pid, signal.SIGKILL)
            else:
                run(arguments, tmp_path)


@every_page
def test_study_files_run(page, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    for text in (text for kind, text in blocks(page) if kind == "toml"):
        missing = [table for name, table in BARE_STUDY.items() if name not in tomllib.loads(text)]
        (tmp_path / "study.toml").write_text("\n".join([text, *missing]), encoding="utf-8")
        assert len(mf.Study.load(tmp_path / "study.toml").run().summary("mean"))


@every_page
def test_links_lead_somewhere_and_no_snippet_goes_unchecked(page):
    assert {kind for kind, _ in blocks(page)} <= {"python", "console", "bash", "toml", "text"}
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_runs(example, tmp_path):
    assert run([sys.executable, example], tmp_path)


def test_a_users_type_checker_knows_results_and_settings():
    assert "Success" in run([sys.executable, "-m", "mypy", "tests/typed_use.py"], ROOT)
