"""Synthetic conversations with reference language segments, concatenated from a table's clips."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from pathlib import Path

import numpy as np
import soxr
from workload import load_samples

import lidframe
from lidframe import Segment, Utterance
from lidframe.corpus.languages import find_language

RATE = 16000
_FRAME_SAMPLES = RATE // 50
_CLIP_PAUSE = np.zeros(RATE // 5, np.float32)


@dataclass(frozen=True)
class Conversation:
    samples: np.ndarray
    turns: list[Segment]

    @property
    def shares(self) -> dict[str | None, float]:
        seconds: dict[str | None, float] = defaultdict(float)
        for turn in self.turns:
            seconds[turn.language] += turn.end - turn.start
        return {
            language: language_seconds / sum(seconds.values())
            for language, language_seconds in seconds.items()
        }


class SpeechSampler:
    """Draws speech from the clips of `table` whose language is in `known_languages`."""

    def __init__(self, table: Path, known_languages: Sequence[str], seed: int = 0) -> None:
        self.rng = np.random.default_rng(seed)
        self.clips: dict[str, list[Utterance]] = defaultdict(list)
        for utterance in lidframe.Corpus.read(table):
            if label := find_language(utterance.language, known_languages):
                self.clips[label].append(utterance)

    def draw_languages(self, count: int, candidates: Sequence[str] = ()) -> list[str]:
        return [str(name) for name in self.rng.choice(sorted(candidates or self.clips), count, replace=False)]

    def cycle_languages(self, count: int, candidates: Sequence[str] = ()) -> Iterator[str]:
        """Yield `count` languages, round-robin."""
        return (name for name, _ in zip(cycle(sorted(candidates or self.clips)), range(count)))

    def draw_speech(self, language: str, seconds: float) -> np.ndarray:
        """Concatenate exactly `seconds` of speech, speaker by speaker, with short pauses between clips."""
        clips = self.clips[language]
        shuffled = [clips[index] for index in self.rng.permutation(len(clips))]
        speaker_order = list(Counter(clip.speaker for clip in shuffled))
        parts: list[np.ndarray] = []
        for clip in cycle(sorted(shuffled, key=lambda clip: speaker_order.index(clip.speaker))):
            parts += [_load_trimmed(clip), _CLIP_PAUSE]
            if sum(map(len, parts)) >= seconds * RATE + len(_CLIP_PAUSE):
                break
        return np.concatenate(parts)[: round(seconds * RATE)]

    def draw_conversation(self, turns: Sequence[tuple[str, float]], pause: float = 0.0) -> Conversation:
        """Concatenate turns of (language, seconds), each followed by `pause` seconds of silence."""
        silence = np.zeros(round(pause * RATE), np.float32)
        starts = np.cumsum([0, *(seconds + pause for _, seconds in turns)]).tolist()
        return Conversation(
            np.concatenate([part for turn in turns for part in (self.draw_speech(*turn), silence)]),
            [
                Segment(start, start + seconds, name)
                for start, (name, seconds) in zip(starts, turns, strict=False)
            ],
        )


def apply_telephone_band(samples: np.ndarray) -> np.ndarray:
    """Resample to 8 kHz and band-pass to 300 to 3,400 Hz."""
    from scipy.signal import butter, sosfilt

    band = butter(4, [300, 3400], "bandpass", fs=8000, output="sos")
    narrowband: np.ndarray = sosfilt(band, soxr.resample(samples, RATE, 8000)).astype(np.float32)
    return narrowband


def add_noise(samples: np.ndarray, snr_db: float, rng: np.random.Generator) -> np.ndarray:
    from scipy.signal import lfilter

    noise = lfilter([1], [1, -rng.uniform(0, 0.95)], rng.standard_normal(len(samples)))
    noisy: np.ndarray = samples + noise * samples.std() / noise.std() * 10 ** (-snr_db / 20)
    return noisy.astype(np.float32)


@cache
def _load_trimmed(clip: Utterance) -> np.ndarray:
    """Load `clip` without leading and trailing silence. Energy decides, to be independent of the VAD."""
    samples = load_samples(clip, RATE)
    energy = (
        samples[: len(samples) // _FRAME_SAMPLES * _FRAME_SAMPLES].reshape(-1, _FRAME_SAMPLES).var(axis=1)
    )
    is_loud = energy > max(np.quantile(energy, 0.95) / 300, np.quantile(energy, 0.1) * 4)
    speech_frames = np.flatnonzero(np.convolve(is_loud, np.ones(5), "valid") == 5)
    return (
        samples[speech_frames[0] * _FRAME_SAMPLES : (speech_frames[-1] + 5) * _FRAME_SAMPLES]
        if len(speech_frames)
        else samples
    )
