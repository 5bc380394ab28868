"""Ridge regression on one-hot language labels, with score shrinkage for out-of-domain input."""

from typing import Any, Self

import numpy as np

import lidframe
from lidframe_plugins.linalg import compute_principal_axes, compute_squared_norms

_MAX_AXES = 64
#: Lower bound of the factor that `fade` applies to the scores.
_MIN_SCORE_SCALE = 0.2


class Ridge(lidframe.Backend):
    """A class-balanced least-squares classifier, for normalised vectors.

    A linear classifier is overconfident on out-of-domain input, and cross-validation doesn't reveal it.
    `fade` shrinks the scores of such input, so that the other inputs of the fusion decide.
    """

    penalty: float = lidframe.option(0.3, "L2 penalty on the weights, for unit-length vectors.", gt=0)
    fade: float = lidframe.option(
        0.0,
        "Shrink the scores of input less typical than this quantile of held-out training speakers.",
        ge=0,
        le=1,
    )

    def fit(self, X: Any, y: Any, speakers: Any = None) -> Self:
        X, labels = self.training_data(X, y)
        n_classes = len(self.classes_)
        weights = (len(X) / n_classes / np.bincount(labels))[labels]
        self.mean_ = np.average(X, axis=0, weights=weights).astype(X.dtype)
        sqrt_weights = np.sqrt(weights)[:, None].astype(X.dtype)
        targets = (np.eye(n_classes)[labels] - 1 / n_classes) * sqrt_weights
        self.coef_ = _solve_ridge((X - self.mean_) * sqrt_weights, targets, self.penalty).T.astype(X.dtype)
        self.axes_, self.closeness_ = np.zeros((0, X.shape[1]), X.dtype), np.zeros(0)
        if self.fade:
            self._fit_energy_quantiles(X - self.mean_, np.arange(len(X)) if speakers is None else speakers)
        return self

    def scores_and_familiarity(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The in-set score is the maximum score before shrinkage, which is low for an out-of-set language."""
        centred = self.vectors(X) - self.mean_
        scores, score_scales = centred @ self.coef_.T, np.ones(len(centred))
        if len(self.closeness_):
            quantiles = np.interp(
                self._compute_energy_ratio(centred), self.closeness_, np.linspace(0, 1, len(self.closeness_))
            )
            score_scales = np.clip(quantiles / self.fade, _MIN_SCORE_SCALE, 1)
        return scores * score_scales[:, None], scores.max(axis=1)

    def _fit_energy_quantiles(self, centred: np.ndarray, speakers: Any) -> None:
        """Fit principal axes on half of the speakers, and the energy ratio's quantiles on the other half."""
        in_first_half = np.unique(speakers, return_inverse=True)[1] % 2 == 0
        n_axes = min(_MAX_AXES, centred.shape[1] // 4)
        if n_axes and min(in_first_half.sum(), (~in_first_half).sum()) > 1:
            self.axes_ = compute_principal_axes(
                centred[in_first_half], np.zeros(in_first_half.sum(), int), n_axes
            )[1]
            self.closeness_ = np.quantile(
                self._compute_energy_ratio(centred[~in_first_half]), np.linspace(0, 1, 21)
            )

    def _compute_energy_ratio(self, centred: np.ndarray) -> np.ndarray:
        """Return the fraction of each vector's energy in the training data's principal subspace."""
        return np.asarray(
            compute_squared_norms(centred @ self.axes_.T) / np.maximum(compute_squared_norms(centred), 1e-30)
        )


def _solve_ridge(X: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Return (XᵀX + λI)⁻¹ Xᵀ T, or the equal Xᵀ (XXᵀ + λI)⁻¹ T if that is the smaller system."""
    if len(X) < X.shape[1]:
        return np.asarray(X.T @ np.linalg.solve(X @ X.T + penalty * np.eye(len(X)), targets).astype(X.dtype))
    return np.linalg.solve(X.T @ X + penalty * np.eye(X.shape[1]), X.T @ targets.astype(X.dtype))
