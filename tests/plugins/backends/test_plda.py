"""`plda`, against the joint Gaussian likelihood of all the vectors."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from synthetic_vectors import generate_blobs, subtract_class_means

from lidframe_plugins import Plda


def compute_joint_log_likelihood(vectors, centre, between, within):
    """Of `vectors` that share one unknown mean."""
    count = len(vectors)
    covariance = np.kron(np.ones((count, count)), between) + np.kron(np.eye(count), within)
    return multivariate_normal(np.tile(centre, count), covariance).logpdf(vectors.ravel())


def get_between_covariance(model, within):
    """The projection A has AᵀWA = I, so B = WA diag(ψ) AᵀW."""
    loadings = within @ model.projection_
    return loadings * model.between_variances_ @ loadings.T


@given(st.integers(0, 100), st.lists(st.integers(3, 7), min_size=2, max_size=6))
def test_scores_are_ratios_of_joint_likelihoods(seed, sizes):
    X, y = generate_blobs(seed, sizes, n_features=3)
    model, residuals = Plda(shrinkage=0).fit(X, y), subtract_class_means(X, y)
    within = residuals.T @ residuals / (len(X) - len(sizes))
    centre = np.mean([X[y == k].mean(axis=0) for k in range(len(sizes))], axis=0)
    parameters, trial = (centre, get_between_covariance(model, within), within), X[:1] + 1
    expected = [
        compute_joint_log_likelihood(np.vstack([X[y == k], trial]), *parameters)
        - compute_joint_log_likelihood(X[y == k], *parameters)
        - compute_joint_log_likelihood(trial, *parameters)
        for k in range(len(sizes))
    ]
    np.testing.assert_allclose(model.language_scores(trial)[0], expected, rtol=1e-6, atol=1e-6)


def test_covariances_are_those_that_expectation_maximization_converges_to():
    X, y = generate_blobs(sizes=[5] * 30, n_features=3)
    groups = (X - X.mean(axis=0)).reshape(30, 5, 3)
    between, within = np.eye(3), np.eye(3)
    for _ in range(200):
        posterior = np.linalg.inv(np.linalg.inv(between) + 5 * np.linalg.inv(within))
        means = groups.sum(axis=1) @ np.linalg.inv(within) @ posterior
        residuals = (groups - means[:, None]).reshape(-1, 3)
        between, within = means.T @ means / 30 + posterior, residuals.T @ residuals / 150 + posterior
    model = Plda(shrinkage=0).fit(X, y)
    np.testing.assert_allclose(model.projection_.T @ within @ model.projection_, np.eye(3), atol=1e-8)
    np.testing.assert_allclose(get_between_covariance(model, within), between, atol=1e-8)


def test_more_features_than_vectors_are_classified():
    X, y = generate_blobs(n_features=70, spread=1)
    assert Plda().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) == 1
