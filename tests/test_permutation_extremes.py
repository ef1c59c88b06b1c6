"""Ties, exact fits and separation in resampling, against enumeration."""

from itertools import combinations

import jax
import numpy as np
import pytest
from scipy import special, stats

import manyfit as mf
from manyfit.inference import Fitted
from manyfit.scenarios import analyses

pytestmark = pytest.mark.filterwarnings("ignore::manyfit.FitWarning")
N, RESAMPLES = 12, 4000
SIDES = {"two-sided": np.abs, "greater": np.positive, "less": np.negative}


def two_groups(second):
    return np.column_stack([np.ones(N), np.arange(N) >= N - second])


def enumerated(statistic, y, second, alternative):
    """The p-value over every split. ``statistic`` takes the two groups, and is signed."""
    splits = [np.isin(np.arange(N), rows) for rows in combinations(range(N), second)]
    values = SIDES[alternative](np.round([statistic(y[~g], y[g]) for g in splits], 9))
    return np.mean(values >= values[-1])


def mean_difference(a, b):
    return b.mean() - a.mean()


def assert_agrees(p_values, expected):
    expected = np.asarray(expected)
    error = 4 * np.sqrt(expected * (1 - expected) / RESAMPLES) + 1 / RESAMPLES
    np.testing.assert_array_less(abs(p_values - expected), error)


def permuted(estimator, x, y, **options):
    return mf.permutation_test(estimator, x, np.asarray(y, float), resamples=RESAMPLES, **options)


@pytest.mark.parametrize("alternative", ["two-sided", "less"])
def test_ties_and_exact_fits_count_in_any_units(alternative):
    level = np.tile([-1.0, -1, -1, -1, 2, 2], 2)  # no effect, and a mean of zero
    samples = np.array([level, np.sort(np.arange(N) % 2)[::-1], np.ones(N), np.arange(N) % 5])
    units = [(1, 0), (0.1, 0.3), (1e-13, 0), (1e11, 0), (0.1, 1e7)]
    y = np.concatenate([scale * samples + shift for scale, shift in units])

    test = permuted(mf.OLS(), two_groups(6), y, terms=1, alternative=alternative)

    expected = [enumerated(mean_difference, sample, 6, alternative) for sample in samples]
    assert_agrees(test.p_value, np.tile(expected, len(units)))
    assert not test.failed.any()


@pytest.mark.parametrize("estimator", [mf.Ridge(), mf.ResidualWLS()], ids=["ridge", "no_cov"])
def test_no_effect_is_no_evidence_whatever_the_statistic(estimator):
    level = np.tile([0.1, 0.1, 0.1, 0.1, 0.7, 0.7], 2)
    y = [level, 1e12 * level, 1e-12 * (level - 0.3)]
    assert (permuted(estimator, two_groups(6), y).p_value == 1).all()


TABLES = [(6, 1, 4), (6, 0, 3), (6, 0, 6), (3, 2, 2), (3, 4, 0), (4, 1, 4), (2, 3, 1)]


def table(second, early, late):
    """A binary response with ``early`` successes in the first group and ``late`` in the second."""
    return np.r_[np.arange(N - second) < early, np.arange(second) < late].astype(float)


def test_one_side_of_a_logistic_fit_is_fishers_exact_test():
    x, y = np.array([two_groups(t[0]) for t in TABLES]), [table(*t) for t in TABLES]

    test = permuted(mf.IWLS("binomial"), x, y, terms=1, alternative="greater")

    counts = [[[late, n - late], [early, N - n - early]] for n, early, late in TABLES]
    assert_agrees(test.p_value, [stats.fisher_exact(c, "greater").pvalue for c in counts])
    assert not test.failed.any()


def poisson_ratio(a, b):
    def height(y):
        return special.xlogy(y.sum(), y.mean())

    return 2 * (height(a) + height(b) - height(np.r_[a, b]))


COUNTS = np.array([[3, 1, 0, 2, 0, 0, 4, 1, 0, 0, 0, 0], [0, 1, 0, 0, 0, 0, 1, 0, 0, 2, 0, 3.0]])


