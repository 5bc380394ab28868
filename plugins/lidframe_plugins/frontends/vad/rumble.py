"""Suppression of low-frequency noise (wind, engines, hum) where it has more power than the speech.

Such noise masks little of the speech, but it determines the level that the detector and later stages see.
A fixed high-pass filter would also change clean speech, so the filter is estimated from each window.
"""

import numpy as np

from lidframe_plugins.frontends.vad.features import BIN_FREQUENCIES

#: The bins at 70 Hz, below which there is no speech; at 300 Hz, the upper edge of the noise; and above.
_BIN_70_HZ, _BIN_300_HZ, _BIN_1_KHZ, _BIN_2_KHZ = np.searchsorted(BIN_FREQUENCIES, [70, 300, 1000, 2000])
#: The filter applies when the noise below 300 Hz has this many times the power of the speech above.
_MIN_NOISE_RATIO = 2
#: The filter lowers the noise in each bin to this multiple of the median power from 300 Hz to 2 kHz.
_NOISE_CEILING = 2
_PADDING_SECONDS = 0.25
_FFT_SIZE_MULTIPLE = 1 << 13


def estimate_power_gains(power: np.ndarray) -> np.ndarray | None:
    """Return a gain per bin for the (frames, bins) spectrogram `power`, or None if it needs no filter."""
    # The pauses are found above 1 kHz, which the noise hardly reaches, so that they include gusts.
    upper_power = power[:, _BIN_1_KHZ:] @ np.ones(power.shape[1] - _BIN_1_KHZ, np.float32)
    frame_weights = np.ones((2, len(power)), np.float32)
    frame_weights[1] = upper_power <= np.partition(upper_power, len(power) // 3)[len(power) // 3]
    mean, noise = (weights @ power / weights.sum() for weights in frame_weights)
    noise[:_BIN_70_HZ] = mean[:_BIN_70_HZ]
    if noise[:_BIN_300_HZ].sum() <= _MIN_NOISE_RATIO * np.abs(mean - noise)[_BIN_300_HZ:].sum():
        return None
    ceiling = _NOISE_CEILING * np.median(mean[_BIN_300_HZ:_BIN_2_KHZ]) + 1e-9 * mean.max()
    return ceiling / np.maximum(noise, ceiling)


def apply_power_gains(x: np.ndarray, gains: np.ndarray, sample_rate: int) -> np.ndarray:
    """Filter `x` with zero phase. `gains` are at `BIN_FREQUENCIES`; higher frequencies are unchanged."""
    # Reflection avoids a step at each end, which the filter would turn into a click louder than the speech.
    padding = round(_PADDING_SECONDS * sample_rate)
    end_padding = padding + -(len(x) + 2 * padding) % _FFT_SIZE_MULTIPLE
    padded = np.pad(x, (padding, end_padding), "reflect", reflect_type="odd")
    spectrum = np.fft.rfft(padded, norm="ortho")
    max_frequency = BIN_FREQUENCIES[np.flatnonzero(gains < 1).max(initial=0)] + BIN_FREQUENCIES[1]
    bin_count = round(max_frequency * len(padded) / sample_rate)
    frequencies = np.arange(bin_count) * (sample_rate / len(padded))
    spectrum[:bin_count] *= np.exp(np.interp(frequencies, BIN_FREQUENCIES, np.log(gains) / 2))
    return np.fft.irfft(spectrum, norm="ortho")[padding : padding + len(x)]
