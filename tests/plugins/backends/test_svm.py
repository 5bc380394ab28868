import numpy as np
import pytest
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC
from synthetic_vectors import generate_blobs

import lidframe
from lidframe_plugins import (
    Svm,
)
from lidframe_plugins.backends.svm import solve_primal

pytestmark = pytest.mark.filterwarnings("ignore::lidframe.LidframeWarning")


@pytest.mark.parametrize("sizes", [(20, 30), (9, 14, 12)])
@pytest.mark.parametrize(
    ("options", "peer_options"),
    [
        ({}, {"kernel": "linear"}),
        ({"kernel": "rbf", "gamma": 0.1}, {"kernel": "rbf", "gamma": 0.1}),
        ({"kernel": "polynomial", "degree": 3}, {"kernel": "poly", "degree": 3, "gamma": 1, "coef0": 1}),
    ],
)
def test_svm_equals_one_vs_rest_libsvm(sizes, options, peer_options):
    X, y = generate_blobs(sizes=sizes, spread=0.7)
    peer = OneVsRestClassifier(SVC(**peer_options, class_weight="balanced", tol=1e-6)).fit(X, y)
    np.testing.assert_allclose(
        Svm(**options).fit(X, y).decision_function(X), peer.decision_function(X), atol=2e-3
    )


def test_primal_solver_agrees_with_the_dual():
    X, y = generate_blobs(sizes=(4000,) * 3, n_features=10, spread=0.5)
    W, b = solve_primal(X[::10], y[::10], 1.0)
    dual = Svm().fit(X[::10], y[::10])
    assert np.corrcoef((X @ W.T + b).ravel(), dual.language_scores(X).ravel())[0, 1] > 0.998
    assert Svm().fit(X, y).score(X, y) > dual.score(X, y) - 0.005


def test_svm_raises_before_allocating_too_large_a_gram_matrix():
    X, y = np.zeros((2_000_000, 1), np.float32), np.arange(2_000_000) % 2
    with pytest.raises(lidframe.LidframeError, match=r"64,000.0 GB.*linear"):
        Svm(kernel="rbf").fit(X, y)
