"""Probabilistic linear discriminant analysis (Ioffe, 2006), the two-covariance model."""

from typing import Any, ClassVar, Self

import numpy as np

import lidframe
from lidframe_plugins.covariance import SHRINKAGE_DOC, Shrinkage, estimate_within_class_covariance
from lidframe_plugins.linalg import compute_class_means


class Plda(lidframe.Backend):
    """Two-covariance PLDA: a language's mean is drawn from N(m, B), and its vectors from N(mean, W).

    A score is the log-likelihood ratio that a vector shares its mean with all of a language's training
    vectors, against having a new one. So it allows for the uncertain mean of a language with few vectors.
    """

    keeps_sparse: ClassVar = True

    shrinkage: Shrinkage = lidframe.option("auto", SHRINKAGE_DOC)

    def fit(self, X: Any, y: Any) -> Self:
        X, labels = self.training_data(X, y)
        counts, means = np.bincount(labels), compute_class_means(X, labels)
        within = estimate_within_class_covariance(X, labels, self.shrinkage)
        unbiasing_factor = len(labels) / max(len(labels) - len(counts), 1)
        centre = means.mean(axis=0)
        whitened_means = within.apply_power(means - centre, -0.5) / unbiasing_factor**0.5
        # Along these axes W is the identity and B is diagonal. Along all others B is 0, and no score varies.
        _, singular_values, axes = np.linalg.svd(whitened_means, full_matrices=False)
        self.projection_ = within.apply_power(axes, -0.5).T / unbiasing_factor**0.5
        self.offset_ = centre @ self.projection_
        # The sample means scatter by B plus W / n. With equal counts, this is the maximum-likelihood B.
        self.between_variances_ = (singular_values**2 / len(counts) - np.mean(1 / counts)).clip(min=0)
        posterior_variances = self.between_variances_ / (1 + counts[:, None] * self.between_variances_)
        self.means_ = counts[:, None] * posterior_variances * (whitened_means @ axes.T)
        self.variances_ = 1 + posterior_variances
        return self

    def scores_and_familiarity(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The in-set score is the highest ratio."""
        projected = (self.vectors(X) @ self.projection_ - self.offset_).astype(float)
        total_variances = 1 + self.between_variances_[None]
        scores = _compute_log_densities(projected, self.means_, self.variances_)
        scores -= _compute_log_densities(projected, np.zeros_like(total_variances), total_variances)
        return scores, scores.max(axis=1)


def _compute_log_densities(X: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return (rows, Gaussians) for diagonal Gaussians, without the constant that they all share."""
    constants = (means**2 / variances + np.log(variances)).sum(axis=1)
    return X @ (means / variances).T - (X**2 @ (1 / variances).T + constants) / 2
