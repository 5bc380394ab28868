"""Short-time spectra, in float32."""

from collections.abc import Iterator

import numpy as np

_BLOCK_SAMPLES = 1 << 16  # small enough to stay in the processor's cache


def iter_spectra(x: np.ndarray, window: np.ndarray, hop: int, n_fft: int) -> Iterator[np.ndarray]:
    """Yield each complete frame's FFT / √n_fft, in (frames, bins) blocks. `x` needs at least one frame."""
    x, shape = np.ascontiguousarray(x), ((len(x) - len(window)) // hop + 1, len(window))
    frames: np.ndarray = np.ndarray(shape, x.dtype, x, strides=(hop * x.itemsize, x.itemsize))
    block_frames = min(len(frames), max(_BLOCK_SAMPLES // n_fft, 16))
    padded = np.zeros((block_frames, n_fft), np.float32)
    for start in range(0, len(frames), block_frames):
        block = frames[start : start + block_frames]
        np.multiply(block, window, out=padded[: len(block), : len(window)])
        yield np.fft.rfft(padded[: len(block)], norm="ortho")  # unscaled, NumPy would work in float64


def compute_band_energies(
    x: np.ndarray, window: np.ndarray, hop: int, n_fft: int, bands: np.ndarray
) -> np.ndarray:
    """Return each complete frame's periodogram times the (bins, bands) matrix `bands`."""
    if len(x) < len(window):
        return np.empty((0, bands.shape[1]), np.float32)
    # Each bin's weight is repeated, so that one product also sums the squared real and imaginary parts.
    repeated_bands = np.repeat(bands, 2, axis=0)
    blocks = (block.view(np.float32) for block in iter_spectra(x, window, hop, n_fft))
    return np.vstack([np.square(block, out=block) @ repeated_bands for block in blocks])
