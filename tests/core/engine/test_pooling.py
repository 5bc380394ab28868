"""The weighted mean, against NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lidframe.components.fusion import BackendScores
from lidframe.engine.pooling import WeightedMean, pool_scores


@given(st.integers(0, 1000), st.integers(0, 12))
def test_running_mean_matches_numpy_wherever_the_rows_are_split(seed, split):
    rng = np.random.default_rng(seed)
    values, weights, groups = rng.normal(size=(12, 4)), rng.uniform(0.1, 3, 12), rng.permutation(12) % 3
    mean = WeightedMean(4)
    for rows in (slice(split), slice(split, None)):
        mean.add(values[rows], weights[rows], groups[rows])
    expected = [np.average(values[groups == group], 0, weights[groups == group]) for group in range(3)]
    np.testing.assert_allclose(mean.compute(), [*expected, np.full(4, np.nan)])


def test_pooling_skips_unscored_rows_and_keeps_unscored_languages():
    nan = np.nan
    language_scores = np.array([[[1, 2], [5, 6], [7, 8]], [[3, nan], [nan, nan], [nan, nan]]])
    scores = BackendScores(language_scores, np.array([[0, 4, 1], [2, nan, nan]]), np.full(3, 3.0))
    pooled = pool_scores(scores, np.array([0, 0, 1]), np.array([4.5, 10]), np.array([3, 1, 1]))
    np.testing.assert_allclose(pooled.language_scores, [[[2, 3], [7, 8]], [[3, nan], [nan, nan]]])
    np.testing.assert_allclose(pooled.in_set_scores, [[1, 1], [2, nan]])
    assert pooled.seconds.tolist() == [4.5, 3]
