import numpy as np
import pytest
from matplotlib.figure import Figure

import manyfit as mf

TRUTH = np.array([0, 1.5, 0, -2, 1])


def test_recovery_is_counted_for_each_data_set():
    coef = [TRUTH / 2, [0.1, 1, 0.2, -1, 0], np.zeros(5), np.full(5, np.nan)]

    found = mf.support_recovery(coef, TRUTH)

    np.testing.assert_array_equal(found.exact, [1, 0, 0, np.nan])
    np.testing.assert_allclose(found.true_positive_rate, [1, 2 / 3, 0, np.nan])
    np.testing.assert_allclose(found.false_discovery_rate, [0, 1 / 2, 0, np.nan])
    np.testing.assert_array_equal(found.false_positives, [0, 2, 0, np.nan])
    np.testing.assert_array_equal(found.false_negatives, [0, 1, 3, np.nan])
    with pytest.raises(ValueError, match="truth must have the shape"):
        mf.support_recovery(coef, TRUTH[1:])


def test_the_stem_plot_marks_missed_and_false_columns(tmp_path):
    axes, terms = Figure().subplots(), ["a", r"$\notmath$", "c", "d", "e"]

    figure = mf.plot_support([0.3, 1.4, 0, -2.1, 0], TRUTH, terms=terms, axes=axes)

    figure.savefig(tmp_path / "support.png")
    points = dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    assert points["True, missed"].get_offsets().tolist() == [[4, 1]]
    assert points["Recovered, false"].get_offsets().tolist() == [[0, 0.3]]
    assert points["Recovered"].get_offsets().tolist() == [[1, 1.4], [3, -2.1]]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["a", terms[1], "d", "e"]
    with pytest.raises(ValueError, match="failed"):
        mf.plot_support(TRUTH * np.nan, TRUTH)
