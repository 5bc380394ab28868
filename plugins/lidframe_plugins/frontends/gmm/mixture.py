"""Diagonal Gaussian mixtures: statistics, and training a universal background model by splitting."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np

import lidframe

_BLOCK_FRAMES = 600
#: A Gaussian's posterior is pruned if its log-probability is this many nats below the frame's maximum.
_PRUNING_BEAM = 9
_SPLIT_FRAMES_PER_GAUSSIAN, _SPLIT_ITERATIONS = 150, 4
_MIN_FRAMES_PER_GAUSSIAN = 10
_VARIANCE_FLOOR = 0.01  # of the overall variance

type WhitenedStatistics = tuple[np.ndarray, np.ndarray, np.ndarray | None]


class Statistics(NamedTuple):
    """Baum-Welch statistics of orders 0 to 2. `squares` has no columns unless requested."""

    counts: np.ndarray  # (C,)
    sums: np.ndarray  # (C, D)
    squares: np.ndarray  # (C, D)
    log_likelihood: float


@dataclass(frozen=True, eq=False)
class Gmm:
    weights: np.ndarray  # (C,)
    means: np.ndarray  # (C, D)
    variances: np.ndarray  # (C, D)

    def accumulate_statistics(self, frames: np.ndarray, *, squares: bool = False) -> Statistics:
        n_components, n_features = self.means.shape
        if frames.shape[1] != n_features:
            raise lidframe.LidframeError(f"frames have {frames.shape[1]} columns, not {n_features}.")
        accumulator, log_likelihood = np.zeros((n_components, 1 + n_features * (2 if squares else 1))), 0.0
        # The blocks share buffers: allocating for each block takes 25% more time.
        buffer_frames = min(len(frames), _BLOCK_FRAMES)
        feature_buffer, score_buffer = (
            np.ones((buffer_frames, 1 + 2 * n_features), np.float32),
            np.empty(buffer_frames * n_components, np.float32),
        )
        for start in range(0, len(frames), _BLOCK_FRAMES):
            block = frames[start : start + _BLOCK_FRAMES]
            expanded, log_joint = (
                feature_buffer[: len(block)],
                score_buffer[: len(block) * n_components].reshape(-1, len(block)),
            )
            expanded[:, 1 : 1 + n_features], expanded[:, 1 + n_features :] = block, block * block
            posteriors, log_likelihoods = _compute_posteriors(
                np.matmul(self._coefficients, expanded.T, out=log_joint)
            )
            accumulator += posteriors @ expanded[:, : accumulator.shape[1]]
            log_likelihood += log_likelihoods.sum(dtype=float)
        return Statistics(
            accumulator[:, 0],
            accumulator[:, 1 : 1 + n_features],
            accumulator[:, 1 + n_features :],
            log_likelihood,
        )

    @cached_property
    def inverse_deviations(self) -> np.ndarray:
        return self.variances**-0.5

    @cached_property
    def _coefficients(self) -> np.ndarray:
        """W such that log w_c N(x | c) is W @ [1, x, x²]."""
        precisions = 1 / self.variances
        constants = np.log(self.weights) - 0.5 * (
            np.log(2 * np.pi * self.variances) + self.means**2 * precisions
        ).sum(1)
        return np.column_stack([constants, self.means * precisions, -precisions / 2]).astype(np.float32)

    def split_components(self, n_components: int, rng: np.random.Generator) -> Gmm:
        """Split the Gaussians with the largest weights until there are `n_components`."""
        if n_components == len(self.weights):
            return self
        largest = np.argsort(-self.weights, kind="stable")[: n_components - len(self.weights)]
        perturbation = 0.2 * np.sqrt(self.variances[largest]) * rng.standard_normal(self.means[largest].shape)
        weights, means = self.weights.copy(), self.means.copy()
        weights[largest] /= 2
        means[largest] -= perturbation
        return Gmm(
            np.concatenate([weights, weights[largest]]),
            np.vstack([means, self.means[largest] + perturbation]),
            np.vstack([self.variances, self.variances[largest]]),
        ).split_components(n_components, rng)


def _compute_posteriors(log_joint: np.ndarray) -> tuple[Any, np.ndarray]:
    """Return the pruned posteriors as a sparse (C, frames) matrix, and each frame's log-likelihood."""
    from scipy.sparse import csr_array

    n_components, n_frames = log_joint.shape
    frame_maxima = log_joint.max(axis=0)
    unpruned = np.flatnonzero(log_joint >= frame_maxima - _PRUNING_BEAM)
    frame_indices = unpruned - unpruned // n_frames * n_frames  # NumPy vectorises //, but not %
    likelihood_ratios = np.exp(log_joint.take(unpruned) - frame_maxima.take(frame_indices))
    totals = np.bincount(frame_indices, likelihood_ratios, n_frames).astype(np.float32)
    row_starts = np.searchsorted(unpruned, n_frames * np.arange(n_components + 1))
    return csr_array(
        (likelihood_ratios / totals.take(frame_indices), frame_indices, row_starts), log_joint.shape
    ), frame_maxima + np.log(totals)


