"""PCA of frames, which reduces and decorrelates an encoder's frames for a diagonal GMM."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

import lidframe
from lidframe_plugins.linalg import compute_top_eigenpairs, get_rank_tolerance, normalise_signs

_MAX_FRAMES = 100_000


class FramePca(lidframe.Frontend):
    """Keep the frames' directions of greatest variance, each scaled to unit variance."""

    takes: ClassVar = "frames"
    reads: ClassVar = "frames"

    n_components: int = lidframe.option(192, "Maximum number of dimensions.", ge=1)

    def fit(self, X: Sequence[np.ndarray], y: Any = None) -> Self:
        utterances = lidframe.Sharded.of(X)
        frame_count, frame_sum, products = utterances.map_sum(
            _accumulate_moments, -(-utterances.lengths.sum() // _MAX_FRAMES)
        )
        mean = frame_sum / frame_count
        variances, axes = compute_top_eigenpairs(
            products / frame_count - np.outer(mean, mean), self.n_components
        )
        has_variance = variances > get_rank_tolerance(np.float32, variances[0]) + 1e-12 * mean @ mean
        if not has_variance.any():
            raise lidframe.LidframeError("the frames are all the same. Check the stages before this one.")
        self.mean_ = mean.astype(np.float32)
        self.components_ = normalise_signs(
            (axes[:, has_variance] / np.sqrt(variances[has_variance])).T
        ).astype(np.float32)
        return self

    def transform_one(self, x: np.ndarray) -> np.ndarray:
        return (x - self.mean_) @ self.components_.T


def _accumulate_moments(utterances: Sequence[np.ndarray], stride: int) -> tuple[int, np.ndarray, np.ndarray]:
    """Return the count, sum and sum of outer products of every `stride`th frame."""
    frames = np.vstack([x[::stride] for x in utterances], dtype=float)
    return len(frames), frames.sum(axis=0), frames.T @ frames
