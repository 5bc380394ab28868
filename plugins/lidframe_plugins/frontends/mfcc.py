"""Mel-frequency cepstral coefficients."""

from functools import cache

import numpy as np

import lidframe
from lidframe_plugins.frontends.spectrum import compute_band_energies

_LIFTER = 22


class Mfcc(lidframe.Frontend):
    """Cepstra of Hamming-windowed frames, with python_speech_features' filterbank and lifter."""

    sample_rate: int = lidframe.option(8000, "Hertz. 8000 suits telephone speech.", ge=4000, le=96000)
    n_cepstra: int = lidframe.option(13, "Coefficients per frame, including c0.", ge=1)
    n_filters: int = lidframe.option(24, "Mel filters.", ge=2, le=256)
    low_frequency: float = lidframe.option(100.0, "Lower edge of the filters, in hertz.", ge=0)
    high_frequency: float | None = lidframe.option(None, "Upper edge; by default 95% of the band.", gt=0)
    frame_length: float = lidframe.option(0.025, "Seconds.", ge=0.005, le=1)
    frame_shift: float = lidframe.option(0.01, "Seconds.", ge=0.001, le=1)
    preemphasis: float = lidframe.option(0.97, "Coefficient of the first-difference filter.", ge=0, le=1)
    floor: float = lidframe.option(
        0.002, "Energy floor added to each filter, as a fraction of the mean energy.", ge=0
    )

    def prepare(self) -> None:
        if self.n_cepstra > self.n_filters:
            raise lidframe.LidframeError(
                f"n_cepstra can't exceed n_filters; got {self.n_cepstra} and {self.n_filters}."
            )
        if not self.low_frequency < self._upper_frequency <= self.sample_rate / 2:
            raise lidframe.LidframeError(
                f"expected low_frequency < high_frequency <= {self.sample_rate / 2:g}, half the sample rate."
                f" Got {self.low_frequency:g} and {self._upper_frequency:g}."
            )

    def transform_one(self, x: np.ndarray) -> np.ndarray:
        frame_samples = round(self.frame_length * self.sample_rate)
        n_fft = 1 << (frame_samples - 1).bit_length()
        window, filters, dct = _build_matrices(
            frame_samples,
            n_fft,
            self.sample_rate,
            self.n_filters,
            self.n_cepstra,
            self.low_frequency,
            self._upper_frequency,
        )
        emphasised = np.array(x, np.float32)
        emphasised[1:] -= np.float32(self.preemphasis) * emphasised[:-1]
        energies = compute_band_energies(
            emphasised, window, round(self.frame_shift * self.sample_rate), n_fft, filters
        )
        if len(energies):
            energies += self.floor * energies.mean() + 1e-30
        return np.log(energies) @ dct

    @property
    def _upper_frequency(self) -> float:
        return self.high_frequency or 0.95 * self.sample_rate / 2


@cache
def _build_matrices(
    frame_samples: int,
    n_fft: int,
    sample_rate: int,
    n_filters: int,
    n_cepstra: int,
    low_frequency: float,
    high_frequency: float,
) -> tuple[np.ndarray, ...]:
    """Return the window, the (bins, filters) filterbank, and the (filters, cepstra) liftered DCT."""
    from python_speech_features import get_filterbanks, lifter
    from scipy.fft import dct

    filters = get_filterbanks(n_filters, n_fft, sample_rate, low_frequency, high_frequency).T
    cosines = lifter(dct(np.eye(n_filters), norm="ortho")[:, :n_cepstra], _LIFTER)
    return tuple(
        np.ascontiguousarray(matrix, np.float32) for matrix in (np.hamming(frame_samples), filters, cosines)
    )
