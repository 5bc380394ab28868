"""Principal component analysis."""

from typing import Any, Self

import numpy as np

import lidframe
from lidframe_plugins.linalg import compute_principal_axes
from lidframe_plugins.transforms.projection import Projection
from lidframe_plugins.transforms.tuning import compute_soft_error, iter_tuning_splits, score_candidates

_CANDIDATE_DIMENSIONS = [5, 10, 20, 40, 80, 160, 320]


class Pca(Projection):
    """Keep the directions of greatest variance."""

    n_components: int = lidframe.option(100, "Dimensions kept.", ge=1)
    whiten: bool = lidframe.option(False, "Scale each to unit variance.")

    def fit(self, X: Any, y: Any = None) -> Self:
        X = self.training_vectors(X)
        variances, axes = compute_principal_axes(X, np.zeros(X.shape[0], int), self.n_components)
        self.set_projection(axes / np.sqrt(variances)[:, None] if self.whiten else axes, X, self.n_components)
        return self


class TunedPca(Projection):
    """PCA with the dimension at which an RBF SVM does best on held-out speakers, or on `--dev`."""

    n_components: int | None = lidframe.option(
        None, "Dimensions kept; by default, the best of 5 to 320.", ge=1
    )
    random_state: int = lidframe.option(0, "Seed for choosing the held-out speakers.", ge=0)

    def fit(self, X: Any, y: Any, speakers: Any = None, dev: Any = None) -> Self:
        X, labels = self.training_data(X, y)
        self.candidates_: list[int] = []
        self.errors_: list[float] = []
        n_components = self.n_components
        if n_components is None:
            self.candidates_ = sorted({min(dimension, *X.shape) for dimension in _CANDIDATE_DIMENSIONS})
            splits = iter_tuning_splits(X, labels, self.classes_, speakers, dev, self.random_state)
            self.errors_ = score_candidates(self._compute_candidate_axes, [compute_soft_error], splits)[
                0
            ].tolist()
            n_components = self.candidates_[np.argmin(self.errors_)]
        self.best_params_ = {"n_components": n_components}
        self.set_projection(
            compute_principal_axes(X, np.zeros(len(labels), int), n_components)[1], X, self.n_components
        )
        return self

    def _compute_candidate_axes(self, X: Any, labels: np.ndarray) -> list[np.ndarray]:
        axes = compute_principal_axes(X, np.zeros(len(labels), int), self.candidates_[-1])[1]
        return [axes[:dimension] for dimension in self.candidates_]

    def charts(self) -> list[lidframe.Chart]:
        return [
            lidframe.Chart(
                "Choosing the dimension", self.candidates_, self.errors_, "dimensions", "held-out error"
            )
        ]
