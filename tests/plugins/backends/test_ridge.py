"""The ridge classifier, and its fusion with fixed weights."""

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier

import lidframe
from lidframe.components.fusion import BackendScores
from lidframe.testing import check_component
from lidframe_plugins.backends.ridge import Ridge


@pytest.mark.parametrize("n_features", [5, 200])
def test_ridge_equals_scikit_learn(n_features):
    X, y = np.random.default_rng(0).normal(size=(60, n_features)), np.repeat(list("abc"), [10, 20, 30])
    expected = RidgeClassifier(alpha=2, class_weight="balanced").fit(X, y).decision_function(X + 1)
    # scikit-learn's targets are -1 and 1; Ridge's are 0 and 1 minus their mean.
    np.testing.assert_allclose(Ridge(penalty=2).fit(X, y).language_scores(X + 1), (expected + 1) / 2 - 1 / 3)


def test_fade_shrinks_its_quantile_of_in_domain_scores_and_all_out_of_domain_scores():
    rng = np.random.default_rng(0)
    train_axes, other_axes = rng.normal(size=(2, 10, 300))
    X, in_domain, out_of_domain = (
        rng.normal(size=(800, 10)) @ axes + rng.normal(size=(800, 300))
        for axes in (train_axes, train_axes, other_axes)
    )
    y = X[:, 0] > 0
    unshrunk, shrunk = Ridge().fit(X, y), Ridge(fade=0.2).fit(X, y)
    score_ratios = [
        (shrunk.language_scores(Z) / unshrunk.language_scores(Z))[:, 0] for Z in (in_domain, out_of_domain)
    ]
    assert np.mean(score_ratios[0] < 0.999) == pytest.approx(0.2, abs=0.06)
    np.testing.assert_allclose(score_ratios[1], 0.2)
    check_component(shrunk)


def test_fusion_keeps_the_ratio_of_given_weights_and_learns_their_scale():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=3000)
    # Each input is a log-likelihood, so their sum is calibrated. The second is given at a fifth.
    scores = (np.eye(3)[labels] + rng.normal(size=(2, 3000, 3))) / [[[1]], [[5]]]
    backend_scores = BackendScores(scores, np.zeros((2, 3000)), np.full(3000, 1e6))
    fusion = lidframe.Fusion(weights=[2, 10]).initialize_state(list("abc"), ["x", "y"])
    fusion.calibrate(backend_scores, labels, np.ones(3000, bool))
    assert fusion.scales_[1] / fusion.scales_[0] == pytest.approx(5)
    assert fusion.scales_[0] == pytest.approx(1, abs=0.08)
    with pytest.raises(lidframe.LidframeError, match="each of x, y"):
        lidframe.Fusion(weights=[1]).initialize_state(list("abc"), ["x", "y"])