def run_m_step(statistics: Statistics, variance_floor: np.ndarray, rng: np.random.Generator) -> Gmm:
    """Run the M step of EM. A Gaussian with too low a count is replaced by splitting another."""
    is_occupied = statistics.counts >= min(2, statistics.counts.max())
    counts = statistics.counts[is_occupied, None]
    means = statistics.sums[is_occupied] / counts
    variances = np.maximum(statistics.squares[is_occupied] / counts - means**2, variance_floor)
    return Gmm(counts[:, 0] / counts.sum(), means, variances).split_components(len(is_occupied), rng)


class UbmFrontend(lidframe.Frontend):
    """Base class of front ends that represent an utterance by its statistics under a UBM."""

    takes: ClassVar = "frames"
    gives: ClassVar = "vectors"

    n_components: int = lidframe.option(512, "Gaussians in the UBM.", ge=1, le=16384)
    n_iterations: int = lidframe.option(8, "EM iterations at full size.", ge=0)
    max_frames: int | None = lidframe.option(
        4_000_000, "EM uses about this many frames at most, evenly spaced. None uses all.", ge=1000
    )
    random_state: int = lidframe.option(0, "Seed for splitting Gaussians.", ge=0)

    def fit_ubm(self, utterances: lidframe.Sharded) -> None:
        rng = np.random.default_rng(self.random_state)
        n_frames = int(utterances.lengths.sum())
        n_components = max(min(self.n_components, n_frames // _MIN_FRAMES_PER_GAUSSIAN), 1)
        if n_components < self.n_components:
            message = f"{n_frames} frames support only {n_components} of the {self.n_components} Gaussians."
            warnings.warn(message, lidframe.LidframeWarning, stacklevel=2)
        sample = np.vstack(
            list(
                utterances.map(
                    _subsample_frames, max(n_frames // (n_components * _SPLIT_FRAMES_PER_GAUSSIAN), 1)
                )
            )
        )
        if not np.isfinite(sample).all():
            raise lidframe.LidframeError("the frames hold NaN or infinity. Check the stages before this one.")
        variance = sample.var(axis=0, dtype=float) + 1e-6
        ubm = Gmm(np.ones(1), sample.mean(axis=0, dtype=float)[None], variance[None])
        while len(ubm.weights) < n_components:
            ubm = ubm.split_components(min(2 * len(ubm.weights), n_components), rng)
            frames = sample[:: max(n_components // len(ubm.weights) // 2, 1)].copy()
            for _ in range(_SPLIT_ITERATIONS):
                ubm = run_m_step(
                    ubm.accumulate_statistics(frames, squares=True), _VARIANCE_FLOOR * variance, rng
                )
        stride = -(-n_frames // (self.max_frames or n_frames))
        self.log_likelihoods_: list[float] = []
        for _ in range(self.n_iterations):
            statistics = Statistics(*utterances.map_sum(_accumulate_shard_statistics, ubm, stride))
            self.log_likelihoods_.append(float(statistics.log_likelihood / statistics.counts.sum()))
            ubm = run_m_step(statistics, _VARIANCE_FLOOR * variance, rng)
        self.weights_, self.means_, self.variances_ = ubm.weights, ubm.means, ubm.variances
        self.__dict__.pop("_ubm", None)

    @cached_property
    def _ubm(self) -> Gmm:
        return Gmm(self.weights_, self.means_, self.variances_)

    def compute_whitened_statistics(self, frames: np.ndarray, *, squares: bool = False) -> WhitenedStatistics:
        """Return each Gaussian's count, its sum of z = (x - μ) / σ, and, if `squares`, its sum of z²."""
        return self._whiten_statistics(*self._ubm.accumulate_statistics(frames, squares=squares)[:3])

    def compute_interval_statistics(
        self, frames: np.ndarray, intervals: np.ndarray, *, squares: bool = False
    ) -> list[WhitenedStatistics]:
        """The same for each of the (n, 2) `intervals`. Statistics add up, so each frame is scored once."""
        edges = np.unique(intervals)
        parts = [
            self._ubm.accumulate_statistics(frames[start:stop], squares=squares)[:3]
            for start, stop in pairwise(edges)
        ]
        return [
            self._whiten_statistics(*(reduce(np.add, each) for each in zip(*parts[first:last], strict=True)))
            for first, last in edges.searchsorted(intervals)
        ]

    def _whiten_statistics(
        self, counts: np.ndarray, first_order: np.ndarray, second_order: np.ndarray
    ) -> WhitenedStatistics:
        offsets = first_order - counts[:, None] * self.means_
        squared_offsets = (
            (second_order - self.means_ * (first_order + offsets)) / self.variances_
            if second_order.size
            else None
        )
        offsets *= self._ubm.inverse_deviations
        return counts, offsets, squared_offsets

    def charts(self) -> list[lidframe.Chart]:
        log_likelihoods = self.log_likelihoods_
        return [
            lidframe.Chart(
                "UBM training",
                range(1, len(log_likelihoods) + 1),
                log_likelihoods,
                "EM iteration",
                "log-likelihood per frame",
            )
        ]


def _subsample_frames(utterances: Sequence[np.ndarray], stride: int) -> np.ndarray:
    return np.vstack([frames[::stride] for frames in utterances])


def _accumulate_shard_statistics(utterances: Sequence[np.ndarray], ubm: Gmm, stride: int) -> tuple[Any, ...]:
    return tuple(ubm.accumulate_statistics(_subsample_frames(utterances, stride), squares=True))
