"""One-vs-rest support vector machines that share a kernel matrix."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

import lidframe
from lidframe_plugins.backends.kernels import (
    ALL_COLUMNS,
    Gram,
    GramSource,
    Kernel,
    combine_kernels,
    group_by_columns,
)
from lidframe_plugins.linalg import compute_gram, compute_gram_within_memory, compute_squared_norms

#: Training holds two N x N matrices: the Gram matrix and the kernel matrix computed from it.
GRAM_COPIES = 2
_MEMORY_REMEDY = (
    "Use svm with kernel = 'linear', or gaussian or logistic: their memory is linear in the data."
)
_TOLERANCE = 1e-5  # LIBSVM's default of 1e-3 makes the scores sensitive to rounding in the kernel


class KernelMachines(lidframe.Backend):
    """Base class of `svm` and `sdtmkl`: class-balanced SVMs on a weighted sum of kernels."""

    keeps_sparse: ClassVar = True

    C: float = lidframe.option(1.0, "Cost of a training error.", gt=0)

    def language_scores(self, X: Any) -> np.ndarray:
        X = self.vectors(X)
        if not self.kernels_:
            return X @ self.coef_.T + self.intercept_
        kernels = [Kernel(*kernel) for kernel in self.kernels_]
        support_norms = dict(zip(group_by_columns(kernels), np.atleast_2d(self.support_norms_), strict=True))

        def compute_support_gram(columns: slice) -> Gram:
            block = select_columns(X, columns)
            products = compute_gram(block, select_columns(self.support_vectors_, columns))
            return Gram(products, compute_squared_norms(block), support_norms[columns])

        return (
            combine_kernels(kernels, self.kernel_weights_, compute_support_gram) @ self.coef_.T
            + self.intercept_
        )

    def solve_dual(
        self, kernels: Sequence[Kernel], weights: np.ndarray, get_gram: GramSource, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the dual coefficients α_i y_i, with shape (languages, vectors), and the intercepts."""
        from sklearn import config_context
        from sklearn.svm import SVC

        K = combine_kernels(kernels, weights, get_gram)
        if not np.isfinite(K.sum()):
            raise lidframe.LidframeError("the kernel overflows. Put `normalize` before this stage.")
        duals, intercepts = np.zeros((len(self.classes_), len(labels))), np.zeros(len(self.classes_))
        for class_index in range(1 if len(duals) == 2 else len(duals)):
            svm = SVC(kernel="precomputed", C=self.C, class_weight="balanced", tol=_TOLERANCE, random_state=0)
            with config_context(assume_finite=True):
                svm.fit(K, labels == class_index)
            duals[class_index, svm.support_], intercepts[class_index] = (
                svm.dual_coef_[0],
                svm.intercept_[0],
            )
        if len(duals) == 2:
            duals[1], intercepts[1] = -duals[0], -intercepts[0]
        return duals, intercepts

    def store_solution(
        self,
        kernels: Sequence[Kernel],
        weights: np.ndarray,
        X: Any,
        duals: np.ndarray,
        intercepts: np.ndarray,
    ) -> None:
        """Store only the state that scoring needs. A linear SVM reduces to a weight matrix."""
        kernels = [kernel for kernel, weight in zip(kernels, weights, strict=True) if weight]
        weights = weights[weights != 0]
        if len(duals) == 2:  # a single SVM, whose output is the difference of the two scores
            duals, intercepts = duals / 2, intercepts / 2
        self.intercept_ = intercepts
        self.kernels_: list[tuple[Any, ...]] = []
        if all(kernel.kind == "linear" for kernel in kernels):
            column_weights = np.zeros(X.shape[1], X.dtype)
            for kernel, weight in zip(kernels, weights, strict=True):
                column_weights[kernel.start : kernel.stop] += weight
            self.coef_ = np.asarray(duals.astype(X.dtype) @ X) * column_weights
            return
        support_indices = np.flatnonzero(duals.any(axis=0))
        self.kernels_, self.kernel_weights_ = list(map(tuple, kernels)), weights
        self.support_vectors_, self.coef_ = X[support_indices], duals[:, support_indices]
        blocks = (select_columns(self.support_vectors_, columns) for columns in group_by_columns(kernels))
        self.support_norms_ = np.array(list(map(compute_squared_norms, blocks)))


def compute_training_gram(X: Any, columns: slice) -> Gram:
    return Gram.from_square(
        compute_gram_within_memory(select_columns(X, columns), GRAM_COPIES, _MEMORY_REMEDY)
    )


def select_columns(X: Any, columns: slice) -> Any:
    """Slicing would copy a sparse matrix, even for all its columns."""
    return X if columns == ALL_COLUMNS else X[:, columns]
