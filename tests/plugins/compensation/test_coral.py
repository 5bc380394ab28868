import numpy as np
import pytest
import sklearn
from scipy.linalg import fractional_matrix_power
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import lidframe
from lidframe_plugins import Coral, Svm


@pytest.mark.parametrize("n_features", [5, 80], ids=["tall", "wide"])
def test_coral_is_the_papers_formula(n_features):
    rng = np.random.default_rng(0)
    source, target = (
        rng.normal(n, 1, (n, n_features)) @ rng.normal(size=(n_features,) * 2) for n in (30, 20)
    )
    X, domains = np.vstack([source, target]), np.array(["studio"] * 30 + ["target"] * 20)
    ridge = 0.3 * X.var(axis=0).sum() / min(49, n_features) * np.eye(n_features)
    whitening = fractional_matrix_power(np.cov(source.T, bias=True) + ridge, -0.5)
    colouring = fractional_matrix_power(np.cov(target.T, bias=True) + ridge, 0.5)
    expected = np.vstack(
        [(source - source.mean(axis=0)) @ whitening @ colouring + target.mean(axis=0), target]
    )
    coral = Coral(regularization=0.3)
    np.testing.assert_allclose(coral.fit_transform(X, domains=domains), expected, atol=1e-6)
    np.testing.assert_array_equal(coral.transform(source), source)


def test_unlabelled_target_rows_undo_a_shift():
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    source, target, test = (rng.normal(size=(200, 3)) + 4 * np.outer(labels, [1, 0, 0]) for _ in range(3))
    target, test = 0.5 * target + 6, 0.5 * test + 6

    def measure_error(*stages):
        pipeline = lidframe.Pipeline(stages)
        pipeline.fit([*source, *target], [*labels, *[""] * 200], domains=["source"] * 200 + ["target"] * 200)
        return np.mean([int(answer.language) for answer in pipeline.identify_many(test)] != labels)

    assert measure_error(Coral(), Svm()) < 0.06 < 0.4 < measure_error(Svm())


@pytest.mark.filterwarnings("ignore::lidframe.LidframeWarning")
def test_coral_is_a_scikit_learn_estimator():
    assert [
        result["check_name"]
        for result in check_estimator(Coral(), on_fail=None, on_skip=None)
        if result["status"] == "failed"
    ] == []


def test_scikit_learn_routes_domains_to_fit_and_transform():
    X, domains = np.random.default_rng(0).normal(size=(40, 3)), np.resize(["studio", "target"], 40)
    with sklearn.config_context(enable_metadata_routing=True):
        steps = make_pipeline(Coral().set_fit_request(domains=True).set_transform_request(domains=True))
        routed = steps.fit(X, domains=domains).transform(X, domains=domains)
    np.testing.assert_allclose(routed[::2].mean(axis=0), X[1::2].mean(axis=0))
