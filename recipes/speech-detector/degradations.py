"""The adverse conditions of fine-tuning: whispering, distance, low-frequency noise, intercoms and radios."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import irfft, next_fast_len, rfft
from signals import (
    Rng,
    draw_log_uniform,
    generate_clicks,
    generate_coloured_noise,
    generate_frequency_response,
    generate_harmonics,
    generate_random_curve,
)
from sources import RATE

_FRAME, _HOP = 256, 128
_WINDOW = np.hanning(_FRAME + 1)[:-1].astype(np.float32)


def get_frequencies(n_samples: int) -> np.ndarray:
    """Return the frequency of each FFT bin, with 1 Hz in place of 0."""
    return np.linspace(1, RATE / 2, n_samples // 2 + 1, dtype=np.float32)


def compute_rolloff(frequency_ratios: np.ndarray, order: float) -> np.ndarray:
    """Return a Butterworth filter's gains: the ratio is frequency / cutoff for low-pass, or the inverse."""
    return (1 + np.exp(np.clip(2 * order * np.log(frequency_ratios), -30, 30))) ** -0.5


def remove_voicing(x: np.ndarray, rng: Rng) -> np.ndarray:
    """Return noise with each frame's envelope, and a whisper's higher formants and louder consonants."""
    frames = sliding_window_view(np.pad(np.diff(x, prepend=x[:1]), _HOP), _FRAME)[::_HOP]
    power = np.abs(rfft(frames * _WINDOW)) ** 2 + 1e-10
    frame_power = power.mean(axis=1, keepdims=True)
    envelope = _estimate_envelope(power / frame_power + 1e-5, rng)
    frequencies = get_frequencies(_FRAME)
    envelope = envelope[
        :, (np.arange(len(frequencies)) / rng.uniform(0.98, 1.15)).round().astype(int).clip(max=_HOP)
    ]
    envelope *= frame_power ** rng.uniform(0.65, 1.05) / envelope.mean(axis=1, keepdims=True)
    gains = generate_frequency_response(_FRAME, rng, rng.uniform(-6.5, 1), 2) * compute_rolloff(
        draw_log_uniform(rng, 100, 700) / frequencies, rng.uniform(1.5, 4)
    )
    noise = rng.standard_normal((len(envelope), 2 * len(gains)), np.float32).view(np.complex64)
    frames = irfft(noise * (np.sqrt(envelope) * gains)) * np.sqrt(_WINDOW)
    return (frames[:-1, _HOP:] + frames[1:, :_HOP]).ravel()


def _estimate_envelope(power: np.ndarray, rng: Rng) -> np.ndarray:
    """Smooth each power spectrum, by liftering or by linear prediction."""
    if rng.random() < 0.5:
        cepstrum, order = irfft(np.log(power)), rng.integers(12, 26)
        cepstrum[:, order : 1 - order] = 0
        return np.exp(rfft(cepstrum).real)
    autocorrelation, lags = irfft(power), np.arange(rng.integers(6, 13))
    coefficients = np.linalg.solve(
        autocorrelation[:, np.abs(lags[:, None] - lags)], autocorrelation[:, lags + 1, None]
    )[..., 0]
    return 1 / (np.abs(rfft(np.insert(-coefficients, 0, 1, axis=1), _FRAME)) ** 2 + 1e-6)


def simulate_distance(x: np.ndarray, rng: Rng) -> np.ndarray:
    """Convolve with early reflections and a diffuse tail, up to 22 dB above the direct sound."""
    rt60_seconds = draw_log_uniform(rng, 0.25, 1.8)
    time = np.arange(int(RATE * 0.8 * rt60_seconds), dtype=np.float32) / RATE
    # Reflections grow denser with time.
    density = np.minimum(0.01 + (time / rng.uniform(0.02, 0.15)) ** 2, 1)
    tail = rng.standard_normal(len(time), np.float32) * (rng.random(len(time)) < density) / np.sqrt(density)
    tail *= 10 ** (-3 * time / rt60_seconds)
    size = next_fast_len(len(x) + len(time), real=True)
    response = rfft(tail, size) * compute_rolloff(get_frequencies(size) / draw_log_uniform(rng, 700, 6000), 1)
    response *= 10 ** (rng.uniform(-3, 22) / 20) / (response.std() + 1e-9)
    return irfft(rfft(x, size) * (1 + response), size)[: len(x)]


