"""The map that whitens within-language variation and removes the directions between corpora."""

from typing import NamedTuple

import numpy as np

from lidframe_plugins.linalg import compute_class_means


class Compensator(NamedTuple):
    """z = (x - centre) / scale, multiplied by 1 + gain along each axis, and projected off `nuisance`."""

    centre: np.ndarray  # (features,)
    scale: np.ndarray  # (features,)
    axes: np.ndarray  # (rank, features), orthonormal
    gains: np.ndarray  # (rank,)
    nuisance: np.ndarray  # (corpora - 1, features), orthonormal

    def transform(self, X: np.ndarray) -> np.ndarray:
        Z = (X - self.centre) / self.scale
        Z += (Z @ self.axes.T * self.gains) @ self.axes
        return Z - Z @ self.nuisance.T @ self.nuisance


def estimate_compensator(
    X: np.ndarray,
    labels: np.ndarray,
    corpora: np.ndarray,
    rank: int,
    shrinkage: float,
    min_language_count: int,
) -> Compensator:
    """Estimate it from labelled vectors of several corpora.

    Args:
        X: (vectors, features).
        labels: Each vector's language, as consecutive integers from 0.
        corpora: Each vector's corpus.
        rank: The axes of within-language variation that are whitened. The rest count as isotropic.
        shrinkage: Added to every variance of the standardised features.
        min_language_count: A corpus with fewer languages gives no direction, since its mean is mostly theirs.
    """
    from sklearn.utils.extmath import randomized_svd

    class_means, scale = compute_class_means(X, labels), X.std(axis=0) + 1e-6
    residuals = (X - class_means[labels]) / scale
    rank = min(rank, min(X.shape) // 2)
    _, singular_values, axes = randomized_svd(residuals, rank, n_iter=2, random_state=0)
    variances = singular_values**2 / len(X)
    isotropic_variance = (residuals.var(axis=0).sum() - variances.sum()) / (X.shape[1] - rank)
    gains = np.sqrt((isotropic_variance + shrinkage) / (variances + shrinkage)) - 1
    whitener = Compensator(class_means.mean(axis=0), scale, axes, gains, axes[:0])

    corpus_means = []
    for corpus in np.unique(corpora):
        languages, corpus_labels = np.unique(labels[corpora == corpus], return_inverse=True)
        if len(languages) >= min_language_count:
            corpus_means.append(compute_class_means(X[corpora == corpus], corpus_labels).mean(axis=0))
    if len(corpus_means) < 2:
        return whitener
    differences = np.diff(whitener.transform(np.array(corpus_means)), axis=0)
    return whitener._replace(nuisance=np.linalg.qr(differences.T).Q.T)
