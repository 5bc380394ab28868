import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.covariance import ledoit_wolf
from synthetic_vectors import FEATURE_COUNTS, generate_blobs, subtract_class_means

from lidframe_plugins import (
    Gaussian,
    Wccn,
)

pytestmark = pytest.mark.filterwarnings("ignore::lidframe.LidframeWarning")


@given(st.integers(0, 100), FEATURE_COUNTS)
def test_wccn_and_gaussian_use_ledoit_and_wolfs_covariance(seed, n_features):
    X, y = generate_blobs(seed, n_features=n_features)
    X *= np.linspace(0.2, 3, n_features)
    precision = np.linalg.inv(ledoit_wolf(subtract_class_means(X, y), assume_centered=True)[0])
    whitened = Wccn().fit(X, y).transform(X)
    np.testing.assert_allclose(whitened @ whitened.T, X @ precision @ X.T, rtol=1e-6, atol=1e-6)
    offsets = X[:, None] - np.array([X[y == k].mean(0) for k in range(3)])
    model = Gaussian().fit(X, y)
    differences = (
        model.separation_ * model.language_scores(X)
        + np.einsum("nkd,de,nke->nk", offsets, precision, offsets) / 2
    )
    np.testing.assert_allclose(np.ptp(differences, axis=1), 0, atol=1e-6)
