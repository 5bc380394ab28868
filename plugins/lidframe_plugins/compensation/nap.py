"""Nuisance attribute projection (Campbell et al., 2006)."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np

import lidframe
from lidframe_plugins.linalg import (
    compute_class_means,
    compute_principal_axes,
    compute_squared_norms,
    get_rank_tolerance,
    normalise_signs,
)


class Nap(lidframe.Compensation):
    """x - U Uᵀ x, where U spans the greatest within-language variance, and any shifts between domains."""

    uses_unlabelled: ClassVar = True

    rank: int = lidframe.option(40, "Directions of within-language variance removed.", ge=0)
    target_only: bool = lidframe.option(True, "Learn them from the target domain, if there is one.")
    between_domains: bool = lidframe.option(
        False, "Also remove the directions between the domains' means. They need no language labels."
    )

    def fit(self, X: Any, y: Any, domains: Any = None) -> Self:
        X, labels = self.training_data(X, y)
        domains = np.full(len(X), "") if domains is None else np.asarray(domains)
        is_selected = self.classes_[labels] != ""
        if self.target_only and (in_target := is_selected & (domains == lidframe.TARGET)).any():
            is_selected = in_target
        self.variances_, axes = self._compute_within_language_axes(
            X if is_selected.all() else X[is_selected], np.unique(labels[is_selected], return_inverse=True)[1]
        )
        if self.between_domains:
            axes = np.vstack([axes, self._compute_domain_axes(X, domains, axes)])
        self.directions_ = normalise_signs(axes)
        return self

    def transform(self, X: Any) -> np.ndarray:
        X = self.vectors(X)
        nuisance = (X @ self.directions_.T) @ self.directions_
        return np.subtract(X, nuisance, out=nuisance)

    def charts(self) -> list[lidframe.Chart]:
        directions = range(1, len(self.variances_) + 1)
        return [
            lidframe.Chart("Variance removed", directions, self.variances_.tolist(), "direction", "variance")
        ]

    def _compute_within_language_axes(
        self, X: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        # Removing every direction would leave nothing to classify.
        rank = self.rank if self.rank < X.shape[1] else X.shape[1] // 2
        variances, axes = compute_principal_axes(X, labels, rank) if rank else (np.empty(0), X[:0])
        if len(axes) < self.rank:
            message = (
                f"{len(X)} vectors of {X.shape[1]} features allow a rank of {len(axes)}, not {self.rank}."
            )
            warnings.warn(message, lidframe.LidframeWarning, stacklevel=3)
        return variances, axes

    def _compute_domain_axes(
        self, X: np.ndarray, domains: np.ndarray, removed_axes: np.ndarray
    ) -> np.ndarray:
        """Return an orthonormal basis of the differences of the domains' means, outside `removed_axes`."""
        means = compute_class_means(X, np.unique(domains, return_inverse=True)[1]).astype(float)
        if len(means) < 2:
            message = "without two domains, there is no direction between them to remove."
            warnings.warn(message, lidframe.LidframeWarning, stacklevel=3)
        differences = means[1:] - means[0]
        differences -= differences @ removed_axes.T @ removed_axes
        _, lengths, axes = np.linalg.svd(differences, full_matrices=False)
        is_significant = lengths > get_rank_tolerance(X.dtype, np.sqrt(compute_squared_norms(X).mean()))
        return axes[is_significant][: X.shape[1] - len(removed_axes) - 1].astype(X.dtype)
