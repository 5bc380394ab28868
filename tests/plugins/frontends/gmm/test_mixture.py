import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax
from scipy.stats import norm

import lidframe
from lidframe_plugins import GmmSupervector
from lidframe_plugins.frontends.gmm.mixture import Gmm, Statistics, run_m_step

NOISE = np.random.default_rng(0).standard_normal(32_000)


@given(
    st.integers(0, 100),
    st.sampled_from([1, 5, 64]),
    st.sampled_from([1, 3, 20]),
    st.sampled_from([1, 300, 9000]),
)
def test_pruned_statistics_equal_exact_statistics(seed, n_components, n_features, n_frames):
    rng = np.random.default_rng(seed)
    shape = n_components, n_features
    gmm = Gmm(rng.dirichlet(np.ones(n_components) * 5), rng.normal(size=shape), rng.uniform(0.3, 2, shape))
    x = rng.normal(size=(n_frames, n_features)).astype(np.float32)
    log_joint = np.log(gmm.weights) + norm.logpdf(x[:, None], gmm.means, np.sqrt(gmm.variances)).sum(2)
    posteriors = softmax(log_joint, axis=1)
    exact = posteriors.sum(0), posteriors.T @ x, posteriors.T @ x**2, logsumexp(log_joint, axis=1).sum()
    for actual, expected in zip(gmm.accumulate_statistics(x, squares=True), exact, strict=True):
        assert np.linalg.norm(actual - expected) <= 1e-3 * np.linalg.norm(expected)


def test_ubm_recovers_a_mixture_and_its_likelihood_rises():
    rng = np.random.default_rng(0)
    centres = np.array([[-6, -5], [-2, 2], [2, -2], [6, 5]])
    frames = [(centres[rng.integers(4, size=500)] + 0.6 * rng.normal(size=(500, 2))) for _ in range(10)]
    model = GmmSupervector(n_components=4, n_iterations=25).fit(frames)
    np.testing.assert_allclose(model.means_[model.means_[:, 0].argsort()], centres, atol=0.1)
    assert np.diff(model.log_likelihoods_).min() > -1e-5


def test_empty_gaussian_is_replaced_by_a_split():
    statistics = Statistics(np.array([100.0, 0]), np.array([[50.0], [0]]), np.array([[125.0], [0]]), 0)
    gmm = run_m_step(statistics, np.array([0.01]), np.random.default_rng(0))
    np.testing.assert_allclose([*gmm.weights, gmm.means.mean(), *gmm.variances[:, 0]], [0.5, 0.5, 0.5, 1, 1])


def test_too_few_frames_give_a_smaller_ubm_and_a_warning():
    with pytest.warns(lidframe.LidframeWarning, match="only 10 of the 512"):
        assert len(GmmSupervector().fit([NOISE[:200].reshape(100, 2)]).weights_) == 10
