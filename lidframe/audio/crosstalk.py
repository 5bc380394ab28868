"""Comparing two channels over time: where each has a sound of its own, and where it repeats the other's.

The measure is the correlation of their spectral fine structure, which is mostly the harmonics of a voice.
Unlike a correlation of samples, it survives delay, inverted polarity, equalization and reverberation.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lidframe.audio.decode import resample

HOP_SECONDS = 0.032
#: A shared sound belongs to the channel on which it has this many times the power: 8 dB.
DOMINANCE_RATIO = 6.3
_ANALYSIS_RATE, _FRAME_SAMPLES, _HOP_SAMPLES = 8000, 512, 256
#: 200 to 3450 Hz. The fine structure compares each bin with those at this offset.
_BINS, _CONTRAST_BINS = slice(13, 221), 3
_BAND_COUNT = 13
#: The longest delay of an echo, and the frames on each side over which correlations are averaged.
_MAX_LAG_FRAMES, _CONTEXT_FRAMES = 16, 5
#: Below the first correlation two channels carry different sounds. Above the second they carry one alone.
_MIN_SHARED_CORRELATION, _MIN_IDENTICAL_CORRELATION = 0.35, 0.8
#: A channel dominates a frame if this fraction of its power is in bands that it dominates.
_MIN_DOMINANT_FRACTION = 0.7
#: A shared sound is crosstalk if it has this many times the power on the other channel.
_MIN_SOURCE_RATIO = 2.0
#: A frame is active if it has this many times the power of the noise floor.
_ACTIVITY_RATIO = 4.0
#: Crosstalk is kept within this many frames of a channel's own sound, so that no word is cut.
_GUARD_FRAMES = 6
#: Above this ratio of loud frames to the noise floor, noise doesn't matter: 20 dB.
_MAX_SIGNAL_TO_NOISE = 100.0
_EPSILON = 1e-300


class ChannelSpectra:
    """One channel of a window, in frames that are centred `HOP_SECONDS` apart."""

    def __init__(self, samples: np.ndarray, rate: int) -> None:
        samples = resample(samples - samples.mean(), rate, _ANALYSIS_RATE)
        frames = sliding_window_view(np.pad(samples, _HOP_SAMPLES), _FRAME_SAMPLES)[::_HOP_SAMPLES]
        magnitudes = np.abs(np.fft.rfft(frames * np.hanning(_FRAME_SAMPLES).astype(np.float32))[:, _BINS])
        offset = _CONTRAST_BINS
        neighbours = magnitudes[:, : -2 * offset] + magnitudes[:, 2 * offset :]
        #: (frames, bins)
        self.structure = magnitudes[:, offset:-offset] - neighbours / 2
        #: (frames,) The local mean of its power.
        self.structure_power = _smooth(np.vecdot(self.structure, self.structure))
        #: (frames, bands) and (frames,)
        self.band_power = np.square(magnitudes).reshape(len(frames), _BAND_COUNT, -1).sum(axis=2)
        self.power = self.band_power.sum(axis=1, dtype=float)
        floor, peak = np.quantile(self.power, [0.1, 0.9])
        self.is_active = self.power > _ACTIVITY_RATIO * floor
        self.signal_to_noise = peak / max(floor, peak / _MAX_SIGNAL_TO_NOISE, _EPSILON)


class Comparison(NamedTuple):
    """(frames,) masks that describe one channel against another."""

    #: The other channel doesn't have the sound, or has only a much weaker copy.
    is_own: np.ndarray
    #: The sound is a weaker copy of the other channel's.
    is_crosstalk: np.ndarray
    #: Both channels have this sound and no other, and this one doesn't dominate.
    is_identical: np.ndarray


def compare_channels(first: ChannelSpectra, second: ChannelSpectra) -> tuple[Comparison, Comparison]:
    """Describe `first` against `second`, and `second` against `first`."""
    # In a call, each side's echo has its own delay.
    lags = sorted({_estimate_lag(first, second), -_estimate_lag(second, first)})
    return _compare_aligned(first, second, lags), _compare_aligned(second, first, [-lag for lag in lags])


def find_repeated_frames(
    spectra: ChannelSpectra, comparisons: list[Comparison], earlier_count: int
) -> np.ndarray:
    """Return the mask of the frames in which a channel only repeats another one.

    A sound that is identical on two channels is left to those of the first `earlier_count` comparisons.
    """
    is_own = np.all([each.is_own for each in comparisons], axis=0) & spectra.is_active
    masks = [each.is_crosstalk for each in comparisons]
    masks += [each.is_identical for each in comparisons[:earlier_count]]
    return _dilate(np.any(masks, axis=0), _GUARD_FRAMES) & ~_dilate(is_own, _GUARD_FRAMES)


def _estimate_lag(source: ChannelSpectra, copy: ChannelSpectra) -> int:
    """Return the number of frames, from 0, by which `copy` most probably follows `source`."""
    frame_count = len(source.structure)
    return max(
        range(min(_MAX_LAG_FRAMES + 1, frame_count)),
        key=lambda lag: np.vdot(source.structure[: frame_count - lag], copy.structure[lag:]),
    )


def _compare_aligned(channel: ChannelSpectra, other: ChannelSpectra, lags: list[int]) -> Comparison:
    """At each frame, use the one of `lags`, by which `other` follows `channel`, that correlates best."""
    correlations = [
        _smooth(np.vecdot(channel.structure, _advance(other.structure, lag)))
        / np.sqrt(channel.structure_power * _advance(other.structure_power, lag)).clip(min=_EPSILON)
        for lag in lags
    ]
    correlation, best_lags = np.max(correlations, axis=0), np.take(lags, np.argmax(correlations, axis=0))
    is_shared = correlation > _MIN_SHARED_CORRELATION
    # Two people who speak at once each dominate some bands of a frame.
    dominates_band = channel.band_power > DOMINANCE_RATIO * _advance(other.band_power, best_lags)
    dominates = np.vecdot(channel.band_power, dominates_band) > _MIN_DOMINANT_FRACTION * channel.power
    # The squared correlation discounts a channel that is louder only because it has noise too.
    shared_power = correlation**2 * _smooth(_advance(other.power, best_lags))
    is_crosstalk = is_shared & (shared_power > _MIN_SOURCE_RATIO * _smooth(channel.power))
    is_identical = (correlation > _MIN_IDENTICAL_CORRELATION) & ~dominates
    return Comparison(~is_shared | (dominates & ~is_crosstalk), is_crosstalk, is_identical)


def _advance(values: np.ndarray, lag: int | np.ndarray) -> np.ndarray:
    """Row t of the result is row t + `lag` of `values`, or the nearest that exists."""
    return values.take(np.arange(len(values)) + lag, axis=0, mode="clip")


def _smooth(values: np.ndarray, radius: int = _CONTEXT_FRAMES) -> np.ndarray:
    return np.convolve(values, np.full(2 * radius + 1, 1 / (2 * radius + 1)))[radius:-radius]


def _dilate(mask: np.ndarray, radius: int) -> np.ndarray:
    return _smooth(mask, radius) > 0
