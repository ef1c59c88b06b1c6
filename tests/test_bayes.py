import numpy as np
import oracle
import pytest
import statsmodels.api as sm
from scipy import stats

import manyfit as mf
from manyfit.datasets import stack_loss

FRAME = stack_loss()
X, Y = np.column_stack([np.ones(21), FRAME.iloc[:, :3]]), FRAME["stack_loss"].to_numpy()

# From a separate NumPy implementation, at prior_df = 4. The last rows are BIWLS's errors and s².
CHECK_VALUES = {
    "identity": [
        [-43.1594210, 0.6731270, 0.9421890, -0.0009848],
        [-42.6940795, 0.7194675, 0.8976158, -0.0268987],
        [-43.7946308, 0.6841062, 0.9722769, -0.0078560],
        [-42.5787907, 0.7580321, 0.7498771, -0.0185605],
        [6.6811351, 0.0993084, 0.2674532, 0.0774227],
        0.0168119,
    ],
    "log": [
        [-0.9222299, 0.0350456, 0.0622696, 0.0026629],
        [-1.0030430, 0.0379047, 0.0526930, 0.0037886],
        [-0.9238065, 0.0350562, 0.0623011, 0.0026650],
        [-1.0591486, 0.0400327, 0.0462013, 0.0045730],
        [0.6554505, 0.0074305, 0.0202776, 0.0086116],
        0.0224518,
    ],
}


