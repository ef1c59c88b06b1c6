import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from study_cases import write_study

import manyfit as mf
from manyfit.batch.layout import engine_settings
from manyfit.study.measures.summary import WaldRule, summarise
from manyfit.study.run.replication import Replicates

R, TERMS = 1000, ["intercept", "x1", "x2"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return mf.Study.load(write_study(tmp_path_factory.mktemp("study"))).replace(
        grid={"dispersion": [4]}
    )


@pytest.fixture(scope="module")
def results(study, tmp_path_factory):
    return study.run(tmp_path_factory.mktemp("out"))


def arrays(results, name):
    own = results.estimates(TERMS).query("estimator == @name")
    wide = own.pivot(index="replication", columns="term", values=["estimate", "se", "truth"])
    return [wide[part][TERMS].to_numpy() for part in ("estimate", "se", "truth")]


def mean(values):
    return values.mean(), values.std(ddof=1) / len(values) ** 0.5


def share(values):
    return values.mean(), (values.mean() * (1 - values.mean()) / len(values)) ** 0.5


@pytest.mark.parametrize(("name", "common"), [("OLS", False), ("OLS", True), ("picky", False)])
def test_measures_agree_with_numpy(results, name, common):
    kept = ~np.isnan(arrays(results, "picky" if common else name)[0][:, 0])
    coef, se, truth = (array[kept] for array in arrays(results, name))
    count, half, error = kept.sum(), stats.t.ppf(0.975, 9) * se, coef - truth
    e, s, h = error[:, 1], se[:, 1], half[:, 1]
    spread, model, v = coef[:, 1].std(ddof=1), (s**2).mean() ** 0.5, (s**2).var(ddof=1)
    slopes = (error[:, 1:] ** 2).sum(axis=1)
    relative = (v / (4 * count * model**4) + 1 / (2 * (count - 1))) ** 0.5
    expected = {
        ("mean", "x1"): mean(coef[:, 1]),
        ("bias", "x1"): (e.mean(), spread / count**0.5),
        ("bias", "slopes"): mean(error[:, 1 + abs(error[:, 1:].mean(axis=0)).argmax()]),
        ("relative_bias", "x1"): mean(e / 2),
        ("empirical_se", "x1"): (spread, spread / (2 * (count - 1)) ** 0.5),
        ("mse", "x1"): mean(e**2),
        ("mse", "slopes"): mean(slopes),
        ("mse", "all"): mean((error**2).sum(axis=1)),
        ("mean_se", "x1"): mean(s),
        ("model_se", "x1"): (model, (v / (4 * count * model**2)) ** 0.5),
        ("model_se_error", "x1"): (model / spread - 1, model / spread * relative),
        ("coverage", "x1"): share(abs(e) <= h),
        ("bias_eliminated_coverage", "x1"): share(abs(e - e.mean()) <= h),
        ("width", "x1"): mean(2 * h),
        ("rejection", "x2"): share(abs(coef[:, 2]) > half[:, 2]),
        ("failure_rate", ""): share(np.isnan(arrays(results, name)[0][:, 0])),
    }
    found = (
        results.summary(common=common).query("estimator == @name").set_index(["measure", "term"])
    )
    for key, pair in expected.items():
        np.testing.assert_allclose(
            found.loc[key, ["value", "mcse"]].astype(float), pair, 1e-10, err_msg=key
        )
    assert found.loc[("median_squared_error", "slopes"), "value"] == pytest.approx(
        np.median(slopes), 1e-12
    )
    assert found.loc[("coverage", "slopes"), "value"] == pytest.approx(
        (abs(error) <= half)[:, 1:].mean()
    )
    assert found.loc[("mse", "all"), "replications"] == count
    assert ("relative_bias", "x2") not in found.index  # its truth is zero


@pytest.mark.parametrize(("name", "baseline"), [("OLS", "picky"), ("picky", "OLS")])
def test_paired_comparisons_agree_with_numpy(results, name, baseline):
    own, base = (arrays(results, each)[0][:, 1] - 2 for each in (name, baseline))
    own, base = (values[~np.isnan(own + base)] for values in (own, base))
    gain, ratio = base.var() / own.var(), (own**2).mean() / (base**2).mean()
    unexplained = 1 - np.corrcoef(own, base)[0, 1] ** 2
    expected = [
        (gain - 1, 2 * gain * (unexplained / (len(own) - 1)) ** 0.5),
        mean(own**2 - base**2),
        (ratio, mean(own**2 - ratio * base**2)[1] / (base**2).mean()),
    ]
    np.testing.assert_allclose(results.compare(baseline, "x1")[["value", "mcse"]], expected, 1e-10)


def test_monte_carlo_errors_agree_with_the_spread_over_seeds(study):
    normal = study.replace(
        scenario=study.scenario | {"errors": {"kind": "t", "df": 1e6}}, chunk=None
    )
    runs = [normal.replace(seed=seed).run() for seed in range(60)]
    for table in (lambda r: r.summary(terms=["x1", "slopes"]), lambda r: r.compare("picky", "x1")):
        frames = [table(run).query("estimator == 'OLS'") for run in runs]
        value, mcse = (
            np.array([frame[column] for frame in frames]) for column in ("value", "mcse")
        )
        # The largest of two biases, and a count that is always zero, have no such spread.
        usable = mcse.any(axis=0) & ~frames[0].eval("term == 'slopes' and measure == 'bias'")
        ratio = value.std(axis=0, ddof=1)[usable] / mcse.mean(axis=0)[usable]
        assert (abs(np.log(ratio)) < 0.35).all(), frames[0][usable].assign(ratio=ratio)


def test_failures_are_counted_by_cause_and_can_be_replayed(study, results):
    failed = results.estimates("x1").query("status != 'OK'")
    assert results.failures()[["estimator", "cause", "failures"]].values.tolist() == [
        ["picky", "NOT_CONVERGED", len(failed)]
    ]
    assert stats.binomtest(len(failed), R, stats.norm.sf(1.5)).pvalue > 0.001
    number = int(failed["replication"].iloc[-1])
    replay = study.replay(number)
    assert replay.data.x[0, 1] > 1.5
    assert replay.fits["picky"].status == mf.Status.NOT_CONVERGED
    expected = np.linalg.lstsq(replay.data.x, replay.data.y)[0]
    np.testing.assert_allclose(replay.fits["OLS"].coef, expected, 1e-10)
    np.testing.assert_allclose(arrays(results, "OLS")[0][number], expected, 1e-10)


def test_a_device_reduces_as_numpy_does_and_merging_keeps_small_spreads():
    rng, inference = np.random.default_rng(0), WaldRule(0.9, "greater")
    noise = rng.normal(size=(2, 3, 400)) * 1e-3
    status = (rng.random((2, 400)) < 0.1).astype(np.int8)
    values = np.where(status[:, None] > 0, np.nan, 1e6 + noise)

    def chunk(convert, first, stop):
        each = (
            (v, np.zeros((3, 400)), abs(v[:2] - 1e6), np.full(400, 7.0), s)
            for v, s in zip(values, status, strict=True)
        )
        made = (Replicates(0, ("intercept", "x1", "k"), *map(convert, e)) for e in each)
        return {name: e.between(first, stop) for name, e in zip("ab", made, strict=True)}

    merged = summarise(chunk(np.asarray, 0, 1), inference)
    for first in range(1, 400, 57):
        merged += summarise(chunk(np.asarray, first, first + 57), inference)
    count, _, squares = merged.moment(("estimate", "a", "", "x1"))
    assert squares / count == pytest.approx(noise[0, 1, status[0] == 0].var(), rel=1e-6)
    with engine_settings():
        on_device = summarise(chunk(jnp.asarray, 0, 400), inference)
    np.testing.assert_allclose(on_device.moments, merged.moments, rtol=1e-5)
