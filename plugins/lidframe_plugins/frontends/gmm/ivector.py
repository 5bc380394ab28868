"""i-vectors (Dehak et al., 2011): an utterance's means are μ + σ·T·w, with w ~ N(0, I)."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy  # loads scipy.linalg on first use

import lidframe
from lidframe_plugins.frontends.gmm.mixture import UbmFrontend

_BATCH_UTTERANCES = 256


class Ivector(UbmFrontend):
    """Train a UBM and a total variability matrix T, and output the posterior mean of w."""

    n_components: int = lidframe.option(256, "Gaussians in the UBM.", ge=1, le=16384)
    rank: int = lidframe.option(200, "Dimensions of an i-vector.", ge=1, le=2000)
    posterior_scale: float = lidframe.option(
        0.1, "Weight of a frame; below 1, since neighbouring frames aren't independent.", gt=0, le=1
    )
    n_rank_iterations: int = lidframe.option(5, "EM iterations for T.", ge=1)
    max_utterances: int = lidframe.option(10_000, "Approximate maximum of utterances that train T.", ge=2)

    def fit(self, X: Sequence[np.ndarray], y: Any = None) -> Self:
        utterances = lidframe.Sharded.of(X)
        self.fit_ubm(utterances)
        stride = -(-len(utterances) // self.max_utterances)
        counts, offsets = map(
            np.vstack, zip(*utterances.map(self._compute_scaled_statistics, stride), strict=True)
        )
        rng = np.random.default_rng(self.random_state)
        # Random combinations of the utterances initialise T in their span, which speeds up EM.
        shifts = offsets.reshape(*counts.shape, -1) / (counts[:, :, None] + 16 * self.posterior_scale)
        coefficients = (
            rng.standard_normal((len(counts), self.rank), np.float32) / (len(counts) * self.rank) ** 0.5
        )
        loadings = np.tensordot(shifts, coefficients, (0, 0))
        del shifts
        for _ in range(self.n_rank_iterations):
            loadings = _run_em_step(loadings, counts, offsets)
        self.loadings_ = loadings  # T, as (C, D, rank)
        self.__dict__.pop("_products", None)
        return self

    def transform(self, X: Sequence[np.ndarray]) -> list[np.ndarray]:
        counts, offsets = self._compute_scaled_statistics(X)
        return list(_compute_posteriors(self.loadings_, self._products, counts, offsets)[0])

    @cached_property
    def _products(self) -> np.ndarray:
        return _compute_packed_products(self.loadings_)

    def _compute_scaled_statistics(
        self, utterances: Sequence[np.ndarray], stride: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        *statistics, _ = zip(*map(self.compute_whitened_statistics, utterances[::stride]), strict=True)
        counts, offsets = (self.posterior_scale * np.array(statistic, np.float32) for statistic in statistics)
        return counts, offsets.reshape(len(counts), -1)


# Symmetric matrices are stored in LAPACK's rectangular full packed form, which halves every product.
def _pack_symmetric(symmetric: np.ndarray) -> np.ndarray:
    return scipy.linalg.lapack.strttf(symmetric.T.astype(np.float32, copy=False))[0]


def _compute_packed_products(loadings: np.ndarray) -> np.ndarray:
    """Return the packed T_cᵀ T_c of each Gaussian c."""
    return np.array([_pack_symmetric(block.T @ block) for block in loadings])


def _compute_posteriors(
    loadings: np.ndarray, products: np.ndarray, counts: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return each utterance's mean of w, and the Cholesky factor of its precision I + Σ n_c T_cᵀ T_c."""
    rank = loadings.shape[2]
    precisions = counts @ products + _pack_symmetric(np.eye(rank, dtype=np.float32))
    factors = [scipy.linalg.lapack.spftrf(rank, precision, overwrite_a=True)[0] for precision in precisions]
    projected = offsets @ loadings.reshape(-1, rank)
    means = [
        scipy.linalg.lapack.spftrs(rank, factor, projection[:, None])[0][:, 0]
        for factor, projection in zip(factors, projected, strict=True)
    ]
    return np.array(means), factors


def _run_em_step(loadings: np.ndarray, counts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    n_components, n_features, rank = loadings.shape
    products = _compute_packed_products(loadings)
    weighted_moments, mean_moment = np.zeros_like(products), np.zeros(products.shape[1])
    correlations = np.zeros((n_components * n_features, rank), np.float32)
    for start in range(0, len(counts), _BATCH_UTTERANCES):
        batch = slice(start, start + _BATCH_UTTERANCES)
        means, factors = _compute_posteriors(loadings, products, counts[batch], offsets[batch])
        moments = np.array(
            [
                scipy.linalg.lapack.spftri(rank, factor, overwrite_a=True)[0]
                + _pack_symmetric(np.outer(w, w))
                for factor, w in zip(factors, means, strict=True)
            ]
        )
        weighted_moments += counts[batch].T @ moments
        correlations += offsets[batch].T @ means
        mean_moment += moments.sum(axis=0) / len(counts)
    ridge = 1e-3 * _pack_symmetric(np.eye(rank, dtype=np.float32))
    updated_loadings = [
        scipy.linalg.lapack.spftrs(
            rank, scipy.linalg.lapack.spftrf(rank, weighted_moment + ridge)[0], correlation.T
        )[0].T
        for weighted_moment, correlation in zip(
            weighted_moments, correlations.reshape(loadings.shape), strict=True
        )
    ]
    # Minimum divergence: absorb the covariance of w into T, so that the prior stays N(0, I).
    upper = np.triu(
        scipy.linalg.lapack.stfttr(rank, scipy.linalg.lapack.spftrf(rank, mean_moment.astype(np.float32))[0])[
            0
        ]
    )
    return (np.vstack(updated_loadings) @ upper.T).reshape(loadings.shape)
