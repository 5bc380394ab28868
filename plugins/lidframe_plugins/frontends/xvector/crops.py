"""Drawing training crops from frames on disk, and augmenting them."""

from collections.abc import Sequence

import numpy as np

#: Sinusoids in a random frequency warp. Several let the formants move independently.
_WARP_ORDER = 3
_WARP_GRID_SIZE = 64


def compute_row_probabilities(lengths: np.ndarray, labels: np.ndarray, speakers: np.ndarray) -> np.ndarray:
    """Languages are equally likely. Within one, a speaker's share grows with the root of their frames."""
    _, speaker_indices = np.unique(speakers, return_inverse=True)
    weights = lengths / np.sqrt(np.bincount(speaker_indices, lengths).clip(min=1))[speaker_indices]
    weights /= np.bincount(labels, weights)[labels]
    return weights / weights.sum()


def read_crops(
    X: Sequence[np.ndarray], rows: np.ndarray, frame_count: int, max_stretch: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a (frame_count, features) crop for each element of `rows`, at a random offset and tempo.

    The rows are read in ascending order, so each shard is loaded once. A short utterance is repeated.
    """
    crops = np.empty((rows.size, frame_count, X[int(rows.min())].shape[1]), np.float32)
    for index in np.argsort(rows, axis=None, kind="stable").tolist():
        frames = X[int(rows.flat[index])]
        times = np.arange(frame_count) * (1 + rng.uniform(-max_stretch, max_stretch))
        times += rng.uniform(0, max(len(frames) - times[-1], 1))
        crops[index] = frames.take(times.astype(int), axis=0, mode="wrap")
    return crops.reshape(*rows.shape, *crops.shape[1:])


def build_warp_matrices(amplitudes: np.ndarray, cepstrum_count: int) -> np.ndarray:
    """Return, for each row `a` of `amplitudes`, the M for which `cepstra @ M` has a warped spectrum.

    The new spectrum at ω, from 0 to π, is the old one at ω + Σ a[m - 1] sin(mω) / m.
    """
    frequencies = np.pi * (np.arange(_WARP_GRID_SIZE, dtype=np.float32) + 0.5) / _WARP_GRID_SIZE
    orders = np.arange(1, amplitudes.shape[1] + 1, dtype=np.float32)[:, None]
    warped = frequencies + amplitudes.astype(np.float32) @ (np.sin(orders * frequencies) / orders)
    quefrencies = np.arange(cepstrum_count, dtype=np.float32)[:, None]
    norms = np.sqrt(np.where(quefrencies, 2, 1) / _WARP_GRID_SIZE).astype(np.float32)
    return (norms * np.cos(quefrencies * warped[:, None])) @ (norms * np.cos(quefrencies * frequencies)).T


def warp_cepstra(crops: np.ndarray, deviation: float, rng: np.random.Generator) -> np.ndarray:
    """Simulate another vocal tract for each crop, by a smooth random warp of the frequency axis."""
    amplitudes = rng.normal(0, deviation, (len(crops), _WARP_ORDER))
    return crops @ build_warp_matrices(amplitudes, crops.shape[2])


def mask_crops(crops: np.ndarray, probability: float, rng: np.random.Generator) -> np.ndarray:
    """Zero each feature of a crop with this `probability`, and one span of that mean share of its frames."""
    crop_count, frame_count, feature_count = crops.shape
    widths = rng.uniform(0, 2 * probability * frame_count, (crop_count, 1))
    offsets = np.arange(frame_count) - rng.uniform(0, frame_count - widths)
    is_frame_kept = (offsets < 0) | (offsets >= widths)
    is_feature_kept = rng.random((crop_count, 1, feature_count)) >= probability
    return crops * (is_frame_kept[:, :, None] & is_feature_kept)
