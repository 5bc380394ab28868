import warnings

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator
from synthetic_vectors import generate_blobs, generate_two_domains

import lidframe
from lidframe_plugins import (
    Dfe,
    Gaussian,
    Lda,
    Logistic,
    Nap,
    Normalize,
    Pca,
    Plda,
    Sdtmkl,
    Svm,
    TunedPca,
    Wccn,
)

pytestmark = pytest.mark.filterwarnings("ignore::lidframe.LidframeWarning")
TRANSFORMS = [Normalize, Pca, TunedPca, Lda, Dfe, Nap, Wccn]

BACKENDS = [Svm, Sdtmkl, Gaussian, Logistic, Plda]


@pytest.mark.parametrize("component", TRANSFORMS + BACKENDS)
@pytest.mark.parametrize("n_features", [4, 60])
@pytest.mark.parametrize(
    "degeneracy", ["single sample", "duplicates", "constant feature", "all equal", "no within-class variance"]
)
def test_degenerate_data_give_a_finite_result_or_an_error(component, n_features, degeneracy):
    X, y = generate_blobs(
        sizes=(1, 8, 8) if degeneracy == "single sample" else (8, 8, 8), n_features=n_features
    )
    X = {
        "duplicates": X[np.arange(len(X)) // 4 * 4],
        "constant feature": X * (np.arange(n_features) > 0) + 1,
        "all equal": np.ones_like(X),
        "no within-class variance": X[y * 8 % len(X)],
    }.get(degeneracy, X)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        try:
            model = component().fit(X, y)
        except lidframe.LidframeError:
            assert degeneracy == "all equal"
            return
        assert np.isfinite(model.language_scores(X) if component in BACKENDS else model.transform(X)).all()


@pytest.mark.parametrize(
    "component", [Pca(n_components=50), Lda(n_components=4), Dfe(n_components=4), Nap(rank=50)]
)
def test_too_many_dimensions_are_reduced_with_a_warning(component):
    with pytest.warns(lidframe.LidframeWarning, match="allow"):
        assert component.fit_transform(*generate_blobs()).std() > 0.1


@pytest.mark.parametrize(
    "component",
    [*(component_class() for component_class in TRANSFORMS + BACKENDS), Svm(kernel="rbf")],
    ids=repr,
)
def test_components_pass_check_estimator(component):
    results = check_estimator(component, on_fail=None, on_skip=None)
    assert [
        (result["check_name"], result["exception"]) for result in results if result["status"] == "failed"
    ] == []


def test_grid_search_routes_domains():
    X, y, domains = generate_two_domains()
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(Nap().set_fit_request(domains=True), Sdtmkl().set_fit_request(domains=True))
        search = GridSearchCV(pipeline, {"nap__rank": [1, 2]}, cv=3).fit(X, y, domains=domains)
    assert search.best_estimator_[-1].mmd_before_ > 0 and search.best_score_ > 0.7
