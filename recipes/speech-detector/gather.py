"""Decode and synthesise the training audio once, into one pool of 8 kHz clips per category."""

import argparse
import csv
import math
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from instruments import render_music
from sources import RATE, iter_excerpts, list_files
from voices import increase_tempo, synthesise_speech, vocode_speech

import lidframe
from lidframe.testing import synthesize_speech

#: Of the five folds of the table of sounds, the fourth is for validation and the fifth for testing.
TRAINING_FOLDS = {"1", "2", "3"}


def is_validation(utterance: lidframe.Utterance) -> bool:
    """Return whether the speaker is in the 10% that are held out for validation."""
    return zlib.crc32((utterance.speaker or utterance.id).encode()) % 10 == 0


def list_sounds(table: Path, folds: set[str]) -> list[Path]:
    with table.open(encoding="utf-8") as file:
        return [
            table.parent / row["path"] for row in csv.DictReader(file, delimiter="\t") if row["fold"] in folds
        ]


def read_clips(paths: Iterable[Path], seconds: float = 20, max_excerpts: int = 1) -> list[np.ndarray]:
    return [x for path in paths for x in iter_excerpts(path, seconds, max_excerpts)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--packages", type=Path, required=True, help="a directory of unpacked packages")
    parser.add_argument("--speech", type=Path, nargs="+", required=True, help="corpora of clean speech")
    parser.add_argument("--sounds", type=Path, required=True, help="a table with `path` and `fold`")
    parser.add_argument("--pools", type=Path, required=True, help="the output directory")
    parser.add_argument("--fraction", type=float, default=1, help="scales the slowest pools' clip counts")
    arguments = parser.parse_args()
    speech_paths = sorted(
        {
            Path(utterance.location)
            for data in arguments.speech
            for utterance in lidframe.Corpus.read(data)
            if not is_validation(utterance)
        }
    )

    def scale_count(count: int) -> int:
        return math.ceil(arguments.fraction * count)

    def draw_speech(rng: np.random.Generator, count: int) -> list[np.ndarray]:
        return read_clips(rng.choice(speech_paths, scale_count(count)))

    generators = {
        "speech": lambda _: read_clips(speech_paths),
        "acted": lambda _: read_clips(list_files(arguments.packages, "speech")),
        "synthesised": lambda rng: [synthesise_speech(rng) for _ in range(scale_count(400))],
        "buzzed": lambda _: [synthesize_speech(3, RATE, 1000 + seed) for seed in range(100)],
        "respoken": lambda rng: [vocode_speech(x, rng, sung=False) for x in draw_speech(rng, 400)],
        "sung": lambda rng: [vocode_speech(x, rng, sung=True) for x in draw_speech(rng, 400)],
        "music": lambda _: read_clips(list_files(arguments.packages, "music"), 12, scale_count(7)),
        "tunes": lambda rng: [
            x
            for font in list_files(arguments.packages, "instruments")
            for x in render_music(font, scale_count(400), rng)
        ],
        "everyday": lambda _: read_clips(list_sounds(arguments.sounds, TRAINING_FOLDS)),
        "effects": lambda _: read_clips(list_files(arguments.packages, "sounds"), 10, 2),
        "hurried": lambda rng: [increase_tempo(x, rng) for x in draw_speech(rng, 1000)],
    }
    arguments.pools.mkdir(parents=True, exist_ok=True)
    for seed, (name, generate) in enumerate(generators.items()):
        if not (path := arguments.pools / f"{name}.npz").exists():
            clips = [np.int16(32767 * x / np.abs(x).max()) for x in generate(np.random.default_rng(seed))]
            np.savez(path, samples=np.concatenate(clips), ends=np.cumsum([len(x) for x in clips]))
            print(f"{name}: {len(clips)} clips, {sum(map(len, clips)) / RATE / 60:.0f} minutes", flush=True)


if __name__ == "__main__":
    main()
