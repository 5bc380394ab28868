import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from synthetic_vectors import (
    FEATURE_COUNTS,
    compute_max_angle,
    generate_blobs,
)

from lidframe_plugins import (
    Dfe,
)
from lidframe_plugins.transforms.dfe import estimate_mutual_information

pytestmark = pytest.mark.filterwarnings("ignore::lidframe.LidframeWarning")


def compute_pair_weight(y, i, j, m):
    """Equation 6."""
    n, same = len(y), y[i] == y[j]
    return m / (n * (n - 1)) - (m / (n * (np.sum(y == y[i]) - 1)) if same else 0)


@given(st.integers(0, 100), FEATURE_COUNTS, st.sampled_from([1, 1.3, 20]), st.booleans())
def test_dfe_equals_the_pairwise_sum(seed, n_features, gamma, as_sparse):
    X, y = generate_blobs(seed, n_features=n_features)
    matrix = sum(
        compute_pair_weight(y, i, j, 2) * (gamma if y[i] == y[j] else 1) * np.outer(X[i] - X[j], X[i] - X[j])
        for i, j in itertools.combinations(range(len(y)), 2)
    )
    values, vectors = np.linalg.eigh(matrix)
    expected = vectors[:, values > 1e-9].T[::-1]
    if len(expected):
        actual = Dfe(gamma=gamma).fit(sparse.csr_array(X) if as_sparse else X, y).components_
        np.testing.assert_allclose(np.abs(actual @ expected.T), np.eye(len(expected)), atol=1e-6)


@given(st.integers(0, 100))
def test_mutual_information_equals_equation_5(seed):
    Y, y = generate_blobs(seed, n_features=2)
    pairs = itertools.permutations(range(len(y)), 2)
    expected = sum(compute_pair_weight(y, i, j, 2) * np.log(np.sum((Y[i] - Y[j]) ** 2)) for i, j in pairs)
    assert estimate_mutual_information(Y, y) == pytest.approx(expected)


@pytest.mark.parametrize("criterion", ["error", "information"])
def test_dfe_tuning_suppresses_a_strong_nuisance_direction(criterion):
    rng = np.random.default_rng(0)
    y = np.arange(600) % 2
    nuisance = np.array([1, 1, 0, 0]) / 2**0.5
    X = (
        0.3 * rng.normal(size=(600, 4))
        + np.outer(y, [1.5, 0, 0, 0])
        + np.outer(rng.normal(size=600), nuisance)
    )
    optimal_direction = np.linalg.solve(0.09 * np.eye(4) + np.outer(nuisance, nuisance), [1, 0, 0, 0])
    tuned = Dfe(criterion=criterion).fit(X[:400], y[:400], dev=(X[400:], y[400:]))
    assert (
        compute_max_angle(tuned.components_, [optimal_direction])
        < 0.15
        < compute_max_angle(Dfe(gamma=1).fit(X, y).components_, [optimal_direction])
    )
    best_index = np.argmin(tuned.errors_) if criterion == "error" else np.argmax(tuned.information_)
    assert tuned.best_params_["gamma"] == tuned.gammas[best_index]
