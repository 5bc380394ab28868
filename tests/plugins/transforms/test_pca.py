import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from synthetic_vectors import FEATURE_COUNTS, compute_max_angle, generate_blobs

from lidframe_plugins import (
    Pca,
)

pytestmark = pytest.mark.filterwarnings("ignore::lidframe.LidframeWarning")


@given(st.integers(0, 100), FEATURE_COUNTS)
def test_pca_equals_scikit_learn(seed, n_features):
    X, _ = generate_blobs(seed, n_features=n_features)
    np.testing.assert_allclose(
        Pca(n_components=3).fit_transform(X), PCA(3, svd_solver="full").fit_transform(X), atol=1e-7
    )


def test_iterative_eigensolver_equals_scikit_learn():
    X = generate_blobs(sizes=(400,) * 4, n_features=1700)[0]
    assert (
        compute_max_angle(Pca(n_components=3).fit(X).components_, PCA(3, random_state=0).fit(X).components_)
        < 1e-5
    )
