"""Input features of the VAD: spectral envelope, level changes, and the movement of the harmonics.

Only the telephone band is used, so the features don't depend on the sample rate. An instrument's harmonics
are stationary and a voice's glide; correlating the spectral fine structure across time separates them.
"""

from functools import cache

import numpy as np

from lidframe_plugins.frontends.spectrum import iter_spectra

N_FEATURES = 143

_FRAME_SECONDS, _HOP_SECONDS = 0.064, 0.02
_N_BINS, _N_MELS = 248, 45
BIN_FREQUENCIES = np.arange(_N_BINS) / _FRAME_SECONDS
_GLOBAL_POWER_FLOOR = 1e-12  # relative to the maximum power
_FRAME_POWER_FLOOR = 3e-6  # relative to a frame's mean power
_LEVEL_FRAMES = 25  # on each side
#: The fine structure compares each bin with those at this offset: half the harmonic spacing of a low voice.
_CONTRAST_BINS = 3
_BAND_EDGES = np.array([60, 250, 500, 750, 1100, 1600, 2300, 3000, 3800])
_LAG_STEPS = (0, 1, 2, 4)
_PITCHES, _PITCH_BINS = np.geomspace(70, 500, 64), 84


def get_step_length(sample_rate: int) -> int:
    """Return the number of samples per feature row: two frames, or 40 ms."""
    return 2 * round(_HOP_SECONDS * sample_rate)


def compute_power(x: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return the spectrogram at `BIN_FREQUENCIES`, with two frames per step. The last step is zero-padded."""
    step, window = get_step_length(sample_rate), _build_window(sample_rate)
    overlap = len(window) - step // 2
    padded = np.zeros(-(-len(x) // step) * step + overlap, np.float32)
    padded[overlap // 2 : overlap // 2 + len(x)] = x
    power, start = np.empty((2 * (len(padded) - overlap) // step, _N_BINS), np.float32), 0
    for block in iter_spectra(padded, window, step // 2, len(window)):
        squares = np.square(block[:, :_N_BINS].view(np.float32))
        np.add(squares[:, ::2], squares[:, 1::2], out=power[start : (start := start + len(block))])
    return power


def compute_features(power: np.ndarray) -> np.ndarray:
    """Return a (steps, N_FEATURES) array. `power` must not be all zeros, and is overwritten."""
    frame_floors = power @ np.full(_N_BINS, _FRAME_POWER_FLOOR / _N_BINS, np.float32)
    power += (frame_floors + _GLOBAL_POWER_FLOOR * power.max())[:, None]
    envelope = _compute_envelope(power).reshape(len(power) // 2, -1)
    return np.column_stack([envelope, *_compute_harmonic_features(np.sqrt(power, out=power))])


def _compute_envelope(power: np.ndarray) -> np.ndarray:
    """Return each frame's level-normalised log-mel energies, and its level relative to its neighbours."""
    mels = power @ _build_filterbanks()[0]
    level = np.log(mels @ np.ones(_N_MELS, np.float32))
    context_frames = 2 * _LEVEL_FRAMES + 1
    padded_level = np.concatenate([level[:1].repeat(_LEVEL_FRAMES), level, level[-1:].repeat(_LEVEL_FRAMES)])
    local_mean = np.convolve(padded_level, np.full(context_frames, 1 / context_frames, np.float32), "valid")
    level_delta = level - padded_level[_LEVEL_FRAMES - 1 : -_LEVEL_FRAMES - 1]
    normalised_mels = (np.log(mels) - (level - 6)[:, None]) / 3
    return np.column_stack(
        [normalised_mels, 2 * np.tanh(level_delta / 2), 3 * np.tanh((level - local_mean) / 6)]
    )


def _compute_harmonic_features(amplitudes: np.ndarray) -> list[np.ndarray]:
    """Return each step's fine-structure correlations and drift by band, and its harmonicity."""
    _, bands, combs = _build_filterbanks()
    offset, max_lag, n_steps = _CONTRAST_BINS, max(_LAG_STEPS), len(amplitudes) // 2
    # Flat arrays are faster. They mix the outermost bins of adjacent frames, which have zero weight.
    flat, history = amplitudes.ravel(), np.zeros((max_lag + n_steps, 2, _N_BINS), np.float32)
    contrast, centre_bins = history[max_lag:].ravel()[offset:-offset], flat[offset:-offset]
    np.add(flat[: -2 * offset], flat[2 * offset :], out=contrast)
    contrast *= 0.5
    contrast += centre_bins
    np.divide(centre_bins, contrast, out=contrast)
    contrast -= 0.5
    first_frames, second_frame_history = history[max_lag:, 0].copy(), history[:, 1].copy()
    second_frames = second_frame_history[max_lag:]
    slope = np.zeros_like(first_frames)
    np.subtract(first_frames.ravel()[:-2], first_frames.ravel()[2:], out=slope.ravel()[1:-1])
    references = [
        first_frames,
        slope,
        *(second_frame_history[max_lag - lag :][:n_steps] for lag in _LAG_STEPS),
    ]
    products = np.empty_like(second_frames)
    return [
        *(np.multiply(second_frames, reference, out=products) @ bands for reference in references),
        (combs @ second_frames[:, :_PITCH_BINS].T).max(axis=0),
    ]


@cache
def _build_window(sample_rate: int) -> np.ndarray:
    return np.hanning(round(_FRAME_SECONDS * sample_rate) + 1)[:-1].astype(np.float32)


@cache
def _build_filterbanks() -> tuple[np.ndarray, ...]:
    """Return mel filters (bins, mels), correlation bands (bins, bands) and harmonic combs (pitches, bins)."""
    frequencies = BIN_FREQUENCIES
    edges = np.geomspace(700 + _BAND_EDGES[0], 700 + _BAND_EDGES[-1], _N_MELS + 2) - 700
    mels = np.column_stack([np.interp(frequencies, edges[i : i + 3], [0, 1, 0]) for i in range(_N_MELS)])
    bands = np.digitize(frequencies, _BAND_EDGES)[:, None] == np.arange(1, len(_BAND_EDGES))
    combs = (np.cos(2 * np.pi * frequencies / _PITCHES[:, None]) * bands.any(axis=1))[:, :_PITCH_BINS] / 7
    return tuple(matrix.astype(np.float32) for matrix in (mels, 20 * bands / bands.sum(axis=0), combs))
