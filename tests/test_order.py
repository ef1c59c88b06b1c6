import jax
import numpy as np

from manyfit.numerics.order import median, order_statistic, weighted_rank


def samples(dtype):
    rng, shape = np.random.default_rng(0), (40, 37)
    kinds = [
        rng.normal(size=shape),
        rng.integers(-2, 3, shape),
        rng.standard_cauchy(shape) * 10.0 ** rng.integers(-30, 30, shape),
        1 + np.finfo(dtype).eps * rng.integers(0, 50, shape),
        np.where(rng.random(shape) < 0.2, np.inf, rng.random(shape)),
    ]
    values = np.concatenate(kinds).astype(dtype)
    weights = rng.integers(1, 5, values.shape) * (rng.random(values.shape) < rng.random((200, 1)))
    weights[:, 5] = 1
    return values, weights.astype(dtype), rng.random(200)


def check_against_sorting(dtype):
    values, weights, share = samples(dtype)
    counted = weights > 0
    ranks = np.ceil(share * counted.sum(axis=1))
    levels = (np.floor(share * weights.sum(axis=1)) + 0.5).astype(dtype)

    @jax.jit
    @jax.vmap
    def statistics(v, w, rank, level):
        chosen = v[weighted_rank(v, w, level)]
        return median(v, w > 0)[0], order_statistic(v, rank, w > 0), chosen

    for i, got in enumerate(np.transpose(statistics(values, weights, ranks, levels))):
        kept = np.sort(values[i, counted[i]])
        repeated = np.sort(np.repeat(values[i], weights[i].astype(int)))
        assert list(got) == [np.median(kept), kept[int(ranks[i]) - 1], repeated[int(levels[i])]]


def test_selection_equals_sorting_in_float64():
    with jax.enable_x64(True):
        check_against_sorting(np.float64)


def test_selection_equals_sorting_without_64_bit_types():
    with jax.enable_x64(False):
        check_against_sorting(np.float32)


def test_tied_middle_values_share_the_gradient_of_the_median():
    gradient = jax.jit(jax.grad(lambda v: median(v)[0]))(np.array([9.0, 2, 2, 1, 5, 7]))
    np.testing.assert_array_equal(gradient, [0, 0.25, 0.25, 0, 0.5, 0])
