import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import orth
from synthetic_vectors import FEATURE_COUNTS, compute_max_angle, generate_blobs, subtract_class_means

import lidframe
from lidframe_plugins import (
    Nap,
)

pytestmark = pytest.mark.filterwarnings("ignore::lidframe.LidframeWarning")


@given(st.integers(0, 100), FEATURE_COUNTS)
def test_nap_equals_its_definition_on_the_target_domain(seed, n_features):
    X, y = generate_blobs(seed, n_features=n_features)
    target = np.arange(len(y)) % 2 == 0
    U = np.linalg.svd(subtract_class_means(X[target], y[target]))[2][:2].T
    actual = Nap(rank=2).fit(X, y, np.where(target, "target", "source")).transform(X)
    np.testing.assert_allclose(actual, X - X @ U @ U.T, atol=1e-8)


def test_nap_recovers_a_known_nuisance_direction():
    X, y = generate_blobs(sizes=(30,) * 3, n_features=200)
    rng = np.random.default_rng(1)
    channel = rng.normal(size=200)
    assert (
        compute_max_angle(
            Nap(rank=1).fit(X + np.outer(rng.normal(size=90), 3 * channel), y).directions_, [channel]
        )
        < 0.06
    )


@given(st.integers(0, 100), FEATURE_COUNTS, st.integers(0, 2))
def test_nap_between_domains_equals_its_definition_without_target_labels(seed, n_features, rank):
    X, y = generate_blobs(seed, n_features=n_features)
    domains = np.array(["studio", "target", "web"])[np.arange(len(y)) % 3]
    is_labelled = domains != "target"
    means = np.array([X[domains == domain].mean(axis=0) for domain in np.unique(domains)])
    within = np.linalg.svd(subtract_class_means(X[is_labelled], y[is_labelled]))[2][:rank]
    U = orth(np.vstack([within, np.diff(means, axis=0)]).T)
    model = Nap(rank=rank, between_domains=True).fit(X, np.where(is_labelled, y.astype(str), ""), domains)
    np.testing.assert_allclose(model.transform(X), X - X @ U @ U.T, atol=1e-8)


def test_nap_between_domains_removes_nothing_without_a_shift():
    X, y = generate_blobs()
    model = Nap(rank=0, between_domains=True)
    with pytest.warns(lidframe.LidframeWarning, match="without two domains"):
        np.testing.assert_array_equal(model.fit(X, y).transform(X), X)
    model.fit(np.vstack([X, X[::-1]]), np.tile(y, 2), np.repeat(["source", "target"], len(X)))
    np.testing.assert_array_equal(model.transform(X), X)
    lidframe.testing.check_component(Nap(rank=2, between_domains=True))
