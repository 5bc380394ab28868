"""Kernels as element-wise functions of Gram matrices, evaluated in blocks of rows."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

ALL_COLUMNS = slice(0, None)
_BLOCK_ENTRIES = 1 << 17


class Gram(NamedTuple):
    """The inner products of two sets of vectors, and the squared norms of each set."""

    products: np.ndarray
    row_norms: np.ndarray
    column_norms: np.ndarray

    @classmethod
    def from_square(cls, products: np.ndarray) -> Gram:
        """For one set of vectors, paired with itself."""
        norms = products.diagonal().copy()
        return cls(products, norms, norms)


#: Gives the `Gram` of a slice of the vectors' columns.
GramSource = Callable[[slice], Gram]


class Kernel(NamedTuple):
    """x·y, (x·y + 1)^parameter, or exp(-parameter·‖x - y‖²), on the columns from `start` to `stop`."""

    kind: Literal["linear", "polynomial", "rbf"]
    parameter: float = 1.0
    start: int = 0
    stop: int | None = None

    def __call__(self, products: np.ndarray, row_norms: np.ndarray, column_norms: np.ndarray) -> np.ndarray:
        """Evaluate the kernel from inner products and the squared norms of the row and column vectors."""
        if self.kind == "linear":
            return products
        if self.kind == "rbf":
            return np.exp(-self.parameter * np.maximum(row_norms + column_norms - 2 * products, 0))
        # A fractional power of a negative base would be NaN.
        base = products + 1 if float(self.parameter).is_integer() else np.maximum(products + 1, 0)
        return base**self.parameter

    def __str__(self) -> str:
        return self.kind if self.kind == "linear" else f"{self.kind} {self.parameter:.3g}"


def group_by_columns(kernels: Sequence[Kernel]) -> dict[slice, list[int]]:
    """Return the indices of the kernels that read each slice of columns."""
    groups = defaultdict(list)
    for index, kernel in enumerate(kernels):
        groups[slice(kernel.start, kernel.stop)].append(index)
    return groups


def combine_kernels(kernels: Sequence[Kernel], weights: np.ndarray, get_gram: GramSource) -> np.ndarray:
    """Return Σ_i weights_i K_i, in float64."""
    kernel_matrix: np.ndarray = np.empty(0)
    for columns, indices in group_by_columns(kernels).items():
        if active_indices := [index for index in indices if weights[index]]:
            products, row_norms, column_norms = get_gram(columns)
            kernel_matrix = kernel_matrix if kernel_matrix.size else np.zeros(products.shape)
            for rows in _iter_row_blocks(products):
                kernel_matrix[rows] += sum(
                    float(weights[index])
                    * kernels[index](products[rows], row_norms[rows, None], column_norms)
                    for index in active_indices
                )
    return kernel_matrix


def compute_quadratic_forms(kernels: Sequence[Kernel], gram: Gram, vectors: np.ndarray) -> np.ndarray:
    """Return vᵀ K v for each kernel K of `gram` and each row v of `vectors`, as (kernels, vectors)."""
    products, norms, _ = gram
    forms = np.zeros((len(kernels), len(vectors)))
    for rows in _iter_row_blocks(products):
        for form, kernel in zip(forms, kernels, strict=True):
            block = kernel(products[rows], norms[rows, None], norms)
            form += (vectors[:, rows].T * (block @ vectors.T)).sum(axis=0)
    return forms


def compute_total_variance(products: np.ndarray) -> float:
    """Return the mean squared distance of the vectors from their mean, or 1 if they are all equal."""
    mean_squared_norm = products.diagonal().mean(dtype=float)
    variance = mean_squared_norm - products.mean(dtype=float)
    return float(variance) if variance > 10 * np.finfo(products.dtype).eps * mean_squared_norm else 1.0


def _iter_row_blocks(products: np.ndarray) -> Iterator[slice]:
    block_rows = max(_BLOCK_ENTRIES // products.shape[1], 1)
    return (slice(start, start + block_rows) for start in range(0, len(products), block_rows))
