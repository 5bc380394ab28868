"""Within-class covariance normalisation (Hatch, Kajarekar and Stolcke, 2006)."""

from typing import Any, Self

import numpy as np

import lidframe
from lidframe_plugins.covariance import SHRINKAGE_DOC, Covariance, Shrinkage, estimate_within_class_covariance


class Wccn(lidframe.Compensation):
    """Whiten the within-language covariance W: x W^(-1/2)."""

    shrinkage: Shrinkage = lidframe.option("auto", SHRINKAGE_DOC)

    def fit(self, X: Any, y: Any) -> Self:
        self.axes_, self.variances_, self.rest_ = estimate_within_class_covariance(
            *self.training_data(X, y), self.shrinkage
        )
        return self

    def transform(self, X: Any) -> np.ndarray:
        X = self.vectors(X)
        return Covariance(self.axes_, self.variances_, self.rest_).apply_power(X, -0.5)
