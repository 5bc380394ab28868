"""The VAD's network: residual dilated convolutions over time. recipes/speech-detector trains it."""

from collections.abc import Mapping

import numpy as np

DILATIONS = (1, 2, 4, 8, 16, 32, 2)


def compute_log_odds(features: np.ndarray, weights: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the log-odds of speech per step. A weight matrix is (inputs + 1, outputs); the bias is last."""

    def apply_layer(name: str, inputs: np.ndarray) -> np.ndarray:
        outputs = inputs @ weights[name][:-1]
        outputs += weights[name][-1]
        return outputs

    projected = apply_layer("input", features)
    n_steps, padding = len(projected), max(DILATIONS)
    padded = np.zeros((n_steps + 2 * padding, projected.shape[1]), np.float32)
    hidden = np.maximum(projected, 0, out=padded[padding:-padding])
    for index, dilation in enumerate(DILATIONS):
        taps = [padded[padding + shift : padding + shift + n_steps] for shift in (-dilation, 0, dilation)]
        hidden += apply_layer(f"block{index}", np.concatenate(taps, axis=1))
        np.maximum(hidden, 0, out=hidden)
    return apply_layer("output", hidden)[:, 0]
