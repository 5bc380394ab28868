"""Logistic regression."""

from typing import Any, ClassVar, Self

import numpy as np

import lidframe


class Logistic(lidframe.Backend):
    """Class-balanced multinomial logistic regression."""

    keeps_sparse: ClassVar = True

    C: float = lidframe.option(1.0, "Inverse strength of the L2 penalty.", gt=0)

    def fit(self, X: Any, y: Any) -> Self:
        from sklearn.linear_model import LogisticRegression

        X, labels = self.training_data(X, y)
        # Weighting every row by C is the same as scikit-learn's option C, which 1.10 deprecates.
        model = LogisticRegression(class_weight="balanced", max_iter=1000)
        model.fit(X, labels, sample_weight=np.full(len(labels), self.C))
        self.coef_, self.intercept_ = model.coef_, model.intercept_
        if len(self.classes_) == 2:
            self.coef_, self.intercept_ = (
                np.concatenate([-halved, halved]) for halved in (self.coef_ / 2, self.intercept_ / 2)
            )
        return self

    def language_scores(self, X: Any) -> np.ndarray:
        return self.vectors(X) @ self.coef_.T + self.intercept_
