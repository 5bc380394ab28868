"""Channel simulation: reverberation, filters, dynamics, packet loss and codecs."""

import io

import numpy as np
import soundfile
from scipy.fft import irfft, rfft
from scipy.ndimage import uniform_filter1d
from signals import Rng, draw_log_uniform, generate_frequency_response
from sources import RATE

#: Format, subtype, and the probability of applying it. The last three are slow.
CODECS = [("WAV", "ULAW", 0.08), ("WAV", "GSM610", 0.1), ("WAV", "IMA_ADPCM", 0.02)]
CODECS += [("OGG", "OPUS", 0.012), ("OGG", "VORBIS", 0.01), ("MP3", "MPEG_LAYER_III", 0.015)]


def add_reverberation(x: np.ndarray, rng: Rng) -> np.ndarray:
    """Add reverberation with an RT60 of up to 1.5 s and a random direct-to-reverberant ratio."""
    length = int(RATE * draw_log_uniform(rng, 0.15, 1.5))
    impulse_response = rng.standard_normal(length, np.float32) * np.geomspace(
        1, 1e-3, length, dtype=np.float32
    )
    impulse_response *= draw_log_uniform(rng, 0.15, 2.5) / np.linalg.norm(impulse_response)
    impulse_response[0] = 1
    size = len(x) + 12_800
    return irfft(rfft(x, size) * rfft(impulse_response, size))[: len(x)]


def simulate_channel(x: np.ndarray, rng: Rng) -> np.ndarray:
    """Apply at random: frequency shift, filter, dynamics, clipping, packet loss, quantisation, codec."""
    if rng.random() < 0.04:  # a single-sideband radio shifts every frequency equally
        x = irfft(np.roll(rfft(x), round(rng.uniform(-60, 150) * len(x) / RATE)), len(x))
    if rng.random() < 0.6:
        gains = generate_frequency_response(len(x), rng, rng.normal(0, 2), rng.uniform(0, 5))
        frequencies = np.linspace(1, RATE / 2, len(gains), dtype=np.float32)
        if rng.random() < 0.55:
            gains /= 1 + (rng.uniform(150, 450) / frequencies) ** int(rng.integers(2, 9))
            gains /= 1 + (frequencies / rng.choice([3400, 3400, rng.uniform(1500, 3800)])) ** int(
                rng.integers(6, 40)
            )
        x = irfft(rfft(x) * gains, len(x)).astype(np.float32)
    if rng.random() < 0.15:
        level = (
            uniform_filter1d(np.abs(x), int(draw_log_uniform(rng, 200, 4000))).clip(0) + 0.01 * x.std() + 1e-9
        )
        x = x * level ** rng.uniform(-0.8, 0.7)
    x = x / (np.abs(x).max() + 1e-12)
    if rng.random() < 0.12:
        x = np.clip(x * draw_log_uniform(rng, 1, 12), -1, 1)
    if rng.random() < 0.04:
        x = x * np.repeat(rng.random(len(x) // 160) > rng.uniform(0.01, 0.12), 160)
    x = x * draw_log_uniform(rng, 0.02, 0.9)
    if rng.random() < 0.3:
        step = np.abs(x).max() / draw_log_uniform(rng, 40, 10_000) + 1e-12
        x = np.round(x / step) * step
    codec_index = np.searchsorted(np.cumsum([probability for *_, probability in CODECS]), rng.random())
    return apply_codec(x, *CODECS[codec_index][:2]) if codec_index < len(CODECS) else x


def apply_codec(x: np.ndarray, container: str, subtype: str) -> np.ndarray:
    file, level = io.BytesIO(), None if container == "WAV" else 0.97
    soundfile.write(file, x, RATE, subtype, format=container, compression_level=level)
    file.seek(0)
    return soundfile.read(file, len(x), dtype="float32", fill_value=0)[0]
