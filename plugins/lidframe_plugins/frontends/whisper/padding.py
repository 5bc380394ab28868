"""Whisper's input: log-mel features, and a few padding tokens that replace the silence that fills its 30 s.

Whisper was trained only on full windows, and most of the decoder's attention goes to the padded positions.
They can't be omitted, but many are similar. One padding token represents each cluster of them, with an
attention bias that gives it the weight of the whole cluster. In the lower layers their states hardly depend
on the speech, so they are read from a table, which recipes/whisper-stand-ins builds.
"""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file

from lidframe_plugins.frontends.whisper.weights import Shape, Tensors

_N_FFT, _HOP = 400, 160
_SAMPLES_PER_POSITION, _POSITIONS_PER_SECOND = 2 * _HOP, 50
#: The range of the log-mel features, and their lower bound.
_DYNAMIC_RANGE, MIN_LEVEL = 2.0, -1.5
#: Padded positions that are computed exactly, since Whisper marks the end of the speech in them.
MARGIN = 16
#: Tables begin at this position.
FIRST_POSITION = 32


def count_speech_positions(samples: np.ndarray) -> int:
    return max(len(samples) // _SAMPLES_PER_POSITION, 2)


def pad_with_silence(samples: np.ndarray, shape: Shape, seconds: float) -> Tensors:
    """Return the graph's inputs for `samples` followed by `seconds` of silence, up to the window's length."""
    n_positions = min(
        count_speech_positions(samples) + round(seconds * _POSITIONS_PER_SECOND), shape.n_positions
    )
    return {
        "mels": compute_log_mels(samples, n_positions, shape.n_mels),
        "positions": np.arange(n_positions, dtype=np.int64),
        "padding_states": np.zeros((1, 0, shape.width), np.float32),
        "log_counts": np.zeros(n_positions, np.float32),
    }


def pad_with_tokens(samples: np.ndarray, shape: Shape, table: Tensors) -> Tensors:
    """Return the graph's inputs for `samples` and a token for each cluster with positions after them."""
    n_positions = min(max(count_speech_positions(samples) + MARGIN, FIRST_POSITION), shape.n_positions)
    # One more position, so that the last convolution reads silence rather than zero padding.
    mels = compute_log_mels(samples, min(n_positions + 1, shape.n_positions), shape.n_mels)
    padding = slice(n_positions - FIRST_POSITION, None)
    counts = np.bincount(table["groups"][padding], table["counts"][padding], table["states"].shape[1])
    is_used, levels = counts > 0, table["levels"]
    level_weights = np.array(
        [np.interp(get_silence_level(mels), levels, basis) for basis in np.eye(len(levels))], "f4"
    )
    shifts = np.tensordot(level_weights, table["shifts"][:, :, is_used], 1) @ table["directions"].astype(
        np.float32
    )
    return {
        "mels": mels,
        "positions": np.arange(n_positions, dtype=np.int64),
        "padding_states": table["states"][:, is_used] + shifts,
        "log_counts": np.pad(np.log(counts[is_used], dtype=np.float32), (n_positions, 0)),
    }


def compute_log_mels(samples: np.ndarray, n_positions: int, n_mels: int) -> np.ndarray:
    """Return the (2 x positions, bands) features of the 16 kHz `samples`, followed by silence."""
    length = n_positions * _SAMPLES_PER_POSITION
    padded = np.pad(samples[:length].astype(float), (0, max(length - len(samples), 0)))
    frames = sliding_window_view(np.pad(padded, _N_FFT // 2, "reflect"), _N_FFT)[:-1:_HOP]
    spectrum = np.fft.rfft(frames * np.hanning(_N_FFT + 1)[:-1])
    power = (spectrum.real**2 + spectrum.imag**2).astype(np.float32) @ _build_mel_filters(n_mels)
    mels = np.log10(np.maximum(power, 1e-10)) / 4 + 1
    return np.maximum(mels, get_silence_level(mels), dtype=np.float32)


def get_silence_level(mels: np.ndarray) -> float:
    """Return the feature value of silence, which depends on the maximum of `mels`."""
    return max(float(mels.max()) - _DYNAMIC_RANGE, MIN_LEVEL)


def get_table_path(identity: str) -> Path:
    return Path(__file__).with_name(f"padding_tokens-{identity}.safetensors")


def load_table(identity: str) -> Tensors | None:
    """Return a checkpoint's padding tokens, or None if no validated table is shipped for it."""
    path = get_table_path(identity)
    return load_file(path) if path.is_file() else None


@cache
def _build_mel_filters(n_filters: int) -> np.ndarray:
    """Slaney's triangles of equal area: linear up to 1 kHz, which is mel 15, and logarithmic above."""
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(8) / log_step, n_filters + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(log_step * (mels - 15)))
    bins = np.fft.rfftfreq(_N_FFT, 1 / 16000)
    corners = zip(edges, edges[1:], edges[2:], strict=False)
    filters = [np.interp(bins, corner, [0, 2 / (corner[2] - corner[0]), 0]) for corner in corners]
    return np.array(filters, np.float32).T
