"""Base class of the linear projections: PCA, LDA and DFE."""

import warnings
from typing import Any, ClassVar

import numpy as np

import lidframe
from lidframe_plugins.linalg import compute_class_means, normalise_signs


class Projection(lidframe.Transform):
    """y = W (x - mean), where `components_` is W."""

    keeps_sparse: ClassVar = True

    def transform(self, X: Any) -> np.ndarray:
        return self.vectors(X) @ self.components_.T - self.offset_

    def set_projection(self, axes: np.ndarray, X: Any, n_requested: int | None) -> None:
        """Store the (axes, features) directions, and the offset that centres the training vectors `X`."""
        if not len(axes):
            raise lidframe.LidframeError(
                f"these {X.shape[0]} sample(s) don't differ in any useful direction. Check the features."
            )
        if n_requested is not None and len(axes) < n_requested:
            message = f"the data allow only {len(axes)} of the {n_requested} requested dimensions."
            warnings.warn(message, lidframe.LidframeWarning, stacklevel=3)
        self.components_ = np.ascontiguousarray(normalise_signs(axes), X.dtype)
        self.offset_ = self.components_ @ compute_class_means(X, np.zeros(X.shape[0], int))[0]
