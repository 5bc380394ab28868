"""Speed of n-grams, transforms, compensation and backends, on synthetic tokens and vectors."""

from collections.abc import Iterator

import numpy as np
import scipy.linalg
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.svm import SVC, LinearSVC
from threadpoolctl import threadpool_limits
from timing import Timing, time_best, time_once, time_with_memory
from workload import Workload, generate_vectors

from lidframe_plugins import (
    Attributes,
    Dfe,
    Gaussian,
    Lda,
    Logistic,
    Nap,
    Ngrams,
    Normalize,
    Pca,
    Sdtmkl,
    Svm,
    TunedPca,
    Wccn,
)


def format_shape(X: np.ndarray) -> str:
    return f"{X.shape[0]:,} x {X.shape[1]:,}"


def time_tokens(workload: Workload) -> Iterator[Timing]:
    count, length = workload.select_size((500, 50), (4800, 300))
    size, attributes = f"{count} x {length} phones", Attributes()
    attributes.prepare()
    phones = np.random.default_rng(0).choice(list(attributes.tables_["ARPAbet"]), (count, length)).tolist()
    yield Timing("attributes", size, time_best(attributes.transform, phones))
    peer = CountVectorizer(ngram_range=(1, 3), tokenizer=list, preprocessor=list, token_pattern=None)
    seconds = time_best(lambda: Ngrams().fit(phones).transform(phones))
    yield Timing("ngrams", size, seconds, "scikit-learn", time_best(peer.fit_transform, phones))


def time_svm(workload: Workload) -> Iterator[Timing]:
    X, y = generate_vectors(*workload.select_size((500, 2000), (1400, 28_672)), 8)
    X, y, X_test = X[:-200], y[:-200], X[-200:]
    component, peer = Svm(), OneVsRestClassifier(SVC(kernel="linear", class_weight="balanced"))
    times = time_best(component.fit, X, y), time_once(peer.fit, X, y)
    note = f"{np.mean(component.predict(X_test) == peer.predict(X_test)):.1%} of decisions agree"
    yield Timing("svm", format_shape(X), times[0], "SVC, one against the rest", times[1], note)
    yield Timing(
        "svm", format_shape(X), times[0], "LinearSVC", time_best(LinearSVC(class_weight="balanced").fit, X, y)
    )


def time_primal_svm(workload: Workload) -> Iterator[Timing]:
    X, y = generate_vectors(workload.select_size(12_000, 100_000), 400, 10)
    yield Timing(
        "svm",
        format_shape(X),
        time_best(Svm().fit, X, y),
        "LinearSVC",
        time_best(LinearSVC(class_weight="balanced").fit, X, y),
    )


def time_dfe(workload: Workload) -> Iterator[Timing]:
    X, y = generate_vectors(*workload.select_size((600, 1368), (4800, 12_664)), 12)

    def solve_dense_candidate() -> None:
        alpha = np.where(y[:, None] == y, np.float32(-11), np.float32(1))
        scatter = X.T @ ((np.diag(alpha.sum(axis=1)) - alpha) @ X)
        scipy.linalg.eigh(scatter, subset_by_index=[len(scatter) - 11, len(scatter) - 1], overwrite_a=True)

    with threadpool_limits(2):
        seconds, peak = time_with_memory(Dfe().fit, X, y)
        peer_seconds = time_once(solve_dense_candidate) * len(Dfe().gammas)
    note = f"{peak:.1f} GB; the peer is one candidate's time, multiplied"
    yield Timing(
        "dfe, whole grid, 2 cores", format_shape(X), seconds, "dense X L Xᵀ and eigh", peer_seconds, note
    )


def time_sdtmkl(workload: Workload) -> Iterator[Timing]:
    X, y = generate_vectors(*workload.select_size((880, 3584), (8800, 28_672)), 8)
    domains = np.where(np.arange(len(y)) % 11, "source", "target")
    with threadpool_limits(2):
        product = time_best(lambda: X @ X.T)
        seconds, peak = time_with_memory(
            lambda: Sdtmkl().fit(Nap().fit(X, y, domains).transform(X), y, domains)
        )
    yield Timing(
        "nap and sdtmkl, 2 cores", format_shape(X), seconds, "one Gram product", product, f"{peak:.1f} GB"
    )


def time_others(workload: Workload) -> Iterator[Timing]:
    X, y = generate_vectors(*workload.select_size((500, 200), (2000, 4000)), 8)
    pairs = {
        "normalize": (Normalize(), make_pipeline(StandardScaler(with_std=False), Normalizer())),
        "pca": (Pca(), PCA(100)),
        "lda": (Lda(), LinearDiscriminantAnalysis()),
        "gaussian": (Gaussian(), LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.5)),
        "logistic": (Logistic(), LogisticRegression(class_weight="balanced", max_iter=1000)),
        "wccn": (Wccn(), None),
        "tuned-pca": (TunedPca(), None),
    }
    for name, (component, peer) in pairs.items():
        method = "fit_transform" if component.gives == "vectors" else "fit"
        peer_seconds = None if peer is None else time_best(getattr(peer, method), X, y)
        yield Timing(
            name,
            format_shape(X),
            time_best(getattr(component, method), X, y),
            "scikit-learn" if peer_seconds else "",
            peer_seconds,
        )
