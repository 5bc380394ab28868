import numpy as np
import pytest
from sklearn.decomposition import PCA
from synthetic_vectors import generate_blobs

from lidframe_plugins import (
    FramePca,
)

pytestmark = pytest.mark.filterwarnings("ignore::lidframe.LidframeWarning")


def test_frame_pca_equals_scikit_learn():
    X = generate_blobs(sizes=(50, 70), n_features=8)[0].astype(np.float32)
    actual = FramePca(n_components=3).fit([X[:50], X[50:]]).transform_one(X)
    expected = PCA(3, whiten=True).fit_transform(X) * np.sqrt(120 / 119)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
