"""Centring, scaling and length normalisation."""

from typing import Any, ClassVar, Self

import numpy as np

import lidframe
from lidframe_plugins.linalg import compute_squared_norms


class Normalize(lidframe.Transform):
    """Subtract the training mean and scale each vector to unit length. Sparse vectors aren't centred."""

    keeps_sparse: ClassVar = True

    center: bool = lidframe.option(True, "Subtract the training mean.")
    standardize: bool = lidframe.option(False, "Divide each feature by its training deviation.")
    length: bool = lidframe.option(True, "Scale each vector to unit length.")

    def fit(self, X: Any, y: Any = None) -> Self:
        X = self.training_vectors(X)
        is_dense = isinstance(X, np.ndarray)
        mean = np.asarray(X.mean(axis=0, dtype=float)).ravel()
        self.mean_ = (mean if self.center and is_dense else 0 * mean).astype(X.dtype)
        self.scale_ = np.ones_like(self.mean_)
        if self.standardize:
            variance = (
                X.var(axis=0, dtype=float)
                if is_dense
                else np.asarray(X.power(2).mean(axis=0)).ravel() - mean**2
            )
            has_variance = variance > 1e-12 * mean**2
            self.scale_[has_variance] = variance[has_variance] ** -0.5
        return self

    def transform(self, X: Any) -> Any:
        X = self.vectors(X)
        if not isinstance(X, np.ndarray) and not self.mean_.any():
            X = X.multiply(self.scale_).tocsr()
            return X.multiply(_compute_inverse_norms(X)).tocsr() if self.length else X
        X = np.asarray(X - self.mean_)
        if self.standardize:
            X *= self.scale_
        if self.length:
            X *= _compute_inverse_norms(X)
        return X


def _compute_inverse_norms(X: Any) -> np.ndarray:
    norms = np.sqrt(compute_squared_norms(X))[:, None]
    return 1 / np.where(norms > 0, norms, 1)
