"""A redo runs again what has changed, and nothing else, and loses nothing."""

import errno
import os
import shutil

import pandas as pd
import pytest
from study_cases import CODE, VERSION_1, assert_counted_once, assert_same, stamps, write_study

import manyfit as mf
from manyfit.study.run import jobs
from manyfit.study.store import set_aside


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return mf.Study.load(write_study(tmp_path_factory.mktemp("first"))).replace(replications=400)


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    file = write_study(tmp_path_factory.mktemp("second"), code=CODE.replace("> 1.5", "> 1"))
    return mf.Study.load(file).replace(replications=400)


@pytest.fixture
def fitted(monkeypatch):
    """The names of the estimators that are run."""
    names, compute = set(), jobs.compute

    def watched(setup, estimators, *arguments, **options):
        names.update(estimators)
        return compute(setup, estimators, *arguments, **options)

    monkeypatch.setattr(jobs, "compute", watched)
    return names


def test_only_an_edited_estimator_is_run_and_each_old_study_still_opens(
    study, edited, tmp_path, fitted, capsys
):
    study.run(tmp_path)
    with pytest.raises(ValueError, match="--redo"):
        edited.run(tmp_path)
    fitted.clear()
    results = edited.run(tmp_path, redo=True)
    assert fitted == {"picky"}
    assert str(tmp_path / "set-aside" / "1") in capsys.readouterr().err
    assert_same(results, edited.run())
    assert_counted_once(tmp_path, 400)

    before = stamps(tmp_path)
    edited.run(tmp_path, redo=True)
    assert stamps(tmp_path) == before
    assert_same(study.run(tmp_path, redo=True), study.run())
    assert sorted(os.listdir(tmp_path / "set-aside")) == ["1", "2"]
    assert_same(mf.load_study(tmp_path / "set-aside" / "1"), study.run())
    assert_same(mf.load_study(tmp_path / "set-aside" / "2"), results)


@pytest.mark.parametrize("keep", [True, False])
@pytest.mark.parametrize("change", ["seed", "scenario", "setting and code"])
def test_any_change_gives_the_results_of_a_new_folder(study, edited, tmp_path, change, keep):
    changed = {
        "seed": study.replace(seed=4),
        "scenario": study.replace(scenario=study.scenario | {"coef": [0, 1, 1]}),
        "setting and code": edited.replace(estimators=edited.estimators | {"OLS": {"se": "hc0"}}),
    }[change]
    out, new = tmp_path / "out", tmp_path / "new"
    first = study.run(out, keep_estimates=keep).summary()
    assert_same(changed.run(out, redo=True), changed.run(new, keep_estimates=keep))
    assert len(stamps(out)) == len(stamps(new))
    pd.testing.assert_frame_equal(mf.load_study(out / "set-aside" / "1").summary(), first)


def test_a_dropped_cell_does_not_keep_an_edited_estimators_old_results(study, edited, tmp_path):
    study.run(tmp_path)
    edited.replace(grid={"dispersion": [1]}).run(tmp_path, redo=True)
    assert [cell.labels for cell in mf.load_study(tmp_path).cells] == [{"dispersion": 1}]
    assert_same(edited.run(tmp_path), edited.run())


@pytest.mark.parametrize("step", ["keep_copy", "clear_away"])
def test_a_redo_that_is_stopped_goes_on(study, edited, tmp_path, monkeypatch, step):
    def interrupted(root, name, place):
        monkeypatch.undo()
        set_aside._link(root, name, place)
        raise KeyboardInterrupt

    whole = vars(set_aside)[step]

    def begun(*arguments):
        monkeypatch.setattr(set_aside, "_link", interrupted)
        whole(*arguments)

    study.run(tmp_path)
    monkeypatch.setattr(set_aside, step, begun)
    with pytest.raises(KeyboardInterrupt):
        edited.run(tmp_path, redo=True)
    assert_same(edited.run(tmp_path, redo=True), edited.run())
    assert_same(mf.load_study(tmp_path / "set-aside" / "1"), study.run())
    assert_counted_once(tmp_path, 400)


def test_shards_that_redo_at_once_set_the_study_aside_once(study, edited, tmp_path, monkeypatch):
    def overtaken(*arguments):
        monkeypatch.undo()
        edited.run(tmp_path, shard="2/2", redo=True)
        set_aside.keep_copy(*arguments)

    study.run(tmp_path)
    monkeypatch.setattr(set_aside, "keep_copy", overtaken)
    edited.run(tmp_path, shard="1/2", redo=True)
    assert os.listdir(tmp_path / "set-aside") == ["1"]
    assert_same(mf.load_study(tmp_path), edited.run())
    assert_same(mf.load_study(tmp_path / "set-aside" / "1"), study.run())
    assert_counted_once(tmp_path, 400)


def test_a_version_1_folder_on_a_disk_without_links(edited, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    out = shutil.copytree(VERSION_1, tmp_path / "out")
    monkeypatch.setattr(os, "link", unsupported)
    assert_same(edited.run(out, redo=True), edited.run())
    assert_counted_once(out, 400)
    for path in VERSION_1.glob("*/*/*"):
        assert (out / "set-aside/1" / path.relative_to(VERSION_1)).read_bytes() == path.read_bytes()


def test_a_redo_needs_a_folder(study):
    with pytest.raises(ValueError, match="--out"):
        study.run(redo=True)
