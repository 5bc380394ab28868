"""Synthetic non-speech: noise, signalling tones, DTMF, modems, hum, chords and sirens."""

import numpy as np
from scipy.fft import irfft, rfft
from scipy.ndimage import uniform_filter1d
from sources import RATE

Rng = np.random.Generator


def draw_log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def generate_random_curve(n_samples: int, rng: Rng, knots: float) -> np.ndarray:
    """Return a piecewise linear curve through about `knots` standard normal values."""
    values = rng.standard_normal(int(knots) + 2)
    return np.interp(np.linspace(0, len(values) - 1, n_samples), np.arange(len(values)), values).astype(
        np.float32
    )


def generate_frequency_response(n_samples: int, rng: Rng, tilt_db: float, ripple_db: float) -> np.ndarray:
    """Return FFT gains with a slope of `tilt_db` per octave and ripple of about `ripple_db`."""
    octaves = np.log2(np.linspace(0.02, 1, n_samples // 2 + 1, dtype=np.float32))
    return np.exp(
        0.115
        * (tilt_db * octaves + ripple_db * generate_random_curve(len(octaves), rng, rng.integers(3, 20)))
    )


def generate_coloured_noise(n_samples: int, rng: Rng) -> np.ndarray:
    gains = generate_frequency_response(n_samples, rng, rng.uniform(-7, 2), rng.choice([0, 2, 6]))
    return irfft(rng.standard_normal(2 * len(gains), np.float32).view(np.complex64) * gains, n_samples)


def generate_modulated_noise(n_samples: int, rng: Rng) -> np.ndarray:
    """Return amplitude-modulated or gated noise."""
    x = generate_coloured_noise(n_samples, rng) * np.exp(
        rng.uniform(0, 1.5) * generate_random_curve(n_samples, rng, draw_log_uniform(rng, 2, 60))
    )
    return x * generate_gate(n_samples, rng) if rng.random() < 0.4 else x


def generate_clicks(n_samples: int, rng: Rng) -> np.ndarray:
    times = np.zeros(n_samples, np.float32)
    times[rng.integers(n_samples, size=int(draw_log_uniform(rng, 1, 200)))] = 1
    ring = generate_coloured_noise(2048, rng) * np.exp(
        -np.arange(2048, dtype=np.float32) / draw_log_uniform(rng, 5, 500)
    )
    return irfft(rfft(times) * rfft(ring, n_samples), n_samples)


def generate_gate(n_samples: int, rng: Rng) -> np.ndarray:
    """Return an on/off gate: regular, irregular or always on."""
    if rng.random() < 0.15:
        return np.ones(n_samples, np.float32)
    on, off = draw_log_uniform(rng, 0.04, 2), draw_log_uniform(rng, 0.03, 2.5)
    lengths = np.tile([on, off], 200) * np.exp(rng.choice([0, 0.5]) * rng.standard_normal(400))
    changes = lengths.cumsum() * RATE - rng.uniform(0, on + off) * RATE
    gate = np.searchsorted(changes, np.arange(n_samples)) % 2 == 0
    return uniform_filter1d(gate.astype(np.float32), int(draw_log_uniform(rng, 1, 400)))


def generate_sine(frequency: np.ndarray) -> np.ndarray:
    return np.sin((2 * np.pi * (np.cumsum(frequency / RATE) % 1)).astype(np.float32))


def generate_harmonics(frequency: np.ndarray, rng: Rng) -> np.ndarray:
    """Harmonics of a moving pitch, by a wavetable: pure, square, sawtooth or anything."""
    orders = np.arange(1, min(max(int(RATE / 2 / frequency.max()), 1), 60) + 1)
    gains = orders ** -rng.uniform(0, 2.5) * np.exp(rng.choice([0, 1]) * rng.standard_normal(len(orders)))
    gains[1::2] *= rng.random() < 0.75
    table = irfft(np.append(0, 1j * gains), 4096).astype(np.float32)
    return table[(np.cumsum(frequency) * (4096 / RATE)).astype(int) % 4096] / table.std()


def generate_signalling(n_samples: int, rng: Rng) -> np.ndarray:
    """Dial, ring, busy and fax tones, and beeps: one to three steady frequencies, in a cadence."""
    first = draw_log_uniform(rng, 300, 2600)
    others = first + rng.uniform(15, 250, rng.choice([0, 0, 1, 1, 2]))
    x = sum(generate_sine(np.full(n_samples, frequency)) for frequency in [first, *others])
    if rng.random() < 0.2:
        x = x * (1 + rng.random() * generate_sine(np.full(n_samples, rng.uniform(10, 50))))
    return x * generate_gate(n_samples, rng)


def generate_dtmf(n_samples: int, rng: Rng) -> np.ndarray:
    """Tones that step in frequency: DTMF's pairs, or single ones, as special-information tones and FSK do."""
    step = int(RATE * draw_log_uniform(rng, *((0.001, 0.01) if rng.random() < 0.2 else (0.07, 0.5))))
    ranges = [(650, 980), (1150, 1700)] if rng.random() < 0.55 else [(400, rng.uniform(900, 2400))]
    choices = [rng.uniform(*frequency, rng.integers(2, 6)) for frequency in ranges]
    x = sum(
        generate_sine(np.repeat(rng.choice(frequency, n_samples // step + 1), step)[:n_samples])
        for frequency in choices
    )
    duty = 1 if step < 100 else rng.uniform(0.3, 1.3)
    return (
        x
        * (np.arange(n_samples) % step < duty * step)
        * (generate_gate(n_samples, rng) if rng.random() < 0.4 else 1)
    )


def generate_hum(n_samples: int, rng: Rng) -> np.ndarray:
    """Mains, or an engine."""
    pitch = rng.choice([50, 60, 100, 120, draw_log_uniform(rng, 25, 300)])
    x = generate_harmonics(
        pitch
        * np.exp(
            rng.choice([0, 0, 0.02, 0.2])
            * generate_random_curve(n_samples, rng, draw_log_uniform(rng, 1, 12))
        ),
        rng,
    )
    return x * np.exp(
        rng.choice([0, 0.5]) * generate_random_curve(n_samples, rng, draw_log_uniform(rng, 1, 30))
    )


def generate_chords(n_samples: int, rng: Rng) -> np.ndarray:
    """A simple synthesiser's chords or tune."""
    step = int(RATE * draw_log_uniform(rng, 0.1, 4))
    roots = draw_log_uniform(rng, 90, 500) * 2 ** (
        np.repeat(rng.integers(0, 13, n_samples // step + 1), step)[:n_samples] / 12
    )
    roots *= 1 + rng.choice([0, 0, 0.01, 0.03]) * generate_sine(np.full(n_samples, rng.uniform(3, 8)))
    notes = [0, rng.choice([3, 4]), 7, rng.choice([10, 12])][: rng.integers(1, 5)]
    pure = rng.random() < 0.3
    x = sum(
        generate_sine(frequency) if pure else generate_harmonics(frequency, rng)
        for frequency in np.outer(2 ** (np.array(notes) / 12), roots)
    )
    note_phase = np.arange(n_samples, dtype=np.float32) % step / step
    envelopes = [1, np.exp(-rng.uniform(1, 8) * note_phase), np.sin(np.pi * note_phase), note_phase < 0.7]
    return x * envelopes[rng.integers(len(envelopes))]


def generate_sweep(n_samples: int, rng: Rng) -> np.ndarray:
    """Sirens, sweeps, whistles, birds and cries: a gliding pitch without moving formants."""
    if rng.random() < 0.5:
        glide = generate_random_curve(n_samples, rng, draw_log_uniform(rng, 2, 60)).clip(-2, 2)
    else:
        glide = (
            4
            * np.abs(
                np.arange(n_samples) / RATE * draw_log_uniform(rng, 0.1, 8) % 1 - rng.choice([0, 0.5, 1])
            )
            - 2
        )
    frequency = (draw_log_uniform(rng, 220, 2500) * np.exp(draw_log_uniform(rng, 0.02, 0.4) * glide)).clip(
        max=3900
    )
    return generate_harmonics(frequency, rng) * generate_gate(n_samples, rng)


NOISES = [
    generate_coloured_noise,
    generate_coloured_noise,
    generate_modulated_noise,
    generate_modulated_noise,
    generate_clicks,
]
TONES = [
    generate_signalling,
    generate_signalling,
    generate_dtmf,
    generate_dtmf,
    generate_hum,
    generate_chords,
    generate_chords,
    generate_sweep,
    generate_sweep,
]
