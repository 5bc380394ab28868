import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC
from synthetic_vectors import (
    generate_two_domains,
)

import lidframe
from lidframe_plugins import (
    Nap,
    Normalize,
    Sdtmkl,
)
from lidframe_plugins.backends.sdtmkl import project_onto_simplex

pytestmark = pytest.mark.filterwarnings("ignore::lidframe.LidframeWarning")


@pytest.mark.parametrize("scaled", [True, False])
def test_sdtmkl_equals_the_papers_equations(scaled):
    X, y, domains = generate_two_domains()
    model = Sdtmkl(scale_kernels=scaled, rbf_gammas=[1]).fit(X, y, domains)
    kernels = [X @ X.T, *((X @ X.T + 1) ** a for a in model.degrees), rbf_kernel(X, gamma=1 / X.var(0).sum())]
    kernels = [K / (K.diagonal().mean() - K.mean() if scaled else 1) for K in kernels]
    t, s = domains == "target", domains == "source"
    mmd = np.array([K[s][:, s].mean() + K[t][:, t].mean() - 2 * K[s][:, t].mean() for K in kernels])
    assert (model.mmd_before_, model.mmd_after_) == pytest.approx((mmd.mean(), mmd @ model.beta_))
    assert model.mmd_after_ < model.mmd_before_ and model.beta_.argmax() == mmd.argmin()
    K = np.tensordot(model.beta_, kernels, 1)
    peer = OneVsRestClassifier(SVC(kernel="precomputed", class_weight="balanced", tol=1e-6)).fit(K, y)
    np.testing.assert_allclose(model.language_scores(X), peer.decision_function(K), atol=1e-3)


def test_sdtmkl_measures_a_known_shift_and_converges_to_one_kernel():
    assert (
        Sdtmkl().fit(*generate_two_domains(1)).mmd_before_
        > 3 * Sdtmkl().fit(*generate_two_domains(0)).mmd_before_
    )
    assert Sdtmkl(scale_kernels=False, n_steps=3000).fit(*generate_two_domains()).beta_[0] == pytest.approx(1)


def test_sdtmkl_without_two_domains_warns_and_stays_uniform():
    with pytest.warns(lidframe.LidframeWarning, match="equal weights"):
        np.testing.assert_array_equal(Sdtmkl().fit(*generate_two_domains()[:2]).beta_, np.full(8, 1 / 8))


def test_sdtmkl_uses_unlabelled_rows_only_for_the_mmd():
    X, y, domains = generate_two_domains()
    labels = np.where(domains == "target", "", y.astype(str))
    model = Sdtmkl().fit(X, labels, domains)
    np.testing.assert_allclose(model.beta_, Sdtmkl().fit(X, y, domains).beta_)
    assert list(model.classes_) == ["0", "1", "2"] and len(model.support_vectors_) <= 90


def test_full_dtmkl_prefers_the_quadratic_kernel_on_xor():
    X = Normalize().fit_transform(np.random.default_rng(0).normal(size=(200, 2)))
    y, domains = X[:, 0] * X[:, 1] > 0, np.where(np.arange(200) % 2, "target", "source")
    assert Sdtmkl(degrees=[2], risk_weight=5).fit(X, y, domains).beta_[1] > 0.9


@given(st.lists(st.floats(-3, 3), min_size=1, max_size=8))
def test_projection_is_the_nearest_point_of_the_simplex(point):
    nearest = project_onto_simplex(np.array(point))
    assert nearest.min() >= 0 and nearest.sum() == pytest.approx(1)
    assert ((np.eye(len(point)) - nearest) @ (point - nearest)).max() < 1e-9


@pytest.mark.parametrize("degrees", [[], [2]])
@pytest.mark.parametrize("fits_in_memory", [True, False])
def test_each_input_and_part_has_its_own_kernels(degrees, fits_in_memory, monkeypatch):
    monkeypatch.setattr(lidframe, "fits_in_memory", lambda _: fits_in_memory, raising=False)
    X, y, domains = generate_two_domains()
    is_source = domains == "source"
    labels = np.where(is_source, y.astype(str), "")
    model = Sdtmkl(degrees=degrees, parts=[1, 2], n_steps=1).fit(X, labels, domains, input_widths=[4, 16])
    grams = [block @ block.T for block in np.split(X, [4, 12], axis=1)]
    kernels = [K for gram in grams for K in (gram, *((gram + 1) ** degree for degree in degrees))]
    kernels = [K / (K.diagonal().mean() - K.mean()) for K in kernels]
    s, t = is_source, ~is_source
    p = np.array([K[s][:, s].mean() + K[t][:, t].mean() - 2 * K[s][:, t].mean() for K in kernels])
    beta = project_onto_simplex(1 / len(p) - p * p.mean() / (p @ p))
    np.testing.assert_allclose(model.beta_, beta, atol=1e-9)
    assert beta[0] < beta[-1]  # the shift is in the first input
    K = np.tensordot(beta, kernels, 1)[:, s]
    peer = OneVsRestClassifier(SVC(kernel="precomputed", class_weight="balanced", tol=1e-6)).fit(K[s], y[s])
    np.testing.assert_allclose(model.language_scores(X), peer.decision_function(K), atol=1e-3)
    lidframe.testing.check_component(Sdtmkl(degrees=degrees, parts=[3]))


def test_kernels_keep_equal_weights_where_nap_has_removed_the_shift():
    X, y, domains = generate_two_domains()
    X = Nap(rank=0, between_domains=True).fit_transform(X.astype(np.float32), y, domains=domains)
    np.testing.assert_array_equal(Sdtmkl(degrees=[], parts=[4]).fit(X, y, domains).beta_, np.full(4, 1 / 4))


@pytest.mark.parametrize("parts", [[0], [21], [1, 1]])
def test_parts_that_do_not_fit_the_inputs_are_refused(parts):
    with pytest.raises(lidframe.LidframeError, match=r"widths are \[20\]"):
        Sdtmkl(parts=parts).fit(*generate_two_domains())


class Columns(lidframe.Transform):
    start: int = 0
    stop: int = 20

    def transform(self, X):
        return X[:, self.start : self.stop]


def test_pipeline_passes_the_widths_of_its_inputs():
    X, y, domains = generate_two_domains()
    stages = [
        lidframe.Stage("shifted", Columns(stop=4)),
        lidframe.Stage("stable", Columns(start=4), ("source",)),
        lidframe.Stage("sdtmkl", Sdtmkl(degrees=[]), ("shifted", "stable")),
    ]
    model = lidframe.Pipeline(stages).fit(X, y, domains=domains).stages["sdtmkl"]
    assert model.kernel_names_ == ["input 1: linear", "input 2: linear"]
    np.testing.assert_allclose(model.beta_, Sdtmkl(degrees=[]).fit(X, y, domains, [4, 16]).beta_)
