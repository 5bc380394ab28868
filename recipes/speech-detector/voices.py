"""Synthetic voices: text-to-speech, which counts as speech, and a vocoder that speaks or sings a clip."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d, uniform_filter1d
from scipy.signal import istft, stft
from sources import RATE, iter_excerpts

LANGUAGES = "en en-us es de fr it ru pl pt nl tr fi hu cs sv hi ar cmn vi ko el ro id sw fa hy ja ta"
# The voices of the quickstart's test clips (m6, m7, f5) are left for testing.
VARIANTS = "m1 m2 m3 m4 m5 m8 f1 f2 f3 f4 klatt klatt2 klatt3 croak Andy Annie linda max steph whisper"
FLITE_VOICES = ["kal", "kal16", "awb", "rms", "slt"]
_FRAME, _HOP = 256, 64


def synthesise_speech(rng: np.random.Generator) -> np.ndarray:
    """Synthesise numbers and nonsense words with espeak-ng or flite."""

    def draw_word() -> str:
        if rng.random() < 0.3:
            return str(rng.integers(10 ** rng.integers(1, 4)))
        parts = [list("bdfghklmnprstvz"), list("aeiou"), ["", "", "", "n", "s", "r", "l", "t"]]
        return "".join(rng.choice(part) for _ in range(rng.integers(1, 4)) for part in parts)

    text = " ".join(
        draw_word() + rng.choice(["", "", "", "", "", ",", ".", "?"]) for _ in range(rng.integers(2, 9))
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "said.wav")
        if rng.random() < 0.15:
            command = ["flite", "-voice", rng.choice(FLITE_VOICES), "-t", text, "-o", path]
        else:
            voice = f"{rng.choice(LANGUAGES.split())}+{rng.choice(VARIANTS.split())}"
            speed, pitch = rng.integers(110, 230), rng.integers(20, 85)
            command = ["espeak-ng", "-v", voice, "-s", str(speed), "-p", str(pitch), "-w", path, text]
        subprocess.run(command, check=True, capture_output=True)
        return next(iter_excerpts(path))


def increase_tempo(speech: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Increase the tempo without changing the pitch."""
    raw = ["-t", "f32", "-r", str(RATE), "-c", "1", "-"]
    command = ["sox", *raw, *raw, "tempo", "-s", f"{rng.uniform(1.25, 1.9):.2f}"]
    completed = subprocess.run(command, input=(speech / 2).tobytes(), check=True, capture_output=True)
    return np.frombuffer(completed.stdout, np.float32)


def vocode_speech(speech: np.ndarray, rng: np.random.Generator, *, sung: bool) -> np.ndarray:
    """Resynthesise with a new pitch contour. Both classes get vocoded audio, so its artefacts are no cue."""
    power = np.abs(stft(speech, nperseg=_FRAME, noverlap=_FRAME - _HOP)[2]) ** 2
    envelope = np.sqrt(gaussian_filter1d(power, 2.5, axis=0))
    low, high = power[3:40].sum(axis=0), power[70:].sum(axis=0)
    voiced = (low > 2 * high) & (low > 0.01 * np.quantile(low, 0.95))
    is_sustained = uniform_filter1d((voiced & (low > 0.8 * uniform_filter1d(low, 25))).astype(float), 3)
    frame_durations = 1 + is_sustained * (rng.uniform(2.5, 8) if sung else 0)
    frames = (
        np.interp(np.arange(frame_durations.sum()), frame_durations.cumsum(), np.arange(len(frame_durations)))
        .round()
        .astype(int)
    )
    frames = frames[: 12 * RATE // _HOP]
    pitch = np.repeat((_generate_melody if sung else _generate_intonation)(len(frames), rng), _HOP)
    phase = np.cumsum(pitch / RATE) % 1 * np.pi + 1e-6
    pulses = np.sin((2 * (RATE / 2 // pitch) + 1) * phase) / np.sin(phase) - 1
    noise, voicing = rng.standard_normal(len(pitch)), np.repeat(voiced[frames], _HOP)
    source = np.where(voicing, pulses / pulses.std() + rng.uniform(0, 0.3) * noise, noise)
    spectrum = stft(source, nperseg=_FRAME, noverlap=_FRAME - _HOP)[2][:, : len(frames)]
    x = istft(spectrum * envelope[:, frames], nperseg=_FRAME, noverlap=_FRAME - _HOP)[1]
    return x / np.abs(x).max()


def _generate_intonation(n_frames: int, rng: np.random.Generator) -> np.ndarray:
    pitch_drift = gaussian_filter1d(rng.standard_normal(n_frames), rng.uniform(5, 14))
    return 85 * 4 ** rng.random() * 2 ** (pitch_drift / pitch_drift.std() * rng.uniform(0.3, 3.5) / 12)


def _generate_melody(n_frames: int, rng: np.random.Generator) -> np.ndarray:
    notes = np.clip(rng.choice([-5, -3, -2, -1, 0, 1, 2, 3, 4], n_frames).cumsum(), -7, 8)
    lengths = rng.choice([1, 1, 2, 2, 3, 4], n_frames) * rng.integers(22, 50)
    semitones = gaussian_filter1d(np.repeat(notes, lengths)[:n_frames].astype(float), rng.uniform(1, 7))
    vibrato = np.sin(2 * np.pi * rng.uniform(4.5, 7) * np.arange(n_frames) * _HOP / RATE)
    pitch_drift = gaussian_filter1d(rng.standard_normal(n_frames), 8)
    return rng.uniform(140, 420) * 2 ** ((semitones + rng.uniform(0, 0.8) ** 2 * vibrato + pitch_drift) / 12)
