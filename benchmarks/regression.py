"""Record a model's results, timelines, streams and scores on varied inputs, and compare two recordings.

    python benchmarks/regression.py record TEST.tsv old.json --model gsv-svm --train TRAIN.tsv --save old.lid
    python benchmarks/regression.py record TEST.tsv new.json --model old.lid
    python benchmarks/regression.py compare old.json new.json

It calls only the documented API, so one copy of it runs against any release. Case n depends only on n and the
table, so recordings with different `--count` compare on the cases that they share.
"""

import argparse
import csv
import io
import json
import math
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

import lidframe

#: The operation, the mean seconds of audio, and the number of languages in it.
CASES = [
    ("identify", 1, 1), ("timeline", 30, 2), ("stream", 20, 2), ("identify", 6, 1), ("identify", 45, 2),
    ("scores", 10, 1), ("timeline", 5, 1), ("identify", 12, 2), ("channels", 8, 1), ("identify", 300, 1),
    ("identify", 0, 1), ("timeline", 90, 3), ("stream", 130, 3), ("identify", 20, 1), ("identify", 240, 3),
]  # fmt: skip


def read_clips(table: Path) -> dict[str, list[Path]]:
    """The audio files of each language in a table with the columns `path` and `language`."""
    clips = defaultdict(list)
    with table.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            clips[row["language"]].append(table.parent / row["path"])
    return clips


def make_recording(
    language_clips: list[list[Path]], seconds: float, sample_rate: int, rng: np.random.Generator
) -> np.ndarray:
    """Concatenate clips of the languages in `language_clips` in turn, with random pauses, gain and noise."""
    sample_count, parts, turn_index = round(seconds * sample_rate), [np.empty(0)], 0
    if not sample_count:
        return np.zeros(sample_rate, np.float32)
    while sum(map(len, parts)) < sample_count:
        paths = language_clips[turn_index % len(language_clips)]
        for index in rng.integers(len(paths), size=rng.integers(1, 4)):
            samples, clip_rate = soundfile.read(paths[index], always_2d=True)
            parts.append(soxr.resample(samples[:, 0], clip_rate, sample_rate))
        parts.append(np.zeros(round(rng.choice([0, 0, 0.3, 3]) * sample_rate)))
        turn_index += 1
    samples = np.concatenate(parts)[:sample_count] + rng.choice([0, 1e-3, 1e-2]) * rng.normal(
        size=sample_count
    )
    return (rng.uniform(0.2, 0.9) * samples).astype(np.float32)


def draw_choices(languages: list[str], rng: np.random.Generator) -> dict[str, Any]:
    pair = rng.choice(languages, 2, replace=False).tolist()
    alternatives: list[dict[str, Any]] = [
        {},
        {"languages": languages},
        {"languages": pair},
        {"languages": pair, "open_set": 0},
        {"languages": languages, "open_set": 0.1},
        {"priors": {pair[0]: 0.6}},
        {"min_confidence": 0.8},
    ]
    return alternatives[rng.integers(len(alternatives))]


def follow_stream(stream: Any, samples: np.ndarray, chunk_size: int) -> dict[str, Any]:
    updates = []
    for start in range(0, len(samples), chunk_size):
        result = stream.feed(samples[start : start + chunk_size])
        updates.append([stream.now, result.as_dict(3), [vars(segment) for segment in stream.segments[-2:]]])
    return {"updates": updates, "result": stream.result().as_dict()}


