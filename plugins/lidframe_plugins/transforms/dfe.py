"""Discriminative feature extraction (Huang and Coppersmith, 2013). Equation numbers are the paper's.

The projection is the top eigenvectors of X L Xᵀ = Σ_{i<j} α_ij (x_i - x_j)(x_i - x_j)ᵀ (10, 11).
With γ_l = 1 and the constant factor m / (N - 1) dropped, that sum has the closed form

    S_B - Σ_k w_k S_k,    w_k = (N - N_k) / N · (γ_k N_k / (N_k - 1) - 1)

where S_B is the between-class scatter and S_k that of class k. No N x N Laplacian is needed, and with
more features than vectors the problem is solved in the vectors' span.
"""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np

import lidframe
from lidframe_plugins.linalg import (
    compute_class_means,
    compute_gram,
    compute_squared_norms,
    compute_top_eigenpairs,
    get_rank_tolerance,
    project_onto_row_space,
)
from lidframe_plugins.transforms.projection import Projection
from lidframe_plugins.transforms.tuning import compute_soft_error, iter_tuning_splits, score_candidates

#: The useful γ_k lie between 1 and 4 for attribute n-grams, and reach 100 for supervectors.
_GAMMAS = (1.0, 1.1, 1.25, 1.5, 2.0, 2.5, 3.0, 4.0, 6.0, 11.0, 31.0, 101.0, 301.0, 1001.0)


class Dfe(Projection):
    """Project so as to maximise an estimate of the mutual information with the language."""

    state_version: ClassVar = 2

    n_components: int | None = lidframe.option(None, "m; at most one fewer than the languages.", ge=1)
    gamma: float | None = lidframe.option(
        None, "γ_k, the weight of same-language pairs; tuned if unset.", ge=1
    )
    gammas: Sequence[float] = lidframe.option(_GAMMAS, "The candidates for γ_k, each at least 1.")
    criterion: Literal["error", "information"] = lidframe.option(
        "error", "Choose γ_k by an SVM's held-out error, or by mutual information as the paper does."
    )
    random_state: int = lidframe.option(0, "Seed for choosing the held-out speakers.", ge=0)

    def fit(self, X: Any, y: Any, speakers: Any = None, dev: Any = None) -> Self:
        X, labels = self.training_data(X, y)
        self.errors_: list[float] = []
        self.information_: list[float] = []
        gamma = self.gamma or self._select_gamma(
            iter_tuning_splits(X, labels, self.classes_, speakers, dev, self.random_state)
        )
        self.best_params_ = {"gamma": float(gamma)}
        axes = next(self._iter_candidate_axes(X, labels, [gamma]))
        if not len(axes):
            message = (
                "no eigenvalue is positive: the languages' means barely differ. Keeping the best direction."
            )
            warnings.warn(message, lidframe.LidframeWarning, stacklevel=2)
            axes = next(self._iter_candidate_axes(X, labels, [gamma], positive_only=False))[:1]
        self.set_projection(axes, X, self.n_components)
        return self

    def _select_gamma(self, splits: Iterable[Any]) -> float:
        """Select γ_k by Algorithm 1.

        The paper's mutual information criterion favours too large a γ_k: distances are dominated by the axis
        of greatest variance, which grows with γ_k, and pairs of held-out points don't reveal overfitting.
        """
        if not len(self.gammas) or min(self.gammas) < 1:
            raise lidframe.LidframeError(
                f"gammas must be a list of numbers that are at least 1; got {self.gammas}."
            )
        errors, information = score_candidates(
            partial(self._iter_candidate_axes, gammas=self.gammas),
            [
                compute_soft_error,
                lambda projected: estimate_mutual_information(projected.Y_dev, projected.labels_dev),
            ],
            splits,
        )
        self.errors_, self.information_ = errors.tolist(), information.tolist()
        # A candidate without axes has the error 1.
        losses = errors if self.criterion == "error" else np.where(errors < 1, -information, np.inf)
        return self.gammas[int(losses.argmin())]

    def _iter_candidate_axes(
        self, X: Any, labels: np.ndarray, gammas: Sequence[float], positive_only: bool = True
    ) -> Iterator[np.ndarray]:
        """Yield, for each γ_k, the eigenvectors with positive eigenvalues (12), as rows."""
        residuals, map_to_features = project_onto_row_space(X)
        class_sizes, means = np.bincount(labels), compute_class_means(residuals, labels)
        between = np.sqrt(class_sizes)[:, None] * (means - class_sizes @ means / len(labels))
        tolerance = get_rank_tolerance(X.dtype, compute_squared_norms(residuals).max(initial=0))
        residuals -= means[labels]
        n_axes = min(self.n_components or len(class_sizes), len(class_sizes) - 1, residuals.shape[1])
        for gamma in gammas:
            scatter = compute_gram(
                (residuals * np.sqrt(compute_within_class_weights(class_sizes, gamma))[labels, None]).T
            )
            scatter *= -1
            scatter += between.T @ between
            values, vectors = compute_top_eigenpairs(scatter, n_axes, clustered=True)
            yield map_to_features(vectors[:, values > (tolerance if positive_only else -np.inf)].T)

    def charts(self) -> list[lidframe.Chart]:
        x = np.log10(np.asarray(self.gammas) - 0.95).tolist()
        curves = {"held-out error": self.errors_, "held-out mutual information": self.information_}
        title = f"Tuning γ: chose {self.best_params_['gamma']:.4g}"
        return [lidframe.Chart(title, x, y, "log10(γ - 0.95)", label) for label, y in curves.items() if y]

    @classmethod
    def upgrade_options(cls, options: dict[str, Any], version: int) -> dict[str, Any]:
        return options | {"criterion": "information"}

    def upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return state | {"errors_": []}


def compute_within_class_weights(class_sizes: np.ndarray, gamma: float) -> np.ndarray:
    """Return w_k. A class with one sample has no scatter, so its weight is arbitrary."""
    return (1 - class_sizes / class_sizes.sum()) * (
        gamma * class_sizes / np.maximum(class_sizes - 1, 0.5) - 1
    )


def estimate_mutual_information(Y: np.ndarray, labels: np.ndarray) -> float:
    """Return Σ_{i≠j} γ_ij log ‖y_i - y_j‖² (5, 6), without the constant term."""
    from scipy.spatial.distance import pdist

    m = Y.shape[1]
    Y = Y.astype(float) - Y.mean(axis=0)
    floor = max(1e-12 * Y.var(axis=0).sum(), 1e-300)  # duplicates would give log 0

    def sum_log_distances(points: np.ndarray) -> float:
        distances = pdist(points, "sqeuclidean")
        return 2 * float(np.log(np.maximum(distances, floor, out=distances), out=distances).sum())

    # A class with one sample has no pairs to estimate its conditional entropy from, so it is excluded.
    classes = [Y[labels == k] for k in np.unique(labels) if np.count_nonzero(labels == k) > 1]
    if not (n := sum(map(len, classes))):
        return 0.0
    conditional = sum(sum_log_distances(members) / (len(members) - 1) for members in classes)
    return m / n * (sum_log_distances(np.vstack(classes)) / (n - 1) - conditional)
