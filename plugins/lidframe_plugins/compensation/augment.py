"""Data augmentation: speed perturbation, reverberation, noise and telephone channels."""

import io
from typing import ClassVar

import numpy as np
import soundfile
import soxr

import lidframe

_TELEPHONE_RATE = 8000


class Augment(lidframe.Frontend):
    """Add augmented copies of each training window. At inference, audio passes unchanged."""

    gives: ClassVar = "audio"

    sample_rate: int | None = lidframe.option(None, "Hertz; by default, the rate of later stages.", ge=8000)
    copies: int = lidframe.option(2, "Copies of each window.", ge=0, le=50)
    speed: float = lidframe.option(0.12, "Maximum relative change of speed and pitch.", ge=0, le=0.5)
    reverberation: float = lidframe.option(0.2, "Probability of reverberation.", ge=0, le=1)
    noise: float = lidframe.option(0.5, "Probability of coloured noise, at an SNR of 8 to 25 dB.", ge=0, le=1)
    telephone: float = lidframe.option(0.5, "Probability of a telephone band-pass and resonance.", ge=0, le=1)
    codec: float = lidframe.option(
        0.7, "Probability that a telephone copy is also coded with GSM or mu-law.", ge=0, le=1
    )

    def transform_one(self, x: np.ndarray) -> np.ndarray:
        return x

    def augment(self, x: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        sample_rate = self.sample_rate or 16000
        if len(x) < sample_rate // 10 or not x.any():
            return []
        # Stratified sampling of the speed, so that a few copies cover the range.
        speeds = 1 + self.speed * (
            2 * (np.arange(self.copies) + rng.random(self.copies)) / max(self.copies, 1) - 1
        )
        return [
            self._apply_effects(soxr.resample(x, sample_rate * speed, sample_rate), sample_rate, rng)
            for speed in speeds
        ]

    def _apply_effects(self, x: np.ndarray, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
        is_telephone = rng.random() < self.telephone
        if rng.random() < self.reverberation:
            x = _add_reverberation(x, sample_rate, rng)
        if is_telephone:
            x = _apply_handset_filter(x, sample_rate, rng)
        if rng.random() < self.noise:
            x = _add_noise(x, rng)
        x = (0.5 * x / np.abs(x).max()).astype(np.float32)
        if is_telephone:
            narrowband = soxr.resample(x, sample_rate, _TELEPHONE_RATE)
            if rng.random() < self.codec:
                narrowband = _apply_codec(narrowband, "GSM610" if rng.random() < 0.7 else "ULAW")
            x = soxr.resample(narrowband, _TELEPHONE_RATE, sample_rate)
        return x


def _add_reverberation(x: np.ndarray, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Convolve with a direct path plus exponentially decaying noise, with an RT60 of 0.15 to 0.6 s."""
    from scipy.signal import fftconvolve

    length = round(rng.uniform(0.15, 0.6) * sample_rate)
    impulse_response = rng.standard_normal(length) * 10 ** (-3 * np.arange(length) / length)
    impulse_response[0] = np.linalg.norm(impulse_response) * 10 ** (rng.uniform(0, 12) / 20)
    return fftconvolve(x, impulse_response.astype(np.float32))[: len(x)]


def _apply_handset_filter(x: np.ndarray, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    from scipy.signal import butter, iirpeak, lfilter, sosfilt

    bandpass = butter(
        4, [rng.uniform(150, 400), rng.uniform(3000, 3700)], "bandpass", fs=sample_rate, output="sos"
    )
    resonance = lfilter(*iirpeak(rng.uniform(500, 2800), rng.uniform(1, 4), fs=sample_rate), x)
    return sosfilt(bandpass, x + rng.uniform(-0.5, 2) * resonance)


def _add_noise(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    from scipy.signal import lfilter

    noise = lfilter([1], [1, -rng.uniform(0, 0.95)], rng.standard_normal(len(x)))
    return x + noise * x.std() / noise.std() * 10 ** (-rng.uniform(8, 25) / 20)


def _apply_codec(x: np.ndarray, codec: str) -> np.ndarray:
    buffer = io.BytesIO()
    soundfile.write(buffer, x, _TELEPHONE_RATE, codec, format="WAV")
    buffer.seek(0)
    return soundfile.read(buffer, len(x), dtype="float32")[0]
