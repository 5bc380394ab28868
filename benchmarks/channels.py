"""The default rule for channels, on layouts built from real speech.

    python benchmarks/channels.py TABLE SOUNDS [--pairs 40] [--identify 0] [--model FILE]

TABLE is a corpus of short clips, and SOUNDS a table whose `path` column lists sounds without speech. For each
condition it prints how often the rule reads the right channels; and for the first `--identify` pairs,
how often the answer has exactly the right languages, by default and with `channel="mix"`. Then it times
ordinary stereo against `channel="mix"`.
"""

import argparse
import csv
import io
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from time import process_time
from typing import NamedTuple

import numpy as np
import soundfile
import soxr
from scipy.signal import fftconvolve

import lidframe
from lidframe.audio.channels import ChannelSelector
from lidframe.engine.source import SpeechDetector

RATE = 16000
_MIN_CLIP_SECONDS, _MAX_CLIP_SECONDS = 4, 9
#: The smallest share at which a language counts as reported.
_MIN_SHARE = 0.2


class Condition(NamedTuple):
    """The rule should read `expected_channels`, and find the languages of the first `speaker_count` clips."""

    name: str
    channels: list[np.ndarray]
    expected_channels: list[int | None]
    speaker_count: int = 1


def set_level(samples: np.ndarray, level_db: float = 0) -> np.ndarray:
    return samples * 0.01 / samples.std() * 10 ** (level_db / 20)


def read_samples(path: Path) -> np.ndarray:
    samples, rate = soundfile.read(path, always_2d=True)
    return set_level(soxr.resample(samples.mean(axis=1), rate, RATE))


def delay_samples(samples: np.ndarray, seconds: float) -> np.ndarray:
    return np.pad(samples, (round(seconds * RATE), 0))[: len(samples)]


