"""Linear discriminant analysis."""

from typing import Any, Self

import numpy as np

import lidframe
from lidframe_plugins.covariance import SHRINKAGE_DOC, Shrinkage, estimate_within_class_covariance
from lidframe_plugins.linalg import compute_class_means
from lidframe_plugins.transforms.projection import Projection


class Lda(Projection):
    """Maximise between-language over within-language scatter. `shrinkage = 0` is the classic method."""

    n_components: int | None = lidframe.option(
        None, "Dimensions kept; at most one fewer than the languages.", ge=1
    )
    shrinkage: Shrinkage = lidframe.option("auto", SHRINKAGE_DOC)

    def fit(self, X: Any, y: Any) -> Self:
        X, labels = self.training_data(X, y)
        within = estimate_within_class_covariance(X, labels, self.shrinkage)
        priors, means = np.bincount(labels) / len(labels), compute_class_means(X, labels)
        # Once S_W is whitened, the top eigenvectors of S_W⁻¹ S_B are the principal axes of the means.
        between = within.apply_power(np.sqrt(priors)[:, None] * (means - priors @ means), -0.5)
        _, singular_values, axes = np.linalg.svd(between, full_matrices=False)
        n_axes = min(
            self.n_components or len(means),
            len(means) - 1,
            int((singular_values > 1e-5 * singular_values[0]).sum()),
        )
        self.set_projection(within.apply_power(axes[:n_axes], -0.5), X, self.n_components)
        return self
