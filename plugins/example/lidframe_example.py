"""The tutorial's plugin: a transform that emphasises the features that discriminate between languages."""

from typing import Self

import numpy as np

import lidframe


class FisherWeights(lidframe.Transform):
    """Scale each feature by the fraction of its variance that lies between languages."""

    power: float = lidframe.option(0.25, "Exponent of the weights; 0 changes nothing.", ge=0)

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, labels = self.training_data(X, y)
        means = np.array([X[labels == index].mean(axis=0) for index in range(len(self.classes_))])
        self.weights_ = (means.var(axis=0) / (X.var(axis=0) + 1e-12)) ** self.power
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        return self.vectors(X) * self.weights_


@lidframe.hookimpl
def lidframe_transforms() -> dict[str, type]:
    return {"fisher-weights": FisherWeights}