def add_reverberation(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """RT60 is 0.6 s, and the reverberation is 8 dB above the direct sound."""
    time = np.arange(round(0.6 * RATE)) / RATE
    response = rng.standard_normal(len(time)) * 10 ** (-3 * time / 0.6)
    response *= 10 ** (8 / 20) / np.linalg.norm(response)
    response[0] = 1
    return set_level(fftconvolve(samples, response)[: len(samples)])


def build_conditions(
    first: np.ndarray, second: np.ndarray, sounds: list[np.ndarray], rng: np.random.Generator
) -> Iterator[Condition]:
    def draw_sound(level_db: float) -> np.ndarray:
        return set_level(np.resize(sounds[rng.integers(len(sounds))], len(first)), level_db)

    def add_noise(samples: np.ndarray, level_db: float = -35) -> np.ndarray:
        return samples + set_level(rng.standard_normal(len(samples)), level_db)

    yield Condition("stereo: one channel inverted", [add_noise(first, -10), add_noise(-first, -10)], [None])
    yield Condition("stereo: spaced microphones", [add_reverberation(first, rng) for _ in range(2)], [None])
    yield Condition(
        "stereo: other sounds on each side, -3 dB", [first + draw_sound(-3) for _ in range(2)], [None]
    )
    yield Condition("a sound on the other channel, +18 dB", [draw_sound(18), first], [1])
    yield Condition("its copy on the other channel, under a sound", [first + draw_sound(10), first], [1])
    bass = set_level(np.sin(2 * np.pi * 50 * np.arange(len(first)) / RATE), 18)
    surround = [draw_sound(6), draw_sound(6), first, bass, draw_sound(12), np.resize(second, len(first))]
    yield Condition("5.1: effects, and speech behind", surround, [2])
    left, right = (clip[: min(len(first), len(second))] for clip in (first, second))
    for name, gain in {
        "dual mono": 0,
        "dual mono: crosstalk, -20 dB": 0.1,
        "dual mono: crosstalk, -12 dB": 0.25,
    }.items():
        yield Condition(name, [left + gain * right, right + gain * left], [0, 1], 2)
    caller, callee = np.r_[first, 0 * second], np.r_[0 * first, second]
    for name, transform in {
        "call: crosstalk, -12 dB": lambda samples: 0.25 * samples,
        "call: echo after 0.25 s, -18 dB": lambda samples: 0.125 * delay_samples(samples, 0.25),
        "two microphones in a room, -15 dB": lambda samples: 0.125 * add_reverberation(samples, rng),
    }.items():
        channels = [add_noise(caller + transform(callee)), add_noise(callee + transform(caller))]
        yield Condition(name, channels, [0, 1], 2)


def draw_pairs(
    corpus: lidframe.Corpus, count: int, rng: np.random.Generator
) -> Iterator[list[lidframe.Utterance]]:
    clips = [u for u in corpus if _MIN_CLIP_SECONDS <= soundfile.info(u.audio).duration <= _MAX_CLIP_SECONDS]
    for _ in range(count):
        first = clips[rng.integers(len(clips))]
        others = [clip for clip in clips if clip.language != first.language]
        yield [first, others[rng.integers(len(others))]]


def print_accuracy(
    model: lidframe.Pipeline,
    pairs: list[list[lidframe.Utterance]],
    sounds: list[np.ndarray],
    identified_count: int,
) -> None:
    detector, rng = SpeechDetector.from_graph(model.scorer.graph), np.random.default_rng(0)
    counts: dict[str, Counter[str | None]] = {}
    for index, pair in enumerate(pairs):
        first, second = (read_samples(Path(clip.location)) for clip in pair)
        for name, channels, expected_channels, speaker_count in build_conditions(first, second, sounds, rng):
            samples, count = np.column_stack(channels).astype(np.float32), counts.setdefault(name, Counter())
            signals = ChannelSelector(detector).select_signals([samples], RATE)
            count["channels"] += [signal.channel for signal in signals] == expected_channels
            expected = {
                lidframe.find_language(clip.language, model.languages) for clip in pair[:speaker_count]
            }
            for channel in (None, "mix") if index < identified_count else ():
                shares = model.identify(samples, RATE, channel=channel).shares
                count[channel] += {
                    language for language in shares if shares[language] >= _MIN_SHARE
                } == expected
    print(
        f"| Condition | Right channels of {len(pairs)} | Right languages of {identified_count} | With mix |"
    )
    print("|---" * 4 + "|")
    for name, count in counts.items():
        print(f"| {name} | {count['channels']} | {count[None]} | {count['mix']} |")


def print_speed(model: lidframe.Pipeline, speech: np.ndarray) -> None:
    """The least CPU time of three, on a 48 kHz WAV file."""
    rng = np.random.default_rng(0)
    print(f"\n| Stereo, {len(speech) / RATE:.0f} s | Seconds | With `mix` |\n" + "|---" * 3 + "|")
    for name, channels in {
        "panned": [speech, 0.7 * speech],
        "spaced microphones": [add_reverberation(speech, rng) for _ in range(2)],
    }.items():
        soundfile.write(
            file := io.BytesIO(), soxr.resample(np.column_stack(channels), RATE, 48000), 48000, format="WAV"
        )
        seconds: dict[str | None, list[float]] = {None: [], "mix": []}
        for channel in [None, "mix"] * 3:
            start_time = process_time()
            model.identify(file.getvalue(), channel=channel)
            seconds[channel].append(process_time() - start_time)
        print(f"| {name} | {min(seconds[None]):.3f} | {min(seconds['mix']):.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("sounds", type=Path)
    parser.add_argument("--pairs", type=int, default=40)
    parser.add_argument("--identify", type=int, default=0)
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    model = lidframe.load(arguments.model)
    pairs = list(draw_pairs(lidframe.Corpus.read(arguments.table), arguments.pairs, np.random.default_rng(0)))
    with arguments.sounds.open(encoding="utf-8") as file:
        sounds = [
            read_samples(arguments.sounds.parent / row["path"])
            for row in csv.DictReader(file, delimiter="\t")
        ]
    print_accuracy(model, pairs, sounds, min(arguments.identify, len(pairs)))
    print_speed(model, read_samples(Path(pairs[0][0].location)))


if __name__ == "__main__":
    main()
