"""Measuring utterances in one decoding pass, for `check`, `audit` and duplicate detection."""

from dataclasses import dataclass

import numpy as np
import xxhash

from lidframe.audio.decode import resample
from lidframe.audio.windows import SpanFailure, Window, read_windows
from lidframe.corpus.utterance import Utterance, group_by_recording
from lidframe.errors import AudioError

_MAX_SILENT_PEAK_TO_PEAK = 2.5 / 32768  # the dither of a 16-bit file
_ANALYSIS_RATE, _FRAME_SAMPLES = 4000, 80
#: A transform of 41 s, and its bins from 1 to 12 Hz, the range of syllable rates.
_FFT_SIZE, _MODULATION_BINS = 2048, np.arange(40, 492, 2)


@dataclass
class Measurement:
    """The properties of one utterance's decoded audio.

    Attributes:
        seconds: The duration.
        digest: Equal for equal samples, in any container.
        is_silent: Whether no window exceeds the level of dither.
        modulation_spectrum: The spectrum of the amplitude envelope, if requested. It is insensitive to
            gain, sample rate, codec and padding.
        error: Why the audio can't be read.
    """

    seconds: float = 0.0
    digest: str = ""
    is_silent: bool = False
    modulation_spectrum: np.ndarray | None = None
    error: AudioError | None = None


def measure_utterances(utterances: list[Utterance], acoustic: bool = True) -> list[Measurement]:
    """Decode each recording once. `acoustic` adds the modulation spectra that find inexact duplicates."""
    measurements = [Measurement(is_silent=u.audio is not None) for u in utterances]
    for indices in group_by_recording(utterances):
        if (source := utterances[indices[0]].audio) is None:
            continue
        for window in read_windows(source, [utterances[index].span for index in indices]):
            measurement = measurements[indices[window.span_index]]
            if isinstance(window, SpanFailure):
                measurement.error = window.error
                continue
            measurement.seconds += len(window.samples) / window.rate
            measurement.is_silent &= bool(np.ptp(window.samples) <= _MAX_SILENT_PEAK_TO_PEAK)
            measurement.digest = xxhash.xxh3_128_hexdigest(
                measurement.digest.encode() + window.samples.tobytes()
            )
            if acoustic:
                previous, spectrum = measurement.modulation_spectrum, _compute_modulation_spectrum(window)
                measurement.modulation_spectrum = spectrum if previous is None else previous + spectrum
    return measurements


def preemphasize(window: Window) -> np.ndarray:
    """Return the first difference of the samples below 2 kHz, a band that every codec preserves."""
    return np.diff(resample(window.samples, window.rate, _ANALYSIS_RATE))


def _compute_modulation_spectrum(window: Window) -> np.ndarray:
    samples = preemphasize(window)
    frames = samples[: len(samples) // _FRAME_SAMPLES * _FRAME_SAMPLES].reshape(-1, _FRAME_SAMPLES)
    magnitudes = np.abs(np.fft.rfft(frames.std(axis=1), _FFT_SIZE)[_MODULATION_BINS])
    return (magnitudes * _MODULATION_BINS).astype(np.float32)
