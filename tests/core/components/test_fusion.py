"""Fusion before and after calibration."""

import numpy as np
import pytest

import lidframe
from lidframe.components.fusion import BackendScores


def test_entropy_scaling_follows_its_formula_and_stops_after_calibration():
    scores = np.log([[0.9, 0.1], [0.6, 0.4]])
    backend_scores = BackendScores(scores[None], np.zeros((1, 2)), np.ones(2))
    fusion = lidframe.Fusion(half_seconds=0.5, hesitation=2, doubt=0).initialize_state(["de", "en"], ["head"])
    entropy = -(np.exp(scores) * scores).sum(axis=1)
    expected = np.diff(scores).ravel() / (1 + 0.5 * np.exp(2 * entropy))
    np.testing.assert_allclose(np.diff(fusion.compute_log_likelihoods(backend_scores)).ravel(), expected)
    calibrated = fusion.calibrate(backend_scores, np.array([0, 1]), np.ones(2, bool)).compute_log_likelihoods(
        backend_scores
    )
    np.testing.assert_array_equal(
        calibrated, fusion.set_params(hesitation=0).compute_log_likelihoods(backend_scores)
    )


def test_rejection_threshold_is_a_quantile_of_the_calibrated_in_set_scores():
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    language_scores = (2 * np.eye(2)[labels] + rng.normal(size=(200, 2)))[None]
    scores = BackendScores(language_scores, np.zeros((1, 200)), np.ones(200))
    fusion = lidframe.Fusion(hesitation=2).initialize_state(["de", "en"], ["head"])
    assert not fusion.is_calibrated
    assert fusion.calibrate(scores, labels, np.ones(200, bool)).is_calibrated
    assert (fusion.compute_in_set_scores(scores) < fusion.get_rejection_threshold(0.2)).sum() == 40


@pytest.mark.parametrize("quantiles", [None, np.zeros(201)])
def test_version_1_keeps_its_open_set_curve_and_calibration_status(quantiles):
    fusion = lidframe.Fusion(**lidframe.Fusion.upgrade_options({"doubt": 0.1}, 1))
    fusion.set_state(fusion.upgrade_state({"familiarity_quantiles_": quantiles}, 1))
    assert (fusion.doubt, fusion.open_set_exponent, fusion.open_set_decay) == (0.1, 1.5, 0.28)
    assert fusion.is_calibrated == (quantiles is not None)
