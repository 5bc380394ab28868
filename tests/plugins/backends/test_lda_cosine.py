"""`lda-cosine`, against dense linear algebra and on data with known structure."""

import numpy as np
import pytest
from scipy.linalg import orth

import lidframe
from lidframe.testing import check_component
from lidframe_plugins import LdaCosine
from lidframe_plugins.backends.lda_cosine.backend import write_state
from lidframe_plugins.backends.lda_cosine.compensation import estimate_compensator

WIDTH = 16
LANGUAGES = np.array(["de", "en", "es", "fr", "qaa"])
LABELS = np.tile(np.arange(4), 100)
CORPORA = np.arange(len(LABELS)) // 200


def draw_vectors(labels, corpora=0, seed=0):
    """Language k is along axis k. Speakers vary along the last three axes, and corpora along another."""
    X = np.random.default_rng(seed).normal(size=(len(labels), WIDTH)) + 6 * np.eye(WIDTH)[labels]
    X[:, -3:] += 10 * X[:, -1:]
    X[:, -4] += 8 * corpora
    return X.astype(np.float32)


@pytest.fixture
def backend(tmp_path):
    X = draw_vectors(LABELS, CORPORA)
    compensator = estimate_compensator(X, LABELS, CORPORA, 4, 0.01, 2)
    write_state(tmp_path / "state", compensator, X, LANGUAGES[LABELS], None, "noise")
    backend = LdaCosine(state=tmp_path / "state")
    backend.prepare()
    return backend


def test_compensation_removes_the_corpus():
    X = draw_vectors(LABELS, CORPORA)
    Z = estimate_compensator(X, LABELS, CORPORA, 4, 0.0, 2).transform(X)
    np.testing.assert_allclose(Z[CORPORA == 0].mean(axis=0), Z[CORPORA == 1].mean(axis=0), atol=1e-4)


def test_whitening_lowers_the_largest_variances_to_the_mean_of_the_rest():
    X = draw_vectors(LABELS)
    Z = estimate_compensator(X, LABELS, 0 * CORPORA, 6, 0.0, 2).transform(X)
    before, after = (
        np.linalg.eigvalsh(sum(np.cov(each[k == LABELS].T, bias=True) for k in range(4)) / 4)
        for each in (X / X.std(axis=0), Z)
    )
    np.testing.assert_allclose(after, np.sort([*before[:-6], *[before[:-6].mean()] * 6]), atol=1e-3)


def test_scores_are_cosines_in_the_span_of_the_means(backend):
    backend.clip_variance_ = 0.0
    X, state, means = draw_vectors(np.arange(5), seed=1), backend.compensator_, backend.means_.astype(float)
    axes, nuisance = state["axes"].astype(float), state["nuisance"]
    matrix = (np.eye(WIDTH) + axes.T @ np.diag(state["gains"]) @ axes) @ (
        np.eye(WIDTH) - nuisance.T @ nuisance
    )
    basis = orth(means.T, 1e-2)
    Z, means = ((X - state["centre"]) / state["scale"]) @ matrix @ basis, means @ basis
    expected = Z @ means.T / np.outer(np.linalg.norm(Z, axis=1), np.linalg.norm(means, axis=1))
    np.testing.assert_allclose(backend.language_scores(X), expected, atol=2e-3)


def test_enrolled_language_is_found_in_another_corpus_and_the_others_are_kept(backend):
    labels = np.tile(np.arange(5), 20)
    X = draw_vectors(labels, corpora=1, seed=2)
    assert "qaa" not in backend.predict(X)
    backend.enroll(draw_vectors([4] * 5, seed=3), np.array(["qaa"] * 5))
    assert backend.score(X, LANGUAGES[labels]) > 0.9


def test_enrolling_in_two_steps_equals_enrolling_at_once(backend):
    X, y = draw_vectors([4] * 6 + [0] * 4, seed=4), np.array(["qaa"] * 6 + ["de"] * 4)
    stepwise = LdaCosine(state=backend.state)
    stepwise.prepare()
    stepwise.enroll(X[::2], y[::2]).enroll(X[1::2], y[1::2])
    np.testing.assert_allclose(
        stepwise.language_scores(X), backend.enroll(X, y).language_scores(X), atol=2e-3
    )


def test_training_keeps_only_its_labels_and_conforms(backend):
    X, y = draw_vectors([0, 4] * 10), ["German", "qaa"] * 10
    assert backend.fit(X, y).classes_.tolist() == ["German", "qaa"]
    assert backend.score(X, y) == 1
    check_component(LdaCosine(state=backend.state), X, y)


def test_other_vectors_are_refused():
    with pytest.raises(lidframe.LidframeError, match="fitted on other vectors"):
        LdaCosine().prepare(["mfcc/0"])
