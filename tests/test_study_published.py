"""Results that were obtained without manyfit."""

import math

import numpy as np
import pytest
from scipy import stats

import manyfit as mf
from manyfit.scenarios import Binary, LogLinearDispersion, Regression

# Slope MSE of IWLS, and the ratios to it of BWLS, BIWLS(4) and BIWLS.
# That BWLS started from least squares of log y alone, so ours may do better.
UNEVEN = {
    ("constant", 30): (0.0256, 1.05, 1.08, 1.01),
    ("constant", 100): (0.0065, 1.08, 1.10, 1.01),
    ("mixed", 30): (0.0369, 0.67, 0.47, 0.43),
    ("mixed", 100): (0.0104, 0.44, 0.35, 0.30),
    ("outliers", 30): (0.1415, 0.34, 0.37, 0.38),
    ("outliers", 100): (0.0576, 0.18, 0.16, 0.15),
}


def test_bayes_weights_under_uneven_dispersion():
    study = mf.Study.load("uneven-dispersion")
    levels = {name: study.grid["scenario"][name] for name, _ in UNEVEN}
    level = {name: method for name, method in study.estimators.items() if "trend" not in name}
    study = study.replace(estimators=level)
    results = study.replace(grid=study.grid | {"scenario": levels}, replications=2000).run()
    found, paired = (
        frame.set_index(["scenario", "n", "estimator", "measure"])
        for frame in (
            results.summary(["mse", "coverage"], "slopes"),
            results.compare("IWLS", "slopes"),
        )
    )
    for cell, expected in UNEVEN.items():
        ratios = [paired.loc[*cell, name, "mse_ratio"] for name in ("BWLS", "BIWLS(4)", "BIWLS")]
        rows = [found.loc[*cell, "IWLS", "mse"], *ratios]
        for row, value, rounding in zip(rows, expected, [5e-5, 5e-3, 5e-3, 5e-3], strict=True):
            # The table has a Monte Carlo error of its own, from 4,000 replications.
            gap = row["value"] - value if row is ratios[0] else abs(row["value"] - value)
            assert gap < 3.5 * math.sqrt(1.5) * row["mcse"] + rounding, row
        for name in ("BWLS", "BIWLS"):
            covered = found.loc[*cell, name, "coverage"]["value"]
            assert covered > 0.92 and (covered < 0.97 or cell[1] == 30), (cell, name)
    assert paired.loc["constant", 100, "BIWLS", "mse_ratio"]["value"] <= 1.03
    assert paired.loc["mixed", 100, "BIWLS", "mse_ratio"]["value"] <= 0.35
    assert found.loc["mixed", 100, "BIWLS", "coverage"]["value"] >= 0.93


def test_angrist_and_pischke_on_robust_standard_errors():
    spread = LogLinearDispersion([math.log(0.25), math.log(4)])
    scenario = Regression([0, 0], 30, Binary(count=3), dispersion=spread, fixed_design=True)
    robust = {f"HC{i}": {"method": mf.OLS(), "se": f"hc{i}"} for i in range(4)}
    results = mf.Study(scenario, {"OLS": mf.OLS()} | robust, replications=40_000).run()
    for measure, expected in (
        ("mean_se", [0.331, 0.433, 0.448, 0.525, 0.638]),
        ("size", [0.253, 0.216, 0.205, 0.162, 0.118]),
    ):
        found = results.summary(measure, "x1")
        assert (abs(found["value"] - expected) < 3.5 * found["mcse"] + 5e-4).all()


def test_the_poisson_sample_size_of_g_power():
    scenario = Regression([math.log(0.85), math.log(1.3)], design=Binary(), family="poisson")
    options = {"power": 0.95, "alternative": "greater", "replications": 6000, "least": 500}
    found = mf.sample_size(scenario, mf.IWLS("poisson"), **options)
    assert found.low <= 649 <= found.high
    assert found.low < found.n < found.high < found.low + 70


@pytest.mark.parametrize(("effect", "power"), [(0.4, 0.8), (1.5, 0.9), (30, 0.9)])
def test_the_sample_size_of_a_t_test(effect, power):
    sizes = np.arange(2, 200)
    exact = stats.nct.sf(stats.t.ppf(0.95, sizes - 1), sizes - 1, effect * sizes**0.5)
    found = mf.sample_size(
        Regression([effect]), mf.OLS(), "intercept", power=power, alternative="greater"
    )
    assert found.low <= sizes[exact >= power][0] <= found.high <= found.low + 2


def test_the_sample_size_of_your_own_scenario_and_test():
    def scenario(key, n):
        return np.ones((n, 1)), 0.3 + mf.scenarios.samplers.normal(key, n), [0.3]

    def z_test(fit):
        return fit.coef[0] * (fit.df_resid + 1) ** 0.5 > stats.norm.ppf(0.95)

    found = mf.sample_size(scenario, mf.OLS(), test=z_test, pad=True)
    assert found.low <= math.ceil((stats.norm.ppf([0.95, 0.8]).sum() / 0.3) ** 2) <= found.high


def test_a_power_out_of_reach_is_said_to_be():
    with pytest.raises(ValueError, match=r"power is only 0\.0\d+ at n = 150"):
        mf.sample_size(Regression([0.0]), mf.OLS(), "intercept", most=150)