def generate_rumble(n_samples: int, rng: Rng) -> np.ndarray:
    """Return low-passed noise at unit power: a road, an aircraft or air conditioning."""
    frequencies = get_frequencies(n_samples)
    gains = compute_rolloff(frequencies / draw_log_uniform(rng, 30, 400), draw_log_uniform(rng, 1, 8))
    x = irfft(rng.standard_normal(2 * len(gains), np.float32).view(np.complex64) * gains, n_samples)
    return x / x.std()


def generate_wind(n_samples: int, rng: Rng) -> np.ndarray:
    """Return gusts of two rumbles. The second grows faster, so the spectrum changes with the strength."""
    strength = np.exp(
        rng.uniform(0.2, 1) * generate_random_curve(n_samples, rng, draw_log_uniform(rng, 3, 50))
    )
    return strength * (generate_rumble(n_samples, rng) + 0.2 * strength * generate_rumble(n_samples, rng))


def generate_engine(n_samples: int, rng: Rng) -> np.ndarray:
    """Return low-passed harmonics of the mains, or of a varying firing rate, over rumble."""
    if rng.random() < 0.45:
        pitch = np.full(n_samples, rng.choice([50, 60, 100, 120]) * rng.uniform(0.995, 1.005))
    else:
        drift = draw_log_uniform(rng, 0.005, 0.25) * generate_random_curve(n_samples, rng, rng.integers(1, 8))
        pitch = draw_log_uniform(rng, 15, 130) * np.exp(drift)
    gains = compute_rolloff(get_frequencies(n_samples) / draw_log_uniform(rng, 100, 1500), rng.uniform(1, 8))
    x = irfft(rfft(generate_harmonics(pitch, rng)) * gains, n_samples)
    return x / x.std() + draw_log_uniform(rng, 0.003, 1) * generate_rumble(n_samples, rng)


def generate_low_frequency_noise(n_samples: int, rng: Rng) -> np.ndarray:
    return rng.choice([generate_rumble, generate_wind, generate_engine])(n_samples, rng)


def add_low_frequency_noise(x: np.ndarray, rng: Rng) -> np.ndarray:
    """Add noise up to 40 dB above `x`, but at most 5 dB above it from 500 Hz up, where it would mask."""
    noise = generate_low_frequency_noise(len(x), rng)
    first_bin = 500 * len(x) // RATE
    max_gain = 1.8 * rfft(x)[first_bin:].std() / (rfft(noise)[first_bin:].std() + 1e-9)
    return x + noise * float(min(10 ** (rng.uniform(0, 40) / 20) * x.std() / noise.std(), max_gain))


def simulate_narrow_band(x: np.ndarray, rng: Rng) -> np.ndarray:
    """Simulate an intercom, a megaphone or a radio: distortion, mistuning, fading, static and a band-pass."""
    n_samples, frequencies = len(x), get_frequencies(len(x))
    low = draw_log_uniform(rng, 280, 1100)
    high = rng.uniform(max(1500, 2.2 * low), 3500)
    order = draw_log_uniform(rng, 2, 80)
    gains = compute_rolloff(low / frequencies, order) * compute_rolloff(frequencies / high, order)
    gains *= generate_frequency_response(n_samples, rng, rng.normal(0, 1.5), rng.uniform(0, 5))
    if rng.random() < 0.4:
        x = _distort(x, rng)
    shift_hz = rng.uniform(-250, 400) if rng.random() < 0.3 else 0
    x = irfft(np.roll(rfft(x), round(shift_hz * n_samples / RATE)) * gains, n_samples)
    if rng.random() < 0.55:
        static = (generate_clicks if rng.random() < 0.15 else generate_coloured_noise)(n_samples, rng)
        static = irfft(rfft(static) * gains, n_samples) if rng.random() < 0.75 else static
        x *= np.exp(rng.uniform(0, 0.6) * generate_random_curve(n_samples, rng, draw_log_uniform(rng, 3, 30)))
        x += static * (10 ** (-rng.uniform(2, 30) / 20) * x.std() / (static.std() + 1e-9))
    return _distort(x, rng) if rng.random() < 0.2 else x


def _distort(x: np.ndarray, rng: Rng) -> np.ndarray:
    """Saturate softly or clip, sometimes asymmetrically."""
    x = x * (draw_log_uniform(rng, 0.4, 6) / (x.std() + 1e-9)) + float(rng.choice([0, rng.uniform(0, 0.7)]))
    x = np.tanh(x) if rng.random() < 0.6 else x.clip(-1, 1)
    return x - x.mean()
