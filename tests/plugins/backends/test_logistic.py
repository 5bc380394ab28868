import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from synthetic_vectors import generate_blobs

from lidframe_plugins import (
    Logistic,
)

pytestmark = pytest.mark.filterwarnings("ignore::lidframe.LidframeWarning")


@pytest.mark.parametrize("sizes", [(20, 30), (9, 14, 12)])
def test_logistic_equals_scikit_learn(sizes):
    X, y = generate_blobs(sizes=sizes, spread=0.5)
    expected = LogisticRegression(class_weight="balanced").fit(X, y).decision_function(X)
    np.testing.assert_allclose(Logistic().fit(X, y).decision_function(X), expected, atol=1e-6)
