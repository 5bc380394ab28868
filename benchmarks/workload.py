"""Benchmark inputs: recordings concatenated from a corpus's clips, and synthetic vectors."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

import lidframe
from lidframe.audio.decode import decode, resample
from lidframe_plugins import Cmvn, Mfcc, Sdc

QUICKSTART = Path(__file__).parent.parent / "recipes" / "quickstart" / "corpus" / "train.tsv"
RATE = 8000


def load_samples(utterance: lidframe.Utterance, rate: int) -> np.ndarray:
    blocks = list(decode(Path(utterance.location)))
    return resample(np.concatenate([block.samples[:, 0] for block in blocks]), blocks[0].rate, rate)


@dataclass
class Workload:
    """Generates inputs from `corpus`, and writes temporary files to `directory`."""

    corpus: Path
    directory: Path
    large: bool

    def select_size[T](self, small: T, large: T) -> T:
        return large if self.large else small

    def generate_speech(self, seconds: float, index: int = 0, rate: int = RATE) -> np.ndarray:
        """Concatenate one language's clips, with a speed perturbation and noise seeded by `index`."""
        rng, clips = np.random.default_rng(index), self._clips[self.get_language(index)]
        parts: list[np.ndarray] = []
        while sum(map(len, parts)) < 1.2 * seconds * RATE:
            parts.append(clips[rng.integers(len(clips))])
        x = soxr.resample(np.concatenate(parts), RATE * rng.uniform(0.9, 1.1), rate)[: round(seconds * rate)]
        return 0.5 * x + np.float32(rng.uniform(1e-4, 2e-3)) * rng.standard_normal(len(x), np.float32)

    def get_language(self, index: int) -> str:
        return list(self._clips)[index % len(self._clips)]

    def write_corpus(self, name: str, count: int, seconds: float, first: int = 0) -> Path:
        """Write a corpus of 8 kHz WAV files, one in eleven in the target domain, and return its table."""
        utterances = []
        for index in range(first, first + count):
            soundfile.write(
                path := self.directory / f"{index}.wav", self.generate_speech(seconds, index), RATE
            )
            labels = self.get_language(index), f"{name}-{index // 10}", "source" if index % 11 else "target"
            utterances.append(lidframe.Utterance(f"u{index:06d}", *labels, audio=path))
        lidframe.Corpus(utterances).write(self.directory / f"{name}.tsv")
        return self.directory / f"{name}.tsv"

    def generate_frames(self, count: int, seconds: float) -> list[np.ndarray]:
        """Return shifted delta cepstra with 56 columns."""
        return Cmvn().transform(
            Sdc().transform(Mfcc().transform([self.generate_speech(seconds, n) for n in range(count)]))
        )

    @cached_property
    def _clips(self) -> dict[str, list[np.ndarray]]:
        clips = defaultdict(list)
        for utterance in lidframe.Corpus.read(self.corpus):
            clips[utterance.language].append(load_samples(utterance, RATE))
        return clips


def generate_vectors(n_vectors: int, n_features: int, n_classes: int) -> tuple[Any, np.ndarray]:
    """Return vectors of about unit length, in overlapping classes, with strong nuisance directions."""
    rng, labels = np.random.default_rng(0), np.arange(n_vectors) % n_classes
    means = rng.standard_normal((n_classes, n_features), np.float32) * min(0.1, 8 / n_features**0.5)
    nuisance = rng.standard_normal((60, n_features), np.float32) / np.arange(3, 63, dtype=np.float32)[:, None]
    X = rng.standard_normal((n_vectors, n_features), np.float32)
    for start in range(0, n_vectors, 500):
        block = labels[start : start + 500]
        X[start : start + 500] += means[block] + rng.standard_normal((len(block), 60), np.float32) @ nuisance
    X /= n_features**0.5
    return X, labels
