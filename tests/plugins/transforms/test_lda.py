import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from synthetic_vectors import compute_max_angle, generate_blobs

from lidframe_plugins import (
    Lda,
    Svm,
)

pytestmark = pytest.mark.filterwarnings("ignore::lidframe.LidframeWarning")


def test_classic_lda_equals_scikit_learn():
    X, y = generate_blobs()
    assert (
        compute_max_angle(
            Lda(shrinkage=0).fit(X, y).components_, LinearDiscriminantAnalysis().fit(X, y).scalings_.T
        )
        < 1e-6
    )


def test_classic_lda_collapses_where_the_shrunk_one_does_not():
    X, y = generate_blobs(sizes=(100,) * 3, n_features=150, spread=0.3)

    def measure_accuracy(lda):
        return make_pipeline(lda, Svm(kernel="rbf")).fit(X[::2], y[::2]).score(X[1::2], y[1::2])

    assert measure_accuracy(Lda(shrinkage=0)) < 0.7 and measure_accuracy(Lda()) > 0.9