def uneven(count, n, seed=0, group=1):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, n, 4))
    x[..., 0] = 1
    shape = np.repeat(np.where(rng.random((count, n // group)) < 0.25, 0.8, 20), group, axis=1)
    return x, np.exp(x @ [2, 0.5, -0.5, 0.8]) * rng.gamma(shape, 1 / shape)


@pytest.mark.parametrize("link", CHECK_VALUES)
def test_stack_loss_check_values(link):
    estimators = [mf.WLS("gamma", link), mf.BWLS("gamma", link), mf.IWLS("gamma", link)]
    fits = [mf.fit(e, X, Y) for e in [*estimators, mf.BIWLS("gamma", link, prior_df=4)]]
    got = [*(fit.coef for fit in fits), fits[-1].se, fits[-1].prior_scale]
    for value, expected in zip(got, CHECK_VALUES[link], strict=True):
        np.testing.assert_allclose(value, expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize("settings", [{"prior_df": np.inf}, {"prior_df": 4, "groups": "pooled"}])
@pytest.mark.parametrize(("bayes", "classical"), [(mf.BWLS, mf.WLS), (mf.BIWLS, mf.IWLS)])
def test_without_reweighting_the_classical_fit_returns(bayes, classical, settings):
    fit, expected = mf.fit(bayes("gamma", **settings), X, Y), mf.fit(classical("gamma"), X, Y)
    np.testing.assert_allclose([fit.coef, fit.se], [expected.coef, expected.se], rtol=1e-7)


def test_identity_wls_is_the_weighted_regression_of_statsmodels():
    expected = sm.WLS(Y, X, sm.OLS(Y, X).fit().fittedvalues ** -2).fit()
    for estimator in (mf.WLS("gamma", "identity"), mf.BWLS("gamma", "identity", prior_df=np.inf)):
        fit = mf.fit(estimator, X, Y)
        np.testing.assert_allclose([fit.coef, fit.se], [expected.params, expected.bse], rtol=1e-8)
        np.testing.assert_allclose(fit.residual_mean_square, expected.scale, rtol=1e-8)


def test_final_weights_reproduce_the_fit_by_least_squares():
    fit = mf.fit(mf.BIWLS("gamma", "identity", prior_df=4), X, Y)
    root = np.sqrt(fit.weights)
    np.testing.assert_allclose(np.linalg.lstsq(X * root[:, None], Y * root)[0], fit.coef, rtol=1e-7)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_change_nothing_else(unit):
    estimator, units = mf.BIWLS("gamma", "identity", prior_df=4), np.array([1, unit, 1, 1])
    plain, scaled = mf.fit(estimator, X, Y), mf.fit(estimator, X * units, Y / unit)
    np.testing.assert_allclose(scaled.coef * units * unit, plain.coef, rtol=1e-8)
    np.testing.assert_allclose(scaled.se * units * unit, plain.se, rtol=1e-8)


def test_an_exact_fit_is_found():
    fit = mf.fit(mf.BIWLS("gamma", "identity", prior_df=4), X, X @ [1, 2, 3, 4])
    np.testing.assert_allclose([fit.coef, fit.se], [[1, 2, 3, 4], [0, 0, 0, 0]], atol=1e-9)


@pytest.mark.parametrize(
    ("family", "grouped", "scale"),
    [("gamma", False, None), ("gamma", True, None), ("inverse_gaussian", False, 0.02)],
)
def test_the_automatic_prior_agrees_with_plain_reweighting(family, grouped, scale):
    x, y = uneven(12, 30, group=5 if grouped else 1)
    rng = np.random.default_rng(1)
    weights, offset = rng.uniform(0.5, 2, 30), rng.normal(0, 0.1, 30)
    labels = np.array(list("fbadce")).repeat(5) if grouped else None
    weights[:2], y[:, :2] = 0, np.nan

    fit = mf.fit(mf.BIWLS(family, groups=labels, prior_scale=scale), x, y, weights, offset)

    assert len(set(fit.prior_df)) > 1
    for i in range(12):
        coef, df, s2, se = oracle.biwls(
            family, "log", x[i, 2:], y[i, 2:], fit.coef[i] + 0.01, "auto",
            labels[2:] if grouped else None, weights[2:], offset[2:], scale,
        )  # fmt: skip
        assert fit.prior_df[i] == df
        np.testing.assert_allclose(
            [*fit.coef[i], *fit.se[i], fit.prior_scale[i]], [*coef, *se, s2], atol=1e-7
        )


@pytest.mark.parametrize("one_step", [mf.WLS, mf.BWLS])
def test_one_step_slope_intervals_cover(one_step):
    fit = mf.fit(one_step("gamma"), *uneven(2000, 100))
    covered = np.abs(fit.coef - [2, 0.5, -0.5, 0.8]) < stats.t.ppf(0.975, 96) * fit.se
    assert 0.93 < covered[:, 1:].mean() < 0.96


DRAWS = {
    "gaussian": lambda rng, eta: rng.normal(eta),
    "gamma": lambda rng, eta: np.exp(eta) * rng.gamma(2, 0.5, eta.shape),
    "exponential": lambda rng, eta: rng.exponential(np.exp(eta)),
    "inverse_gaussian": lambda rng, eta: rng.wald(np.exp(eta), 4),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "binomial": lambda rng, eta: rng.logistic(eta) > 0,
    "negative_binomial": lambda rng, eta: rng.negative_binomial(1.5, 1.5 / (1.5 + np.exp(eta))),
}


@pytest.mark.parametrize("family", DRAWS)
def test_biwls_is_consistent_and_its_intervals_cover(family):
    rng, truth = np.random.default_rng(0), np.array([-0.3, 0.6])
    x = np.column_stack([np.ones(200), rng.normal(size=200)])
    y = DRAWS[family](rng, np.tile(x @ truth, (1500, 1)))

    fit = mf.fit(mf.BIWLS(family, theta=1.5 if family == "negative_binomial" else None), x, y)

    # Without the centring, the Poisson slope is off by 0.035.
    np.testing.assert_allclose(fit.coef.mean(axis=0), truth, atol=0.02)
    coverage = (np.abs(fit.coef - truth) < stats.t.ppf(0.975, 198) * fit.se).mean(axis=0)
    assert ((coverage > 0.93) & (coverage < 0.97)).all()


@pytest.mark.parametrize(
    ("family", "link", "df"),
    [
        ("poisson", "log", 4),
        ("poisson", "log", 7),
        ("binomial", "logit", 4),
        ("binomial", "probit", 4),
        ("binomial", "logit", 7),
        ("negative_binomial", "log", 4),
    ],
)
def test_counts_solve_the_centred_equations(family, link, df):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(60), np.linspace(-2, 2, 60)])
    mean = np.exp(x @ [1, 2])
    weights = rng.integers(1, 300 if family == "binomial" else 4, 60)
    if family == "binomial":
        y = rng.binomial(weights, mean / (1 + mean)) / weights
    else:
        y = rng.poisson(weights * mean) / weights

    theta = oracle.THETA if family == "negative_binomial" else None
    fit = mf.fit(mf.BIWLS(family, link, theta=theta, prior_df=df), x, y, weights)

    scores = oracle.centred_scores(family, link, x, y, fit.coef, weights, df)
    np.testing.assert_allclose(scores.sum(axis=0) / np.linalg.norm(scores, axis=0), 0, atol=1e-6)


@pytest.mark.parametrize(
    ("family", "most"), [("binomial", 4), ("binomial", 10**6), ("negative_binomial", 0)]
)
def test_the_default_priors_table_gives_the_fit_of_the_sums(family, most):
    rng = np.random.default_rng(1)
    x = np.column_stack([np.ones(60), np.linspace(-2, 2, 60)])
    mean, weights = np.exp(x @ [1, 2]), np.round(most ** rng.random(60)) if most else None
    y = (
        rng.binomial(weights.astype(int), mean / (1 + mean)) / weights
        if most
        else rng.poisson(mean * rng.gamma(2, 0.5, 60))
    )

    tabulated, summed = (
        mf.fit(mf.BIWLS(family, prior_df=df), x, y, weights) for df in (4, 4 + 1e-12)
    )

    np.testing.assert_allclose((tabulated.coef - summed.coef) / summed.se, 0, atol=1e-6)
    np.testing.assert_allclose(tabulated.se, summed.se, rtol=1e-6)


def test_poisson_bwls_is_one_centred_step_from_the_pilot():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(60), rng.normal(size=60)])
    y = rng.poisson(np.exp(x @ [1, 0.5]))
    pilot = np.linalg.lstsq(x, np.log(np.where(y > 0, y, 0.1)))[0]
    mu = np.exp(x @ pilot)
    weights = 5 / (4 + oracle.FAMILIES["poisson"][1](y, mu)) * mu
    score = oracle.centred_scores("poisson", "log", x, y, pilot, np.ones(60)).sum(axis=0)

    fit = mf.fit(mf.BWLS("poisson"), x, y)

    np.testing.assert_allclose(
        fit.coef, pilot + np.linalg.solve(x.T * weights @ x, score), atol=1e-6
    )
