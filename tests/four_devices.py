"""The GPU's kernels, tiles and transfers on four CPU devices. test_devices.py runs these."""

import jax
import numpy as np
import pytest
from compiling import compilations
from jax.sharding import NamedSharding, PartitionSpec

import manyfit as mf
from manyfit.batch import layout
from manyfit.batch.backend import Backend, using
from manyfit.batch.stored.programs import Program
from manyfit.batch.workarounds.lapack import GuardedPlain
from manyfit.benchmark.workload import workload

DEVICES = jax.devices()
GPUS = Backend.of(DEVICES, "gpu")
PLAIN = Backend.of(DEVICES[:1])._replace(kernels=GuardedPlain())
MESH = jax.make_mesh((2, 2), ("a", "b"))
X, Y = workload("gaussian", 40, 12, 2)
EXPECTED = (np.linalg.pinv(X) @ Y[..., None])[..., 0]


def placed(place, *arrays):
    with jax.enable_x64(True):
        return [jax.device_put(array, place) for array in arrays]


@pytest.fixture
def calls(monkeypatch):
    """The device, the tile and the pass of each program that is wanted."""
    seen, compiled = [], Program.compiled

    def noting(program):
        outline = program._identity[2]
        seen.append((program.device.id, outline.layout.tile, outline.careful))
        return compiled(program)

    monkeypatch.setattr(Program, "compiled", noting)
    return seen


def test_a_batch_is_spread_and_agrees_with_the_plain_kernels(calls, monkeypatch):
    monkeypatch.setattr(layout, "_WORTH_A_GPU_BYTES", 2**19)
    x, y = workload("gamma", 900, 20, 3)
    x[7, :, 1] += 1e5
    with using(GPUS):
        fit = mf.fit(mf.IWLS("gamma"), x, y)
    assert {device for device, *_ in calls} == {0, 1, 2, 3}
    (doubtful,) = (tile for _, tile, careful in calls if careful)
    assert doubtful <= 256
    with using(PLAIN):
        expected = mf.fit(mf.IWLS("gamma"), x, y)
    assert fit.ok.all()
    np.testing.assert_allclose([fit.coef, fit.se], [expected.coef, expected.se], 1e-8, 1e-9)


def test_a_study_agrees_and_a_new_length_of_job_compiles_nothing(calls):
    def run(backend, replications):
        scenario = mf.scenarios.Regression([1, 0.5], n=12, family="poisson")
        estimators, grid = {"IWLS": mf.IWLS("poisson")}, {"coef": [[1, 0.5], [2, 0.1]]}
        with using(backend):
            study = mf.Study(scenario, estimators, grid=grid, replications=replications)
            return study.run().summary("mse", "slopes")["value"]

    found = run(GPUS, 1000)
    assert len({device for device, *_ in calls}) > 1 and max(tile for _, tile, _ in calls) < 2000
    with compilations() as seen:
        run(GPUS, 777)
    assert not seen
    np.testing.assert_allclose(found, run(PLAIN, 1000), rtol=1e-8)


@pytest.mark.parametrize("backend", [GPUS, Backend.of(DEVICES)], ids=["gpu", "cpu"])
@pytest.mark.parametrize("axes", [(), ("a",), (("a", "b"),), ("a", "b")], ids=str)
def test_sharded_arrays_are_fitted_within_their_mesh(backend, axes):
    x, y, weights = placed(NamedSharding(MESH, PartitionSpec(*axes)), X, Y, 0 * Y + 2)
    with jax.set_mesh(MESH), jax.transfer_guard("disallow"), using(backend):
        fit = mf.fit(mf.OLS(), x, y, weights, on_device=True)
    assert fit.coef.devices() == {DEVICES[0]}
    np.testing.assert_allclose(fit.coef, EXPECTED, rtol=1e-9)


def test_the_pure_form_and_later_questions_work_within_a_mesh():
    x, y = placed(NamedSharding(MESH, PartitionSpec("a")), X[0], Y[0])
    with jax.set_mesh(MESH), jax.transfer_guard("disallow"), using(GPUS):
        coef = mf.OLS().fit(mf.Data(x, y)).coef
        residuals = mf.fit(mf.OLS(), x, y, on_device=True).residuals()
    np.testing.assert_allclose(coef, EXPECTED[0], rtol=1e-9)
    np.testing.assert_allclose(residuals, Y[0] - X[0] @ EXPECTED[0], rtol=1e-9)


def test_results_stay_with_their_data_or_go_to_the_default_device(calls):
    with using(GPUS):
        fit = mf.fit(mf.OLS(), *placed(DEVICES[2], X, Y), on_device=True)
    assert fit.coef.devices() == fit.status.devices() == {DEVICES[2]}
    calls.clear()
    with jax.default_device(DEVICES[3]):
        fit = mf.fit(mf.OLS(), X, Y, on_device=True, threads=3)
    assert fit.coef.devices() == {DEVICES[3]} and {device for device, *_ in calls} == {3}
    np.testing.assert_allclose(fit.coef, EXPECTED, rtol=1e-9)
