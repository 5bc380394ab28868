"""The default model's time and memory beside `whisper`'s, on one thread. Run it on an idle machine."""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import soundfile
from threadpoolctl import threadpool_limits
from timing import run_cli, time_once, time_with_memory
from workload import load_samples

import lidframe

SAMPLE_RATE, RECIPES = 16000, ("whisper", "pretrained")


def print_comparison(name: str, baseline: float, fused: float) -> None:
    print(f"| {name} | {baseline:.3g} | {fused:.3g} | {fused / baseline:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a table of clips, many of about 5 s")
    utterances = lidframe.Corpus.read(parser.parse_args().corpus).utterances
    audio = [
        load_samples(utterance, SAMPLE_RATE) for utterance in utterances[:: max(len(utterances) // 100, 1)]
    ]
    clips = sorted(audio, key=lambda x: abs(len(x) - 5 * SAMPLE_RATE))[:20]
    lidframe.configure(threads=1)
    models = [lidframe.Pipeline.from_recipe(name) for name in RECIPES]
    print("| What | `whisper` | `pretrained` | Ratio |\n" + "|---" * 4 + "|")
    # Interleaved, so that both meet the same load. The first clip opens the sessions.
    seconds = [[time_once(model.identify, x, SAMPLE_RATE) for model in models] for x in clips[:13]]
    print_comparison("A clip of 5 s in Python, seconds", *np.mean(seconds[1:], axis=0))
    with tempfile.TemporaryDirectory() as directory:
        soundfile.write(path := Path(directory, "clip.wav"), clips[0], SAMPLE_RATE)
        commands = [("identify", path, "--model", name, "--jobs", 1) for name in RECIPES]
        runs = [[time_with_memory(run_cli, *each, include_self=False) for each in commands] for _ in range(3)]
    best = np.min(runs, axis=0)
    print_comparison("A whole command on that clip, seconds", *best[:, 0])
    print_comparison("Its peak memory, GB", *best[:, 1])
    corpus = lidframe.Corpus.from_lists(clips, ["qaa"] * len(clips), sample_rate=SAMPLE_RATE)
    with warnings.catch_warnings(action="ignore", category=lidframe.LidframeWarning):
        print(f"Enrolling {len(clips)} such clips: {time_once(models[1].enroll, corpus):.1f} s")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
