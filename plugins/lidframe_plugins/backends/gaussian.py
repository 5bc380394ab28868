"""The Gaussian backend."""

from typing import Any, ClassVar, Self

import numpy as np

import lidframe
from lidframe_plugins.covariance import SHRINKAGE_DOC, Shrinkage, estimate_within_class_covariance
from lidframe_plugins.linalg import compute_class_means


class Gaussian(lidframe.Backend):
    """One Gaussian per language, with a shared, shrunk covariance.

    Scores are log-likelihoods divided by `separation_`, the mean squared Mahalanobis distance of the class
    means from their centre. Training data overestimate that distance by a factor that depends on the sample
    count, especially after `lda`. Dividing by it gives the calibration folds and the full data one scale.
    """

    keeps_sparse: ClassVar = True

    shrinkage: Shrinkage = lidframe.option("auto", SHRINKAGE_DOC)

    def fit(self, X: Any, y: Any) -> Self:
        X, labels = self.training_data(X, y)
        means = compute_class_means(X, labels)
        global_mean = means.mean(axis=0)
        directions = estimate_within_class_covariance(X, labels, self.shrinkage).apply_power(
            means - global_mean, -1
        )
        self.separation_ = float(np.vdot(directions, means - global_mean)) / len(means) or 1.0
        self.coef_ = directions / self.separation_
        self.intercept_ = -np.einsum("kd,kd->k", self.coef_, means + global_mean, dtype=float) / 2
        return self

    def language_scores(self, X: Any) -> np.ndarray:
        return self.vectors(X) @ self.coef_.T + self.intercept_

    def scores_and_familiarity(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The in-set score is the log-likelihood ratio of the nearest class mean against the global mean."""
        scores = self.language_scores(X)
        return scores, scores.max(axis=1)