def test_a_group_of_zero_counts_has_its_likelihood_ratio_in_both_forms():
    def pure(y):
        fitted = Fitted.of(mf.IWLS("poisson"), mf.Data(two_groups(3), y))
        return analyses.permutation_test(fitted, resamples=RESAMPLES)

    with jax.enable_x64(True):
        inside = jax.tree.map(np.asarray, jax.jit(jax.vmap(pure))(COUNTS))

    for test in (inside, permuted(mf.IWLS("poisson"), two_groups(3), COUNTS)):
        assert_agrees(test.p_value, [enumerated(poisson_ratio, y, 3, "two-sided") for y in COUNTS])
        expected = [poisson_ratio(y[:9], y[9:]) for y in COUNTS]
        np.testing.assert_allclose(test.statistic, expected, rtol=1e-6)


def test_separation_by_another_term_is_no_evidence_for_this_one():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(N), rng.normal(size=N), np.arange(N) < 3])
    y = np.r_[np.zeros(3), rng.poisson(4, N - 3)]

    test = permuted(mf.IWLS("poisson"), x, y, terms=1)

    # The zero group is fitted exactly whatever the slope, so the other rows decide.
    left = x[:, 1] - x[:, ::2] @ np.linalg.lstsq(x[:, ::2], x[:, 1])[0]
    columns = np.vstack([left, rng.permuted(np.tile(left, (10 * RESAMPLES, 1)), axis=1)])[:, 3:]
    counts, slope = y[3:], np.zeros((len(columns), 1))
    for _ in range(12):
        shares = special.softmax(slope * columns, axis=1)
        centred = columns - np.sum(shares * columns, axis=1, keepdims=True)
        slope[:, 0] += centred @ counts / (counts.sum() * np.sum(shares * centred**2, axis=1))
    fall = 2 * np.log(9 * shares) @ counts
    np.testing.assert_allclose(test.statistic, fall[0], rtol=1e-6)
    assert_agrees(test.p_value, np.mean(fall >= fall[0]))


def test_a_wald_statistic_counts_separation_on_its_own_side():
    y = [table(6, 1, 4), table(6, 4, 1), table(6, 0, 3)]
    options = {"terms": 1, "alternative": "greater", "cov": "hc0"}
    test = permuted(mf.IWLS("binomial"), two_groups(6), y, **options)
    assert_agrees(test.p_value, [enumerated(mean_difference, row, 6, "greater") for row in y])


def test_a_likelihood_of_ones_own_counts_separated_permutations():
    def logistic(coef, x, y):
        return y * (x @ coef) - jax.nn.softplus(x @ coef)

    y = table(6, 1, 3)
    test = permuted(mf.MLE(logistic), two_groups(6), y)
    assert_agrees(test.p_value, stats.fisher_exact([[1, 5], [3, 3]]).pvalue)


def test_separated_resamples_leave_a_bootstrap_interval_open():
    x, y = two_groups(6), np.array([4, 6, 5, 3, 7, 5, 0, 0, 0, 0, 0, 2.0])

    boot = mf.bootstrap(mf.IWLS("poisson"), x, y, resamples=RESAMPLES)

    # About a third of the resamples miss the one positive count of the second group.
    rows = np.random.default_rng(0).integers(N, size=(20_000, N))
    rows = rows[(rows < 6).any(axis=1) & (rows >= 6).any(axis=1)]
    first, second = (np.mean(y[rows], axis=1, where=g) for g in (rows < 6, rows >= 6))
    limits = np.exp(boot.conf_int(0.9, "percentile"))
    assert limits[1, 0] == 0 == np.quantile(second / first, 0.05)
    # The draws are discrete, so a limit need only lie where their distribution passes its level.
    for draws, limit, level in [(first, limits[0, 0], 0.05), (second / first, limits[1, 1], 0.95)]:
        assert np.mean(draws < limit - 1e-6) - 0.015 < level < np.mean(draws < limit + 1e-6) + 0.015
    assert np.isfinite(boot.se).all() and not np.isinf(boot.draws).any()
