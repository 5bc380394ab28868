"""The within-class covariance, shrunk towards a scaled identity, for LDA, WCCN and the Gaussian backend."""

from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from annotated_types import Interval

from lidframe_plugins.linalg import compute_class_means, compute_principal_axes, compute_squared_norms

Shrinkage = Annotated[float, Interval(ge=0, le=1)] | Literal["auto"]
SHRINKAGE_DOC = "Shrinkage of the covariance towards a scaled identity, from 0 to 1; `auto` is Ledoit-Wolf."


class Covariance(NamedTuple):
    """A low-rank covariance: `variances` along `axes`, and `isotropic_variance` in all other directions."""

    axes: np.ndarray
    variances: np.ndarray
    isotropic_variance: float

    def apply_power(self, X: np.ndarray, exponent: float) -> np.ndarray:
        """Return X Σ^exponent. Directions with zero variance are dropped, as by a pseudo-inverse."""
        isotropic_gain = self.isotropic_variance**exponent if self.isotropic_variance else 0.0
        gains = (self.variances**exponent - isotropic_gain).astype(self.axes.dtype)
        return isotropic_gain * X + (X @ self.axes.T * gains) @ self.axes


def estimate_within_class_covariance(X: Any, labels: np.ndarray, shrinkage: Shrinkage) -> Covariance:
    variances, axes = compute_principal_axes(X, labels)
    variances = variances.astype(float)
    if not len(variances):  # every vector equals its class mean
        return Covariance(axes, variances, 1.0)
    mean_variance = variances.sum() / X.shape[1]
    intensity = (
        _estimate_ledoit_wolf_shrinkage(X, labels, variances, mean_variance)
        if shrinkage == "auto"
        else float(shrinkage)
    )
    return Covariance(
        axes, (1 - intensity) * variances + intensity * mean_variance, float(intensity * mean_variance)
    )


def _estimate_ledoit_wolf_shrinkage(
    X: Any, labels: np.ndarray, variances: np.ndarray, mean_variance: float
) -> float:
    means = compute_class_means(X, labels)
    mean_products = np.take_along_axis(X @ means.T, labels[:, None], axis=1)[:, 0]
    residual_norms = (
        compute_squared_norms(X) - 2 * mean_products + compute_squared_norms(means)[labels]
    ).astype(float)
    distance_to_identity = variances @ variances - X.shape[1] * mean_variance**2
    sampling_error = (np.mean(residual_norms**2) - variances @ variances) / len(labels)
    return float(np.clip(sampling_error / max(distance_to_identity, 1e-300), 1e-3, 1))
