"""A model whose correct results are known exactly: each language is a pitch, and silence is no speech."""

from typing import ClassVar

import numpy as np

import lidframe

RATE = 8000
PITCHES = {"de": 400, "en": 800, "es": 1200, "fr": 1600, "zh": 2000}
_FRAME_SIZE = RATE // 50
#: The duration in seconds of each input that has been encoded.
encoded_durations = []


class EnergyVad(lidframe.Frontend):
    gives: ClassVar = "audio"

    def cut_audio(self, x):
        frames = x[: len(x) // _FRAME_SIZE * _FRAME_SIZE].reshape(-1, _FRAME_SIZE)
        is_loud = frames.std(axis=1) > 0.01
        edges = np.flatnonzero(np.diff(is_loud, prepend=False, append=False))
        return frames[is_loud].ravel(), edges.reshape(-1, 2) * _FRAME_SIZE / RATE


class CheapPitch(lidframe.Frontend):
    """The fraction of the power at each pitch."""

    gives: ClassVar = "vectors"
    sample_rate: int = RATE

    def transform_one(self, x):
        encoded_durations.append(len(x) / RATE)
        frames = x[: len(x) // _FRAME_SIZE * _FRAME_SIZE].reshape(-1, _FRAME_SIZE)
        power = np.abs(np.fft.rfft(frames)[:, np.array([*PITCHES.values()]) // 50]) ** 2
        return power.sum(axis=0) / (power.sum() + 1e-9)


class Pitch(CheapPitch):
    costly: ClassVar = True


class PitchBackend(lidframe.Backend):
    pretrained: ClassVar = True

    def prepare(self):
        self.classes_ = np.array([*PITCHES])

    def language_scores(self, X):
        return 10 * np.asarray(X)


def build_tone_model(*stages):
    stages = stages or (EnergyVad(), Pitch(), PitchBackend())
    return lidframe.Pipeline(stages, plugins=[EnergyVad, CheapPitch, Pitch, PitchBackend])


SAMPLED, EXHAUSTIVE = build_tone_model(), build_tone_model(EnergyVad(), CheapPitch(), PitchBackend())


def measure_encoding(function, *args, **options):
    """The function's result, and the seconds of audio that it encoded."""
    encoded_durations.clear()
    return function(*args, **options), sum(encoded_durations)


def synthesize_turns(*turns):
    """Turns of (language, seconds). None is silence, and a dictionary mixes languages at these powers."""
    parts = []
    for language, seconds in turns:
        powers = language if isinstance(language, dict) else {language: 1} if language else {}
        cycle = sum(
            (
                np.sqrt(power) * np.sin(2 * np.pi * PITCHES[name] * np.arange(_FRAME_SIZE) / RATE)
                for name, power in powers.items()
            ),
            np.zeros(_FRAME_SIZE),
        )
        parts.append(np.tile(np.float32(0.3) * cycle.astype(np.float32), round(seconds * 50)))
    return np.concatenate(parts)


def get_intervals(segments):
    return [[segment.start, segment.end] for segment in segments]


def get_languages(segments):
    return [segment.language for segment in segments]
