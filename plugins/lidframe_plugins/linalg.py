"""Linear algebra for tall or wide matrices, dense or sparse, with a minimum of copies."""

from collections.abc import Callable
from typing import Any

import numpy as np

import lidframe

#: Above this fraction of non-zeros, BLAS on dense blocks is faster than a sparse product.
_DENSITY_THRESHOLD = 0.01
_BLOCK_BYTES = 1 << 27
#: Up to this many classes, a dense averaging matrix is faster than a sparse one.
_MAX_DENSE_CLASSES = 4


def _is_sparse(X: Any) -> bool:
    """Test without importing scipy.sparse, which would slow the start of every command."""
    return hasattr(X, "tocsr")


def to_dense(X: Any) -> np.ndarray:
    return X.toarray() if _is_sparse(X) else X


def compute_gram(X: Any, Y: Any = None) -> np.ndarray:
    """Return X Yᵀ as a dense matrix. Without `Y`, return X Xᵀ at half the cost."""
    if not _is_sparse(X) or (Y is not None and not _is_sparse(Y)):
        return X @ (X if Y is None else Y).T
    if Y is not None:
        return (Y @ X.toarray().T).T if X.shape[0] * X.shape[1] * 8 < _BLOCK_BYTES else to_dense(X @ Y.T)
    # A few columns are in most rows and most are in few: BLAS takes the former, and CSR the rest.
    columns = X.tocsc()
    is_frequent = np.diff(columns.indptr) > 3 * _DENSITY_THRESHOLD * X.shape[0]
    rare_columns, frequent_indices = columns[:, ~is_frequent].tocsr(), np.flatnonzero(is_frequent)
    product = to_dense(rare_columns @ rare_columns.T)
    block_size = max(_BLOCK_BYTES // (8 * X.shape[0]), 1)
    for start in range(0, len(frequent_indices), block_size):
        block = columns[:, frequent_indices[start : start + block_size]].toarray()
        product += block @ block.T
    return product


def compute_gram_within_memory(X: Any, copies: float, remedy: str) -> np.ndarray:
    """Return X Xᵀ, or raise with `remedy` if `copies` float64 matrices of its size exceed the memory."""
    lidframe.require_memory(
        8 * copies * X.shape[0] ** 2, f"the Gram matrix of {X.shape[0]:,} vectors", remedy
    )
    return compute_gram(X)


def compute_squared_norms(X: Any) -> np.ndarray:
    return np.asarray(X.multiply(X).sum(axis=1)).ravel() if _is_sparse(X) else np.einsum("nd,nd->n", X, X)


def compute_class_means(X: Any, labels: np.ndarray) -> np.ndarray:
    """Return the means, with shape (classes, features). `labels` are consecutive integers from 0."""
    weights = (1 / np.bincount(labels))[labels].astype(X.dtype)
    if labels.max() < _MAX_DENSE_CLASSES:
        return np.asarray(weights * (labels == np.arange(labels.max() + 1)[:, None]) @ X)
    from scipy.sparse import csr_array

    return to_dense(csr_array((weights, (labels, np.arange(len(labels))))) @ X)


def centre_gram(product: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Convert `product`, X Xᵀ, in place to the Gram matrix of the vectors minus their class means."""
    means = compute_class_means(product, labels)
    halved = means - compute_class_means(means.T, labels)[:, labels] / 2
    for start in range(0, len(product), 256):
        rows = slice(start, start + 256)
        product[rows] -= halved[labels[rows]] + halved[:, rows].T[:, labels]
    return product


def compute_top_eigenpairs(
    symmetric: np.ndarray, count: int | None, *, clustered: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` largest eigenvalues, descending, and their eigenvectors as columns.

    Overwrites `symmetric`. Set `clustered` if the eigenvalues may be close to many others, where Lanczos
    iteration converges slowly.
    """
    import scipy.linalg

    size = len(symmetric)
    if count is None or count > size // 4:
        values, vectors = scipy.linalg.eigh(symmetric.T, driver="evd", overwrite_a=True, check_finite=False)
    elif size > 400 and count < size // 20 and not clustered:
        from scipy.sparse.linalg import eigsh

        initial_vector = np.random.default_rng(0).standard_normal(size).astype(symmetric.dtype)
        values, vectors = eigsh(symmetric, count, which="LA", v0=initial_vector)
    else:
        values, vectors = scipy.linalg.eigh(
            symmetric.T, subset_by_index=[size - count, size - 1], overwrite_a=True, check_finite=False
        )
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def compute_principal_axes(
    X: Any, labels: np.ndarray, count: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the descending variances and (axes, features) directions of X minus its class means.

    Axes with zero variance are omitted. With more features than vectors, the Gram matrix is decomposed.
    """
    n_vectors, n_features = X.shape
    means = compute_class_means(X, labels)
    dimension = min(X.shape)
    lidframe.require_memory(
        24 * dimension**2, f"a {dimension:,} x {dimension:,} eigenproblem", "Use fewer vectors or features."
    )
    if n_vectors >= n_features:
        scatter = np.zeros((n_features, n_features))
        block_size = max(_BLOCK_BYTES // (8 * n_features), 1)
        for start in range(0, n_vectors, block_size):
            rows = slice(start, start + block_size)
            block = to_dense(X[rows]) - (means[labels[rows]] if len(means) > 1 else means)
            scatter += block.T @ block
        energy = scatter.trace() + np.bincount(labels) @ compute_squared_norms(means)
        values, vectors = compute_top_eigenpairs(scatter.astype(X.dtype, copy=False), count)
        is_significant = (
            values > get_rank_tolerance(X.dtype, values[0]) + np.finfo(X.dtype).eps ** 2 * energy * 100
        )
        return values[is_significant] / n_vectors, vectors[:, is_significant].T.astype(X.dtype)
    product = compute_gram(X)
    largest_entry = product.diagonal().max()
    values, vectors = compute_top_eigenpairs(centre_gram(product, labels), count)
    is_significant = values > get_rank_tolerance(X.dtype, max(values[0], largest_entry * n_vectors**0.5))
    weights = vectors[:, is_significant] / np.sqrt(values[is_significant])
    weights -= compute_class_means(weights, labels)[labels]
    return values[is_significant] / n_vectors, np.asarray(weights.T @ X)


def get_rank_tolerance(dtype: Any, largest: float) -> float:
    """Return the threshold below which an eigenvalue is rounding error, given the `largest` one."""
    return float(20 * np.finfo(dtype).eps * abs(largest))


def normalise_signs(axes: np.ndarray) -> np.ndarray:
    """Make each row's largest-magnitude entry positive, since an eigenvector's sign is arbitrary."""
    largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=1)[:, None], axis=1)
    return np.where(largest < 0, -axes, axes)


def project_onto_row_space(X: Any) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """Return X in an orthonormal basis of its row space, and a function that maps rows back to features."""
    import scipy.linalg

    if X.shape[0] >= X.shape[1]:
        lidframe.require_memory(
            24 * X.shape[0] * X.shape[1], "a dense copy of the vectors", "Use fewer vectors."
        )
        return to_dense(X).astype(float), lambda directions: directions
    product = compute_gram_within_memory(X.astype(float) if _is_sparse(X) else X, 3, "Use fewer vectors.")
    tolerance = get_rank_tolerance(product.dtype, product.diagonal().max())
    factor, order, rank, _ = scipy.linalg.lapack.dpstrf(product.astype(float, copy=False).T, tolerance, 1, 1)
    factor, order = np.tril(factor[:, :rank]), order - 1
    triangle, basis = factor[:rank], order[:rank]

    def map_to_features(directions: np.ndarray) -> np.ndarray:
        weights = np.zeros((len(directions), X.shape[0]), X.dtype)
        weights[:, basis] = scipy.linalg.solve_triangular(triangle, directions.T, "T", lower=True).T
        return np.asarray(weights @ X)

    return factor[np.argsort(order)], map_to_features
