"""Simplified domain transfer multiple kernel learning (Xu, Liu and Xia, 2013), with the paper's equations."""

import warnings
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import Any, ClassVar, Self

import numpy as np

import lidframe
from lidframe_plugins.backends.kernels import (
    ALL_COLUMNS,
    Gram,
    GramSource,
    Kernel,
    compute_quadratic_forms,
    compute_total_variance,
    group_by_columns,
)
from lidframe_plugins.backends.machines import GRAM_COPIES, KernelMachines, compute_training_gram

#: A variance or an MMD below this fraction of a kernel's mean diagonal is rounding error.
_RELATIVE_TOLERANCE = 1e-6


class Sdtmkl(KernelMachines):
    """SVMs on the kernel mixture that minimises the MMD between the source and target domains.

    Each input has base kernels of its own.
    """

    uses_unlabelled: ClassVar = True

    degrees: Sequence[float] = lidframe.option(
        (1.1, 1.2, 1.5, 1.8, 2.0, 2.3, 2.5), "Polynomial kernels, beside the linear one."
    )
    rbf_gammas: Sequence[float] = lidframe.option((), "RBF kernels to add, in units of 1 / total variance.")
    parts: Sequence[int] = lidframe.option(
        (), "For each input, the equal parts that get their own kernels, such as layers. By default, 1."
    )
    scale_kernels: bool = lidframe.option(True, "Give each kernel unit variance. The paper doesn't.")
    n_steps: int = lidframe.option(10, "T: gradient steps. Many leave only the kernel of least MMD.", ge=0)
    step_size: float = lidframe.option(1.0, "λ, relative to ‖p‖².", gt=0)
    risk_weight: float = lidframe.option(0.0, "θ of equation 6. Above 0, this is full DTMKL.", ge=0)

    def fit(self, X: Any, y: Any, domains: Any = None, input_widths: Sequence[int] = ()) -> Self:
        X, labels = self._encode_labels(X, y)
        blocks = self._split_columns(list(input_widths) or [X.shape[1]], X.shape[1])
        # Where the blocks' Gram matrices don't fit in memory together, each is computed again when needed.
        keeps_all = lidframe.fits_in_memory(8 * (len(blocks) + GRAM_COPIES) * len(labels) ** 2)
        get_gram = lru_cache(None if keeps_all else 1)(partial(compute_training_gram, X))
        contrast = compute_domain_contrast(
            np.full(len(labels), "") if domains is None else np.asarray(domains)
        )
        if not contrast.any():
            message = (
                f"without both a {lidframe.TARGET!r} and a source domain, the kernels keep equal weights."
            )
            warnings.warn(message, lidframe.LidframeWarning, stacklevel=2)
        kernels, self.kernel_names_, discrepancies = [], [], []
        for name, columns in blocks.items():
            block_kernels = self._build_base_kernels(get_gram(columns), columns)
            kernels += block_kernels
            self.kernel_names_ += [f"{name}{kernel}" for kernel in block_kernels]
            discrepancies.append(self._compute_discrepancies(block_kernels, get_gram(columns), contrast))
        p, scales = np.hstack(discrepancies)

        labelled_indices = np.flatnonzero(labels >= 0)
        is_all_labelled, labels = len(labelled_indices) == len(labels), labels[labelled_indices]

        def get_labelled_gram(columns: slice) -> Gram:
            gram = get_gram(columns)
            if is_all_labelled:
                return gram
            return Gram.from_square(gram.products[np.ix_(labelled_indices, labelled_indices)])

        beta = uniform = np.full(len(kernels), 1 / len(kernels))
        for step in range(self.n_steps if p.any() else 0):
            gradient = p * (p @ beta) / (p @ p)  # (10)
            if self.risk_weight:
                gradient += self.risk_weight * self._compute_risk_gradient(
                    kernels, beta, scales, get_labelled_gram, labels
                )
            # It decays, so that DTMKL converges.
            learning_rate = self.step_size / (1 + self.risk_weight * (1 + step))
            beta = project_onto_simplex(beta - learning_rate * gradient)  # (11)

        self.beta_, self.mmd_before_, self.mmd_after_ = beta, float(p @ uniform), float(p @ beta)
        solution = self.solve_dual(kernels, beta * scales, get_labelled_gram, labels)
        get_gram.cache_clear()
        self.store_solution(kernels, beta * scales, X if is_all_labelled else X[labelled_indices], *solution)
        return self

    def charts(self) -> list[lidframe.Chart]:
        return [
            lidframe.Chart("Kernel weights β", self.kernel_names_, self.beta_.tolist()),
            lidframe.Chart(
                "MMD between the domains", ["before", "after"], [self.mmd_before_, self.mmd_after_]
            ),
        ]

    def _encode_labels(self, X: Any, y: Any) -> tuple[Any, np.ndarray]:
        """Encode `y` as class indices. Unlabelled rows get -1 and contribute only to the MMD."""
        X, labels = self.training_data(X, y)
        if self.classes_[0] == "":
            self.classes_, labels = self.classes_[1:], labels - 1
        return X, labels

    def _split_columns(self, widths: list[int], column_count: int) -> dict[str, slice]:
        """Return the columns of each part of each input, by the prefix of its kernels' names."""
        parts = self.parts or [1] * len(widths)
        if sum(widths) != column_count:
            raise lidframe.LidframeError(f"input_widths is {widths}, but X has {column_count} columns.")
        if len(parts) != len(widths) or not all(
            1 <= n <= width for n, width in zip(parts, widths, strict=True)
        ):
            raise lidframe.LidframeError(
                f"parts is {list(parts)}; it should have a number for each input, from 1 to its width. "
                f"The inputs' widths are {widths}."
            )
        blocks = {}
        for number, (count, (start, stop)) in enumerate(
            zip(parts, pairwise(accumulate(widths, initial=0)), strict=True), 1
        ):
            edges = [start + (stop - start) * index // count for index in range(count + 1)]
            for part, bounds in enumerate(pairwise(edges), 1):
                blocks[f"input {number}{f', part {part}' * (count > 1)}: "] = slice(*bounds)
        return blocks if len(blocks) > 1 else {"": ALL_COLUMNS}

    def _build_base_kernels(self, gram: Gram, columns: slice) -> list[Kernel]:
        if min([1, *self.degrees, *self.rbf_gammas]) <= 0:
            raise lidframe.LidframeError(
                f"degrees and rbf_gammas must be above 0; got {self.degrees} and {self.rbf_gammas}."
            )
        kernels = [
            Kernel("linear"),
            *(Kernel("polynomial", degree) for degree in self.degrees),
            *(Kernel("rbf", gamma / compute_total_variance(gram.products)) for gamma in self.rbf_gammas),
        ]
        return [kernel._replace(start=columns.start, stop=columns.stop) for kernel in kernels]

    def _compute_discrepancies(self, kernels: list[Kernel], gram: Gram, contrast: np.ndarray) -> np.ndarray:
        """Return two rows: p_i = trace(K_i L) = lᵀ K_i l (7, 9), and each kernel's scale factor."""
        mean_weights = np.full(len(contrast), 1 / len(contrast))
        p, means = compute_quadratic_forms(kernels, gram, np.array([contrast, mean_weights])).T
        norms = gram.row_norms
        diagonal_means = np.array([kernel(norms, norms, norms).mean(dtype=float) for kernel in kernels])
        scales, tolerances = np.ones(len(kernels)), _RELATIVE_TOLERANCE * diagonal_means
        if self.scale_kernels:
            np.divide(1, diagonal_means - means, out=scales, where=diagonal_means - means > tolerances)
        return np.array([np.where(p > tolerances, p, 0) * scales, scales])

    def _compute_risk_gradient(
        self,
        kernels: list[Kernel],
        beta: np.ndarray,
        scales: np.ndarray,
        get_gram: GramSource,
        labels: np.ndarray,
    ) -> np.ndarray:
        """Return the gradient of the log of the SVM dual objective: -½ αᵀ K_i α divided by its value."""
        duals, _ = self.solve_dual(kernels, beta * scales, get_gram, labels)
        forms = [
            compute_quadratic_forms([kernels[index] for index in indices], get_gram(columns), duals)
            for columns, indices in group_by_columns(kernels).items()
        ]
        half_forms = scales * np.vstack(forms).sum(axis=1) / 2
        return -half_forms / (np.abs(duals).sum() - beta @ half_forms)


def compute_domain_contrast(domains: np.ndarray) -> np.ndarray:
    """Return l: 1 / N_s for source rows and -1 / N_t for target rows, or zeros if either is missing."""
    in_target = domains == lidframe.TARGET
    if in_target.all() or not in_target.any():
        return np.zeros(len(domains))
    return np.where(in_target, -1 / in_target.sum(), 1 / (~in_target).sum())


def project_onto_simplex(point: np.ndarray) -> np.ndarray:
    """Return the nearest point whose coordinates are non-negative and sum to 1."""
    shifts = (np.cumsum(np.sort(point)[::-1]) - 1) / np.arange(1, len(point) + 1)
    return np.maximum(point - shifts.max(), 0)
