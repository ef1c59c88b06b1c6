"""SLURM arrays that partly fail, and Dask clusters that falter."""

import threading
from contextlib import nullcontext

import jax
import pytest
from study_cases import assert_counted_once, assert_same, stamps, write_study
from typer.testing import CliRunner

import manyfit as mf
from manyfit.batch.backend import Backend, current_backend, using
from manyfit.cli import app
from manyfit.study.define.binding import Binder
from manyfit.study.run import cluster, jobs, runner


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return mf.Study.load(write_study(tmp_path_factory.mktemp("study")))


@pytest.fixture
def client(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "_SECONDS_BEFORE_RETRY", 0)
    options = {
        "processes": False,
        "protocol": "tcp",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": 50,
    }
    with (
        distributed.LocalCluster(n_workers=1, host="127.0.0.1", **options) as own,
        distributed.Client(own) as client,
    ):
        yield client


def sbatch(study, out, tasks, size=None, failing=()):
    """Without ``size``, the script takes it from SLURM, which counts the tasks submitted."""
    for task in (task for task in tasks if task not in failing):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in {"ID": task, "COUNT": len(tasks), "MAX": max(tasks)}.items():
                patch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))
            study.run(out, shard=f"{task}/{size or len(tasks)}")


@pytest.mark.parametrize("size", [5, None])
def test_resubmitting_the_failed_tasks_finishes_an_array(study, tmp_path, size):
    sbatch(study, tmp_path, range(1, 6), size, failing=[1, 2, 4])
    status = CliRunner().invoke(app, ["status", str(tmp_path)])
    assert "--array=1-2,4" in status.output
    sbatch(study, tmp_path, [1, 2, 4], size)
    assert CliRunner().invoke(app, ["status", str(tmp_path)]).exit_code == 0
    assert_same(mf.load_study(tmp_path), study.run())
    assert_counted_once(tmp_path, 1000)


def test_a_part_of_an_array_that_never_ran_is_refused(study, tmp_path):
    with pytest.raises(ValueError, match="size of the whole array"):
        sbatch(study, tmp_path, [1, 7])
    assert not stamps(tmp_path)


def test_a_passing_fault_is_retried_and_a_lasting_one_is_raised(study, client, monkeypatch):
    faults, perform = [OSError("Stale file handle")] * 3, cluster.perform

    def faltering(*arguments, **options):
        if faults:
            raise faults.pop()
        return perform(*arguments, **options)

    monkeypatch.setattr(cluster, "perform", faltering)
    assert_same(study.run(client=client), study.run())
    assert not faults
    faults += [OSError("Stale file handle")] * 100
    with pytest.raises(OSError, match="Stale file handle"):
        study.run(client=client)


@pytest.mark.parametrize("chunk", [300, None])
def test_a_cluster_without_workers_says_so_once_and_waits(study, client, monkeypatch, chunk):
    client.cluster.scale(0)
    client.sync(client.cluster._correct_state)
    said, expected = [], study.run()

    def say(line):
        said.append(line)
        threading.Timer(0.2, client.cluster.scale, [1]).start()

    monkeypatch.setattr("manyfit.api.study.say", say)
    assert_same(study.replace(chunk=chunk).run(client=client), expected)
    assert len(said) == 1 and "has no workers" in said[0]


def test_chunks_suit_the_workers_and_the_client_keeps_to_the_cpu(study, client, monkeypatch):
    seen, share_programs = [], runner.share_programs

    def watched(*arguments):
        seen.append(current_backend().platform)
        return share_programs(*arguments)

    study = study.replace(chunk=None)
    monkeypatch.setattr(runner, "share_programs", watched)
    with using(Backend.of(jax.devices(), "gpu")):
        on_cpus = study.run(client=client)
    monkeypatch.setattr(cluster.Cluster, "platform", lambda _: "gpu")
    on_gpus = study.run(client=client)
    assert on_gpus.cells[0].chunk > on_cpus.cells[0].chunk
    assert seen == ["cpu", "cpu"]
    assert_same(on_gpus, on_cpus)


def test_fewer_jobs_than_devices_use_them_all(study, monkeypatch):
    used, both = [], threading.Barrier(2, timeout=30)

    def watched(*_):
        used.append(current_backend().devices)
        both.wait()

    setups = {setup.cell.id: setup for setup in Binder(study).setups()}
    two = [jobs.Job.whole(setup.cell, 0, 300) for setup in setups.values()]
    four = Backend("gpu", tuple("abcd"), current_backend().kernels)
    monkeypatch.setattr(jobs, "perform", watched)
    monkeypatch.setattr(jax, "default_device", nullcontext)
    with using(four):
        list(jobs.run_locally(setups, two, study.inference))
    assert sorted(used) == [("a", "c"), ("b", "d")]
