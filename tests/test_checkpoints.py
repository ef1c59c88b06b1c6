"""A run without a folder survives being stopped, and says when it is unfinished."""

import io
import os
import shutil
import sys

import pandas as pd
import pytest
from study_cases import CODE, STUDY, assert_same, write_study

import manyfit as mf
from manyfit import cli
from manyfit.report.tables import FORMATS
from manyfit.study.store import checkpoints
from manyfit.study.store.memory import MemoryStore


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def study(file):
    return mf.Study.load(file)


@pytest.fixture(scope="module")
def in_one_go(study):
    return study.run()


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch, in_one_go):
    """Every run counts as long, and saves after each chunk."""
    monkeypatch.setenv("MANYFIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("MANYFIT_THREADS", "1")
    monkeypatch.setattr(checkpoints, "_SECONDS_BEFORE_FIRST", 0)
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoints, "_MOST_SHARE_OF_TIME", float("inf"))
    return tmp_path / "cache" / "checkpoints"


def run(study, after=None, then=None):
    """The results and the number of chunks computed. ``then`` happens ``after`` that many."""
    add, added = MemoryStore.add, []

    def counted(*arguments):
        if len(added) == after:
            patch.undo()
            then()
        added.append(add(*arguments))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MemoryStore, "add", counted)
        return study.run(), len(added)


def stop(study, after):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(study, after, interrupt)


@pytest.fixture
def command(file, study, monkeypatch):
    monkeypatch.setattr(cli.study, "_study", lambda *_: study)  # its program is compiled already

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["manyfit", "run", str(file), *arguments])
        with pytest.raises(SystemExit) as done:
            cli.main()
        return done.value.code

    return command


def test_a_stopped_run_resumes_to_the_same_digits(study, in_one_go, root, capsys):
    stop(study, 5)
    assert root.stat().st_mode & 0o777 == 0o700
    results, computed = run(study.replace(title="Only the title is new"))
    assert computed == 8 - 5
    assert "Resuming from checkpoints: 1,300 of 2,000" in capsys.readouterr().err
    assert not list(root.iterdir())
    assert results.table(format="csv") == in_one_go.table(format="csv")
    pd.testing.assert_frame_equal(results.estimates(), in_one_go.estimates(), check_exact=True)


def test_a_run_to_a_target_resumes_by_the_same_steps(study):
    aimed = study.replace(replications=200, target={"measure": "bias:x1", "mcse": 0.02})
    expected, chunks = run(aimed)
    stop(aimed, chunks - 2)
    results, computed = run(aimed)
    assert computed == 2
    assert_same(results, expected)


def test_a_short_run_writes_nothing(study, root, monkeypatch):
    monkeypatch.setattr(checkpoints, "_SECONDS_BEFORE_FIRST", 3600)
    stop(study, 5)
    study.run()
    assert not root.exists()


def test_an_edited_study_starts_afresh(study, tmp_path):
    stop(study, 5)
    recoded = mf.Study.load(write_study(tmp_path, STUDY, CODE.replace("> 1.5", "> 1.5001")))
    for edited in study.replace(seed=4), study.replace(level=0.9), recoded:
        assert run(edited)[1] == 8
    assert run(study)[1] == 3


def test_a_damaged_checkpoint_is_run_again(study, in_one_go, root):
    stop(study, 5)
    cut, flipped = root.glob("*/*.zip")
    cut.write_bytes(cut.read_bytes()[:-30])
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    results, computed = run(study)
    assert computed == 8
    assert_same(results, in_one_go)


def test_a_twin_that_finishes_first_does_no_harm(study, in_one_go, root):
    twins = []
    results, _ = run(study, 3, lambda: twins.append(study.run()))
    assert_same(results, in_one_go)
    assert_same(twins[0], in_one_go)
    assert not list(root.iterdir())


def test_a_home_that_cannot_be_written_costs_only_the_checkpoints(study, in_one_go, root, capsys):
    root.parent.touch()  # permissions would not stop the superuser
    assert_same(study.run(), in_one_go)
    assert capsys.readouterr().err.count("No checkpoints can be written") == 1


def test_abandoned_checkpoints_are_cleared(study, root):
    stop(study.replace(seed=4), 2)
    (old,) = root.iterdir()
    recent = shutil.copytree(old, root / ("0" * 16))
    os.utime(old, (0, 0))
    study.run()
    assert list(root.iterdir()) == [recent]


def test_checkpoints_outlast_a_table_that_cannot_be_written(command, in_one_go, root, capsys):
    class Full(io.StringIO):
        def flush(self):
            raise OSError("No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdout", Full())
        assert command() == 2
    assert command() == 0
    printed, said = capsys.readouterr()
    assert printed == in_one_go.table()
    assert "Resuming from checkpoints: 2,000 of 2,000" in said
    assert not list(root.iterdir())


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("fault", ["missing", "closed", "broken pipe", "closed terminal"])
def test_a_dead_stderr_does_not_end_a_run(command, study, in_one_go, capsys, fault):
    def dead():
        if fault == "missing":
            return None
        reader, writer = os.openpty() if fault == "closed terminal" else os.pipe()
        stream = io.TextIOWrapper(io.FileIO(writer, "w"), write_through=True)
        stream.isatty = lambda: fault == "closed terminal"
        os.close(reader)
        if fault == "closed":
            stream.close()
        return stream

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stderr", dead())
        assert command("--format", "csv") == 0
        patch.setattr(sys, "stderr", dead())
        assert_same(study.run(progress=True), in_one_go)
    assert capsys.readouterr().out == in_one_go.table(format="csv")


def test_an_unfinished_study_says_so_in_every_format(study, in_one_go, tmp_path):
    study.run(tmp_path / "out", shard="1/2")
    part = mf.load_study(tmp_path / "out")
    missing = 2000 - part.summary("failures").query("estimator == 'OLS'")["replications"].sum()
    for format in FORMATS:
        for columns in None, "mse:x1":
            assert "INCOMPLETE" in part.table(columns, format)
            assert "INCOMPLETE" not in in_one_go.table(columns, format)
    read = pd.read_csv(io.StringIO(part.table(format="csv")))
    for frame in read, part.summary(), part.compare("OLS"), part.failures(), part.estimates():
        assert set(frame["INCOMPLETE"]) == {missing}
    assert f"INCOMPLETE: {missing:,}" in part.plot("mse:x1").get_suptitle()