def run_case(model: lidframe.Pipeline, clips: dict[str, list[Path]], index: int, max_seconds: float) -> Any:
    operation, seconds, language_count = CASES[index % len(CASES)]
    rng, languages = np.random.default_rng(index), sorted(clips)
    sample_rate = int(rng.choice([8000, 16000, 44100]))
    language_clips = [clips[language] for language in rng.choice(languages, language_count, replace=False)]
    samples = make_recording(
        language_clips, min(seconds * rng.uniform(0.7, 1.3), max_seconds), sample_rate, rng
    )
    choices = draw_choices(languages, rng)
    match operation:
        case "stream":
            return follow_stream(
                model.stream(sample_rate, **choices), samples, int(rng.integers(4000, 30000))
            )
        case "scores":
            return model.embed(samples, sample_rate, stage=list(model.stages)[-2]).tolist()
        case "channels":
            soundfile.write(file := io.BytesIO(), np.c_[samples, samples[::-1]], sample_rate, format="WAV")
            return [result.as_dict() for result in model.identify(file.getvalue(), channel="each", **choices)]
    budget = [None, None, 10, 30, math.inf][rng.integers(5)]
    timeline = operation == "timeline"
    return model.identify(samples, sample_rate, timeline=timeline, budget=budget, **choices).as_dict()


def record_results(arguments: argparse.Namespace) -> None:
    if arguments.model.endswith(".lid"):
        model = lidframe.load(arguments.model)
    else:
        model = lidframe.Pipeline.from_recipe(arguments.model)
        if arguments.train:
            model.fit(lidframe.Corpus.read(arguments.train))
    if arguments.save:
        model.save(arguments.save)
    clips = {name: paths for name, paths in read_clips(arguments.table).items() if name in model.languages}
    cases = {}
    for index in range(arguments.count):
        started = time.process_time()
        result = run_case(model, clips, index, arguments.max_seconds)
        name = f"{CASES[index % len(CASES)][0]} {index}"
        cases[name] = {"result": result, "cpu_seconds": time.process_time() - started}
    arguments.output.write_text(json.dumps(cases), encoding="utf-8")


def find_differences(old: Any, new: Any, location: str) -> Iterator[tuple[float, str]]:
    """The absolute difference at each leaf. It is infinite where labels, keys or lengths differ."""
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        for key in old:
            yield from find_differences(old[key], new[key], f"{location}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from find_differences(*pair, f"{location}[{index}]")
    elif old == new or repr(old) == repr(new):  # NaN equals NaN here
        yield 0.0, location
    else:
        is_numeric = all(isinstance(value, float) and not math.isnan(value) for value in (old, new))
        yield abs(old - new) if is_numeric else math.inf, f"{location}: {old!s:.60} -> {new!s:.60}"


def compare_results(arguments: argparse.Namespace) -> None:
    old, new = (json.loads(path.read_text(encoding="utf-8")) for path in (arguments.old, arguments.new))
    names_by_operation = defaultdict(list)
    for name in filter(new.__contains__, old):
        names_by_operation[name.split()[0]].append(name)
    print(
        "| Operation | Cases | Changed | Largest difference | CPU seconds, old | New |\n" + "|---" * 6 + "|"
    )
    changes = []
    for operation, names in names_by_operation.items():
        largest = [
            max(find_differences(old[name]["result"], new[name]["result"], name), default=(0.0, name))
            for name in names
        ]
        changed = [location for difference, location in largest if difference > arguments.tolerance]
        times = " | ".join(f"{sum(cases[name]['cpu_seconds'] for name in names):.1f}" for cases in (old, new))
        print(f"| {operation} | {len(names)} | {len(changed)} | {max(largest)[0]:.1e} | {times} |")
        changes += changed
    if changes or not names_by_operation:
        sys.exit("\n".join(changes) or "the two recordings share no case.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    record = commands.add_parser("record")
    record.add_argument("table", type=Path, help="the clips that the inputs are made from")
    record.add_argument("output", type=Path)
    record.add_argument("--model", required=True, help="a recipe, or a .lid file")
    record.add_argument("--train", type=Path, help="a corpus to fit the recipe on")
    record.add_argument("--save", type=Path, help="write the model to this file")
    record.add_argument("--count", type=int, default=300, help="the number of cases")
    record.add_argument("--max-seconds", type=float, default=math.inf, help="the longest input")
    record.set_defaults(run=record_results)
    compare = commands.add_parser("compare")
    compare.add_argument("old", type=Path)
    compare.add_argument("new", type=Path)
    compare.add_argument("--tolerance", type=float, default=1e-6)
    compare.set_defaults(run=compare_results)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
