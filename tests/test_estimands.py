"""Named columns and truths, formulas in compiled studies, and estimators' own inference."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import manyfit as mf
from manyfit.scenarios import Regression
from manyfit.study.define.binding import Binder

COUNT = 12


def confounded(key, n):
    age, u, noise, gone = (jax.random.normal(k, (n,)) for k in jax.random.split(key, 4))
    treated = u < 0.5 * age
    columns = {
        "y": 0.5 * treated + age + noise,
        "treated": treated,
        "age": age,
        "site": jnp.arange(n) % 3,
        "weight": jnp.where(gone > 1, jnp.nan, jnp.exp(u / 3)),
    }
    return columns, {"effect": 0.5, "age": 1.0}


def difference(y, treated, level):
    share = treated.mean()
    gap = jnp.sum(y * treated) / treated.sum() - jnp.sum(y * ~treated) / jnp.sum(~treated)
    return {"effect": mf.Estimate(gap, lower=gap - level, upper=gap + level, p_value=share / 10.1)}


def weighted(y, treated, age):
    ones, treated = jnp.ones_like(y), 1.0 * treated
    design = jnp.stack([ones, age], axis=1)
    score = jax.nn.sigmoid(design @ mf.IWLS("binomial").fit(mf.Data(design, treated)).coef)
    weights = treated / score + (1 - treated) / (1 - score)
    return mf.OLS().fit(mf.Data(jnp.stack([ones, treated], axis=1), y, weights))


def of(formula, **options):
    return {"method": mf.OLS(), "formula": formula, "estimands": {"effect": "treated"}} | options


FORMULAS = {
    "crude": "y ~ treated",
    "crossed": "y ~ treated * age + C(site) + I(age ** 2)",
    "incomplete": "y ~ treated + np.log(weight) + I(age > 0)",
}


@pytest.fixture(scope="module")
def study():
    estimators = {name: of(formula) for name, formula in FORMULAS.items()} | {
        "by name": {"method": mf.OLS(), "formula": "y ~ treated + age"},
        "difference": difference,
        "weighted": {"function": weighted, "estimands": {"effect": 1}, "se": "hc0"},
        "bare": lambda y: {"age": mf.Estimate(y.mean(), se=y.std() / 6)},
    }
    return mf.Study(confounded, estimators, grid={"n": [40]}, replications=COUNT)


@pytest.fixture(scope="module")
def results(study):
    return study.run()


@pytest.fixture(scope="module")
def frames(study):
    setup = Binder(study).setups()[0]
    return [sample.frame(None) for sample in setup.drawn(range(COUNT))]


def rows_of(results, estimator, term="effect"):
    return results.estimates(term).query("estimator == @estimator")


@pytest.mark.parametrize("name", FORMULAS)
def test_a_compiled_formula_is_statsmodels_fit(results, frames, name):
    fits = [smf.ols(FORMULAS[name], frame).fit() for frame in frames]
    expected = [[f.params["treated[T.True]"], f.bse["treated[T.True]"], f.df_resid] for f in fits]
    found = rows_of(results, name)[["estimate", "se", "df_interval"]]
    np.testing.assert_allclose(found, expected, rtol=1e-9)


def test_an_estimator_covers_only_the_estimands_that_it_names(results):
    bias = results.summary("bias", ["effect", "age"])
    covered = bias.groupby("estimator")["term"].agg(list).to_dict()
    assert (covered["crude"], covered["by name"], covered["bare"]) == (["effect"], ["age"], ["age"])


def test_coverage_and_power_use_an_estimators_own_inference(results, frames):
    gaps = np.array([f.groupby("treated")["y"].mean().diff().iloc[1] for f in frames])
    shares = np.array([frame["treated"].mean() for frame in frames])
    found = results.summary(["coverage", "rejection"], "effect").query("estimator == 'difference'")
    expected = [np.mean(abs(gaps - 0.5) <= 0.95), np.mean(shares / 10.1 <= 0.05)]
    np.testing.assert_allclose(found["value"], expected)


def test_a_function_that_returns_our_fit_can_ask_for_a_sandwich(results, frames):
    frame = frames[3].astype(float)
    score = smf.logit("treated ~ age", frame).fit(disp=0).predict()
    weights = frame["treated"] / score + (1 - frame["treated"]) / (1 - score)
    fit = smf.wls("y ~ treated", frame, weights=weights).fit(cov_type="HC0")
    found = rows_of(results, "weighted").iloc[3]
    np.testing.assert_allclose(
        [found["estimate"], found["se"]], [fit.params["treated"], fit.bse["treated"]], rtol=1e-6
    )


def test_a_returned_fit_has_profile_intervals_if_its_estimator_does():
    def events(estimator):
        return lambda y, age: estimator.fit(mf.Data(jnp.vander(age, 2), 1.0 * (y > 0)))

    def traced(estimator):
        table = {"function": events(estimator), "estimands": {"age": 0}}
        (setup,) = Binder(mf.Study(confounded, {"one": table}, grid={"n": [40]})).setups()
        return setup.tracer.probe(setup.task(["one"]))[1]

    assert traced(mf.IWLS("binomial")).lower is None
    assert traced(mf.Firth("binomial")).lower.shape == (1,)


def test_the_notes_name_an_assumed_distribution(results):
    assert results.cells[0].degrees == {"bare": "the normal distribution"}
    assert "normal distribution" in " ".join(results.table("coverage:age").split())


def test_a_factor_with_two_levels_estimates_the_estimand_of_its_name():
    from manyfit.study.ordinary.names import covered

    terms = ["Intercept", "arm[T.new]", "C(sex)[T.1]", "site[T.b]", "site[T.c]", "arm[T.new]:age"]
    found = covered(terms, ["arm", "sex", "site", "arm:age"], None, strict=False)
    assert found == {"arm": 1, "sex": 2, "arm:age": 5}


def test_an_estimand_whose_level_is_absent_is_a_failure():
    def sites(rng):
        site = np.resize(["a", "b", "c"][: 2 + (rng.random() < 0.7)], 12)
        return {"y": rng.normal(size=12), "site": site}, {"site[T.b]": 0, "site[T.c]": 0}

    study = mf.Study(sites, {"one": {"method": mf.OLS(), "formula": "y ~ site"}}, replications=10)
    results = study.run()
    absent = results.estimates("site[T.c]")["estimate"].isna().sum()
    assert results.failures()["failures"].tolist() == [absent]


def rare_site(key, n):
    x, u, noise = (jax.random.normal(k, (n,)) for k in jax.random.split(key, 3))
    site = jnp.where(u < -1.5, -1, jnp.arange(n) % 2)
    return {"y": x + noise, "x": x, "site": site}, {"x": 1.0, "gap": 0.0}


def test_a_missing_level_costs_only_the_coefficients_that_need_it():
    formula = {"method": mf.OLS(), "formula": "y ~ x + C(site)"}
    estimators = {"slope": formula, "gap": formula | {"estimands": {"gap": "C(site)[T.1]"}}}
    study = mf.Study(rare_site, estimators, grid={"n": [20]}, replications=COUNT)
    frames = [s.frame(None) for s in Binder(study).setups()[0].drawn(range(COUNT))]
    fits = [smf.ols(formula["formula"], frame).fit().params for frame in frames]
    whole = np.array([frame["site"].min() == -1 for frame in frames])
    assert 0 < whole.sum() < COUNT
    results = study.run()
    np.testing.assert_allclose(rows_of(results, "slope", "x")["estimate"], [f["x"] for f in fits])
    expected = np.where(whole, [fit["C(site)[T.1]"] for fit in fits], np.nan)
    np.testing.assert_allclose(rows_of(results, "gap", "gap")["estimate"], expected)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ treated + poly(age, 3) + standardize(weight)",
        "y ~ treated + center(age):C(site, Sum) + minmax(weight) + offset(age / 2)",
        "I(y > 0) ~ treated + I((age > 0) & (site == 1)) + np.where(age > 0, power(weight, 2), 0)",
    ],
)
def test_a_compiled_design_is_that_of_a_fit(frames, formula):
    from manyfit.frames.model import ModelFrame
    from manyfit.study.run.recipes import Evaluation

    study = mf.Study(confounded, {"one": of(formula)}, grid={"n": [40]})
    recipe, frame = Binder(study).setups()[0].analyses["one"].recipe, frames[0]
    with jax.enable_x64(True):
        columns = {name: frame[name].to_numpy() for name in frame}
        found = jax.jit(lambda columns: Evaluation(recipe)(columns, None, True).data)(columns)
    model = ModelFrame(formula, frame, {})
    expected, kept = model.arrays(model.outcome(False)[1]), np.asarray(found.weights) > 0
    assert recipe.compiled
    np.testing.assert_allclose(np.asarray(found.x)[kept], expected.x, atol=1e-12)
    np.testing.assert_allclose(np.asarray(found.y)[kept], expected.y)


@pytest.mark.parametrize("formula", ["y ~ 0 + I(x < 0) + z", "y ~ I(k & 1) + z"])
def test_a_formula_that_a_program_could_misread_is_statsmodels_fit(formula):
    def columns(rng):
        y, x, z = rng.normal(size=(3, 30))
        return {"y": y, "x": x, "z": z, "k": rng.integers(4, size=30)}, {"z": 0}

    replayed = mf.Study(columns, {"one": {"method": mf.OLS(), "formula": formula}}).replay(0)
    found, expected = replayed.estimates["one"]["z"], smf.ols(formula, replayed.frame).fit()
    np.testing.assert_allclose([found.estimate, found.se], [expected.params.z, expected.bse.z])


def test_a_spline_is_made_on_the_host(frames):
    formula = "y ~ treated + bs(age, df=4)"
    study = mf.Study(confounded, {"spline": of(formula)}, grid={"n": [40]}, replications=3)
    expected = [smf.ols(formula, frame).fit().params["treated[T.True]"] for frame in frames[:3]]
    np.testing.assert_allclose(rows_of(study.run(), "spline")["estimate"], expected)


def test_predictions_are_scored_on_fresh_rows():
    study = mf.Study(
        Regression(coef=[-0.5, 1, 0], family="binomial", n=60),
        {"small": {"method": mf.IWLS("binomial"), "formula": "y ~ center(x1)"}},
        test_set=200,
        replications=2,
    )
    replayed = study.replay(1)
    frame, test = replayed.frame, replayed.test
    assert len(test) == 200 and not set(test["x1"]) & set(frame["x1"])
    risk = smf.logit("y ~ x1", frame).fit(disp=0).predict(test)
    slope = sm.Logit(test["y"], sm.add_constant(np.log(risk / (1 - risk)))).fit(disp=0).params
    pairs = stats.mannwhitneyu(risk[test["y"] == 1], risk[test["y"] == 0]).statistic
    expected = [
        ((test["y"] - risk) ** 2).mean(),
        slope.iloc[1],
        pairs / test["y"].value_counts().prod(),
    ]
    found = [replayed.quantities["small"][name] for name in ("brier", "calibration_slope", "auc")]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_factor_of_the_estimators_alone_leaves_the_data_alone():
    scenario, ridge = Regression(coef=[1, 2]), {"method": "ridge", "k": "$k"}
    tuned = Binder(mf.Study(scenario, {"ridge": ridge}, grid={"n": [20, 30], "k": [0.1, 1]}))
    plain = Binder(mf.Study(scenario, {"OLS": mf.OLS()}, grid={"n": [20, 30]}))
    keys = [[tuple(s.source.cell_key) for s in binder.setups()] for binder in (tuned, plain)]
    assert keys[0] == [keys[1][0], keys[1][0], keys[1][1], keys[1][1]]
    assert keys[1][0] != keys[1][1]


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (lambda y: {"efect": y.mean()}, "'efect' is not an estimand. Did you mean 'effect'"),
        (lambda y: {"effect": y}, r"must be one number, but has shape \(40,\)"),
        (lambda y: {"effect": (y.mean(), y.std())}, r"mf.Estimate\(estimate, se=se\)"),
        (lambda y: {}, "gives no estimand"),
        (lambda y: mf.Estimate(y.mean()), "There are 2 estimands"),
        (lambda y: {"age": mf.Estimate(y[0], lower=0.0)}, "both lower and upper"),
        (mf.OLS(), "needs a formula"),
        ({"method": mf.OLS(), "formula": "y ~ treated"}, "say which estimates which"),
        (of("y ~ treated + agee"), "no column 'agee'. Did you mean 'age'"),
        (of("y ~ age"), "no term 'treated'"),
        (of("y ~ C(site)", estimands={"effect": "C(site)"}), "several coefficients"),
        (of("y ~ treated", estimands={"ate": "treated"}), "'ate' is not an estimand"),
    ],
)
def test_a_mistaken_estimator_is_reported_with_its_cell(estimator, message):
    study = mf.Study(confounded, {"mine": estimator}, grid={"n": [40]})
    with pytest.raises(ValueError, match=rf"estimators.mine in the cell \[n = 40\].*{message}"):
        study.run()


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (({"y": np.zeros(3), "x": np.zeros(4)}, {"b": 0}), "'x' has 4 rows, but 'y' has 3"),
        (({"y": np.zeros((3, 2))}, {"b": 0}), "one value for each row"),
        (({"y": np.zeros(3)}, {"b": np.zeros(2)}), "truth 'b' must be one number"),
        (({"y": np.zeros(3)}, np.zeros(1)), "need named truths"),
        ((pd.DataFrame({"y": [0.0]}), {"b": 0}), "take rng in place of key"),
    ],
)
def test_a_mistaken_scenario_is_reported(returned, message):
    with pytest.raises(ValueError, match=f"scenario: .*{message}"):
        mf.Study(lambda key: returned, {"mine": lambda y: y.mean()}).run()
