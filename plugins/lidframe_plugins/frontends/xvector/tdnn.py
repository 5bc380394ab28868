"""The trained network in NumPy: time-delay layers, statistics pooling, and the embedding layer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

VARIANCE_FLOOR = 1e-4


class LayerShape(NamedTuple):
    """A time-delay layer. It reads `kernel` frames that are `dilation` apart, at every `stride`th frame."""

    width: int
    kernel: int = 1
    dilation: int = 1
    stride: int = 1

    @property
    def padding(self) -> int:
        return self.dilation * (self.kernel // 2)


def compute_embedding(
    frames: np.ndarray,
    shapes: Sequence[LayerShape],
    weights: Sequence[np.ndarray],
    biases: Sequence[np.ndarray],
) -> np.ndarray:
    """`weights` has a (kernel × inputs, width) matrix for each of `shapes`, then the embedding layer's."""
    hidden = frames
    for shape, weight, bias in zip(shapes, weights, biases, strict=False):
        hidden = _splice_frames(hidden, shape) @ weight
        hidden += bias
        np.maximum(hidden, 0, out=hidden)
    mean = hidden.mean(axis=0)
    variance = np.einsum("td,td->d", hidden, hidden) / len(hidden) - mean**2
    return np.concatenate([mean, np.sqrt(variance.clip(min=VARIANCE_FLOOR))]) @ weights[-1] + biases[-1]


def _splice_frames(frames: np.ndarray, shape: LayerShape) -> np.ndarray:
    if shape.kernel == 1:
        return frames[:: shape.stride]
    padded = np.zeros((len(frames) + 2 * shape.padding, frames.shape[1]), np.float32)
    padded[shape.padding : -shape.padding] = frames
    indices = np.arange(0, len(frames), shape.stride)[:, None] + shape.dilation * np.arange(shape.kernel)
    return padded.take(indices, axis=0).reshape(len(indices), -1)
