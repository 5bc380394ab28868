"""Adverse conditions for measuring and testing `vad`, at 16 kHz. They share no code with its training."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, signal

RATE = 16000
Rng = np.random.Generator


def apply_butterworth(x: np.ndarray, order: int, cutoff_hz: float | list[float], kind: str) -> np.ndarray:
    return signal.sosfilt(signal.butter(order, cutoff_hz, kind, fs=RATE, output="sos"), x)


def add_noise(x: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    return x + noise * (x.std() / noise.std() * 10 ** (-snr_db / 20))


def generate_low_noise(length: int, cutoff_hz: float, rng: Rng) -> np.ndarray:
    noise = apply_butterworth(rng.standard_normal(length + RATE), 4, cutoff_hz, "lowpass")[RATE:]
    return noise / noise.std()


def remove_voicing(x: np.ndarray, rng: Rng) -> np.ndarray:
    """Excite each 20 ms frame's linear predictor with noise, and remove the bass."""
    order, hop = rng.integers(12, 21), 160
    window, output = signal.get_window("hann", 2 * hop), np.zeros(len(x))
    frames = np.lib.stride_tricks.sliding_window_view(np.diff(x, prepend=0), 2 * hop)[::hop] * window
    autocorrelations = np.fft.irfft(np.abs(np.fft.rfft(frames, 512)) ** 2)[:, : order + 1]
    for index, lags in enumerate(autocorrelations):
        lags[0] = lags[0] * (1 + 1e-5) + 1e-14
        predictor = linalg.solve_toeplitz(lags[:-1], lags[1:], check_finite=False)
        excitation = rng.standard_normal(4 * hop) * np.sqrt(lags[0] - predictor @ lags[1:])
        frame = signal.lfilter([1], np.append(1, -predictor), excitation)[2 * hop :]
        output[index * hop : (index + 2) * hop] += frame * np.sqrt(window)
    output = signal.lfilter([1], [1, -rng.uniform(0.5, 0.98)], output)
    output = apply_butterworth(output, 2, rng.uniform(200, 500), "highpass")
    return add_noise(output, rng.standard_normal(len(x)), rng.uniform(20, 50))


def simulate_room(x: np.ndarray, rng: Rng) -> np.ndarray:
    """An RT60 of 0.4 to 1.5 s, 5 to 20 dB above the direct sound, and ventilation at 8 to 25 dB SNR."""
    length = int(rng.uniform(0.4, 1.5) * RATE)
    decay = np.geomspace(1, 1e-3, length)
    response = decay * apply_butterworth(rng.standard_normal(length), 1, 1500, "lowpass")
    response += 0.2 * decay**2 * rng.standard_normal(length)
    response[0] = np.linalg.norm(response) * 10 ** (-rng.uniform(5, 20) / 20)
    noise = apply_butterworth(rng.standard_normal(len(x)), 1, rng.uniform(50, 400), "lowpass")
    return add_noise(signal.fftconvolve(x, response)[: len(x)], noise, rng.uniform(8, 25))


def add_engine(x: np.ndarray, rng: Rng) -> np.ndarray:
    """Road noise under 60 to 160 Hz and an accelerating engine, 15 to 30 dB above the speech."""
    phase = 2 * np.pi * np.cumsum(rng.uniform(20, 45) * np.linspace(1, rng.uniform(1, 1.4), len(x))) / RATE
    engine = sum(np.sin(np.float32(n * phase)) / n for n in range(1, 6))
    noise = rng.random() * engine + generate_low_noise(len(x), rng.uniform(60, 160), rng)
    return add_noise(x, noise, -rng.uniform(15, 30))


def add_wind(x: np.ndarray, rng: Rng) -> np.ndarray:
    """Gusts under 60 to 140 Hz, 15 to 30 dB above the speech."""
    gusts = np.exp(rng.uniform(0.3, 0.9) * generate_low_noise(len(x), rng.uniform(1, 4), rng))
    return add_noise(x, gusts * generate_low_noise(len(x), rng.uniform(60, 140), rng), -rng.uniform(15, 30))


def add_hum(x: np.ndarray, rng: Rng) -> np.ndarray:
    """3 to 10 harmonics of 50 or 60 Hz, 10 to 28 dB above the speech."""
    phase = np.float32(2 * np.pi * (rng.choice([50, 60]) * np.arange(len(x)) / RATE % 1))
    hum = sum(np.sin(n * phase + rng.uniform(0, 7)) / n for n in range(1, rng.integers(4, 12)))
    return add_noise(x, hum, -rng.uniform(10, 28))


def apply_narrow_band(x: np.ndarray, rng: Rng) -> np.ndarray:
    """Keep 700 to 2,300 Hz with 120 dB of stop-band attenuation, as `sox IN OUT sinc 700-2300` does."""
    taps = signal.firwin(321, [700, 2300], window=("kaiser", 12.3), pass_zero=False, fs=RATE)
    return np.round(signal.oaconvolve(x, taps, "same") * 32768) / 32768


def simulate_intercom(x: np.ndarray, rng: Rng) -> np.ndarray:
    """An overdriven amplifier and a small, resonant loudspeaker."""
    x = apply_butterworth(x, 2, 300, "highpass")
    x = np.clip(x / x.std() * rng.uniform(0.5, 3), -1, 1)
    x += 3 * signal.lfilter(*signal.iirpeak(rng.uniform(900, 2200), 4, fs=RATE), x)
    x = apply_butterworth(x, 6, [rng.uniform(450, 900), rng.uniform(2000, 3000)], "bandpass")
    return add_noise(x, rng.standard_normal(len(x)), rng.uniform(20, 40))


def simulate_radio(x: np.ndarray, rng: Rng) -> np.ndarray:
    """Single sideband, mistuned by up to 300 Hz, with fading and static at 5 to 20 dB SNR."""
    time = np.arange(len(x)) / RATE
    x = (signal.hilbert(x) * np.exp(2j * np.pi * rng.uniform(-150, 300) * time)).real
    x *= 1 + 0.6 * np.sin(2 * np.pi * rng.uniform(0.2, 1.5) * time)
    band = [rng.uniform(300, 600), rng.uniform(2200, 2900)]
    x, static = (apply_butterworth(y, 5, band, "bandpass") for y in (x, rng.standard_normal(len(x))))
    return add_noise(x, static, rng.uniform(5, 20))


CONDITIONS: dict[str, Callable[[np.ndarray, Rng], np.ndarray]] = {
    "Whispered": remove_voicing,
    "Distant and reverberant": simulate_room,
    "In a car": add_engine,
    "In wind": add_wind,
    "In hum": add_hum,
    "700 to 2,300 Hz": apply_narrow_band,
    "Intercom": simulate_intercom,
    "Radio": simulate_radio,
}


def degrade_clip(x: np.ndarray, condition: str, rng: Rng) -> np.ndarray:
    """Return `x` in one of `CONDITIONS`, time-aligned, as float32 with a peak of 0.7."""
    x = CONDITIONS[condition](x, rng)
    return (0.7 / np.abs(x).max() * x).astype(np.float32)
