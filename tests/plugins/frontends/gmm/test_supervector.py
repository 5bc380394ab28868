import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm

from lidframe_plugins import GmmSupervector

NOISE = np.random.default_rng(0).standard_normal(32_000)


@pytest.mark.parametrize("center", [True, False])
def test_supervector_equals_the_map_formula(center):
    frames = list(NOISE[:6000].reshape(10, 200, 3))
    model = GmmSupervector(n_components=4, relevance=7, center=center).fit(frames)
    x, sigma = frames[0], np.sqrt(model.variances_)
    posteriors = softmax(np.log(model.weights_) + norm.logpdf(x[:, None], model.means_, sigma).sum(2), axis=1)
    adapted = (posteriors.T @ x + 7 * model.means_) / (posteriors.sum(0) + 7)[:, None]
    expected = np.sqrt(model.weights_)[:, None] * (adapted - center * model.means_) / sigma
    np.testing.assert_allclose(model.transform_one(x), expected.ravel(), atol=1e-4)


def test_supervector_variance_offsets_equal_the_formula():
    frames = list(NOISE[:6000].reshape(10, 200, 3))
    model = GmmSupervector(n_components=4, relevance=7, variance_weight=0.5, power=0.5).fit(frames)
    z = (frames[0][:, None] - model.means_) / np.sqrt(model.variances_)
    posteriors = softmax(np.log(model.weights_) - (z**2 + np.log(model.variances_)).sum(2) / 2, axis=1)
    shifts = np.einsum("tc,tcd->cd", posteriors, z**2 - 1) / 2**0.5
    expected = 0.5 * shifts * (np.sqrt(model.weights_) / (posteriors.sum(0) + 7))[:, None]
    half = model.transform_one(frames[0])[12:]
    np.testing.assert_allclose(half * np.abs(half), expected.ravel(), atol=1e-4)


def test_intervals_of_one_pass_equal_separate_supervectors():
    frames = np.random.default_rng(0).normal(size=(900, 4)).astype(np.float32)
    supervector = GmmSupervector(n_components=8, variance_weight=0.5).fit([frames])
    intervals = np.array([[0, 900], [0, 300], [150, 450], [899, 900]])
    actual = supervector.encode_intervals(frames)(intervals, [""])[""]
    expected = [supervector.transform_one(frames[start:stop]) for start, stop in intervals]
    np.testing.assert_allclose(actual, expected, atol=1e-5)
