"""Support vector machines."""

from functools import cache, partial
from typing import Any, Literal, Self

import numpy as np

import lidframe
from lidframe_plugins.backends.kernels import ALL_COLUMNS, Kernel, compute_total_variance
from lidframe_plugins.backends.machines import GRAM_COPIES, KernelMachines, compute_training_gram

#: With more vectors than this, and more vectors than features, the primal solver is faster than the dual.
_MAX_DUAL_VECTORS = 10_000
_HINGE_SMOOTHING = 0.5


class Svm(KernelMachines):
    """One class-balanced one-vs-rest SVM per language."""

    kernel: Literal["linear", "rbf", "polynomial"] = lidframe.option(
        "linear", "x·y, exp(-gamma·‖x - y‖²) or (x·y + 1)^degree."
    )
    gamma: float | None = lidframe.option(
        None, "For rbf; by default, 1 over the vectors' total variance.", gt=0
    )
    degree: float = lidframe.option(2.0, "For polynomial.", gt=0)

    def fit(self, X: Any, y: Any) -> Self:
        X, labels = self.training_data(X, y)
        n_vectors, n_features = X.shape
        prefers_primal = n_vectors > max(_MAX_DUAL_VECTORS, n_features) or not lidframe.fits_in_memory(
            8 * GRAM_COPIES * n_vectors**2
        )
        if self.kernel == "linear" and prefers_primal:
            self.kernels_ = []
            self.coef_, self.intercept_ = solve_primal(X, labels, self.C)
            return self
        get_gram = cache(partial(compute_training_gram, X))
        parameter = self.degree
        if self.kernel == "rbf":
            parameter = self.gamma or 1 / compute_total_variance(get_gram(ALL_COLUMNS).products)
        kernels, weights = [Kernel(self.kernel, parameter)], np.ones(1)
        solution = self.solve_dual(kernels, weights, get_gram, labels)
        get_gram.cache_clear()
        self.store_solution(kernels, weights, X, *solution)
        return self

    def scores_and_familiarity(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The in-set score is the maximum margin, which is low for an out-of-set language."""
        scores = self.language_scores(X)
        return scores, scores.max(axis=1)


def solve_primal(X: Any, labels: np.ndarray, C: float) -> tuple[np.ndarray, np.ndarray]:
    """Train linear SVMs by L-BFGS on a smoothed hinge loss, in time linear in the number of vectors."""
    from scipy.optimize import minimize

    class_sizes = np.bincount(labels)
    is_target = labels[:, None] == np.arange(len(class_sizes))
    signs = np.where(is_target, 1, -1).astype(X.dtype)
    costs = (C * len(labels) / 2 / np.where(is_target, class_sizes, len(labels) - class_sizes)).astype(
        X.dtype
    )
    mean = np.asarray(X.mean(axis=0, dtype=float)).ravel()  # centring conditions the problem

    def unpack_parameters(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        W = parameters[len(class_sizes) :].reshape(len(class_sizes), -1)
        return W.astype(X.dtype), (parameters[: len(class_sizes)] - W @ mean).astype(X.dtype)

    def compute_objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        W, intercepts = unpack_parameters(parameters)
        slack = 1 + _HINGE_SMOOTHING / 2 - signs * (X @ W.T + intercepts)
        slope = np.clip(slack / _HINGE_SMOOTHING, 0, 1)
        loss = (costs * slope * (slack - slope * _HINGE_SMOOTHING / 2)).sum(dtype=float)
        duals = costs * signs * slope
        dual_sums = duals.sum(axis=0, dtype=float)
        gradient = W - duals.T @ X + np.outer(dual_sums, mean)
        return loss + np.square(W).sum(dtype=float) / 2, np.concatenate([-dual_sums, gradient.ravel()])

    initial_parameters = np.zeros(len(class_sizes) * (1 + X.shape[1]))
    return unpack_parameters(
        minimize(
            compute_objective,
            initial_parameters,
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": 400, "ftol": 1e-7},
        ).x
    )
