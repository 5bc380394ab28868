"""Print Markdown tables for the DFE and SDTMKL systems, for docs/results.md.

DIRECTORY holds NAME-train.tsv and NAME-test.tsv for each protocol. Stages are cached under --exp.
"""

import argparse
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from scipy.signal import butter, fftconvolve, hilbert, sosfilt
from workload import load_samples

import lidframe
from lidframe import TARGET, Corpus, Utterance
from lidframe.evaluation.bootstrap import compare_systems
from lidframe.evaluation.metrics import Trials
from lidframe.experiment.sweep_tables import build_interval_table
from lidframe_plugins import Vad

#: CORAL in place of NAP, on the supervector and on all inputs; and SDTMKL's kernels with equal weights.
WITH_CONTROLS = """
extends = "sdtmkl-whisper"
stage = [
    { use = "sdtmkl", name = "equal", input = ["normalize", "layers"], n_steps = 0 },
    { use = "coral", name = "aligned", input = "normalize" },
    { use = "svm", name = "coral" },
    { use = "coral", name = "aligned-layers", input = "layers" },
    { use = "sdtmkl", name = "coral-sdtmkl", input = ["aligned", "aligned-layers"] },
]
set.equal = { parts = [1, 12], degrees = [] }
set.coral-sdtmkl = { parts = [1, 12], degrees = [] }
"""


@dataclass
class Protocols:
    directory: Path
    exp: Path
    jobs: int
    source_clips: int | None
    test_clips: int | None
    max_seconds: float | None
    label_counts: list[int]

    def read_splits(self, protocol: str) -> tuple[Corpus, Corpus]:
        return Corpus.read(self.directory / f"{protocol}-train.tsv"), Corpus.read(
            self.directory / f"{protocol}-test.tsv"
        )

    def print_sweep(
        self, title: str, recipe: Any, train: Corpus, test: Corpus, metric: str = "error", **settings: Any
    ) -> None:
        exp, cache = self.exp / title, self.exp / "cache"
        summary = lidframe.sweep(
            recipe, train, test, exp=exp, cache=cache, jobs=self.jobs, metric=metric, **settings
        )
        table = build_interval_table(summary, metric)
        print_markdown(title, table.header, table.rows)


def print_markdown(title: str, header: list[str], rows: list[list[str]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n{title}\n", *(f"| {' | '.join(cells)} |" for cells in lines), sep="\n", flush=True)


def sweep_five(protocols: Protocols) -> None:
    for recipe in ("dfe", "phonotactic"):
        protocols.print_sweep(f"{recipe}-five", recipe, *protocols.read_splits("five"))


def sweep_twelve(protocols: Protocols) -> None:
    for recipe in ("dfe", "phonotactic"):
        protocols.print_sweep(f"{recipe}-twelve", recipe, *protocols.read_splits("twelve"), join=[3, 10, 30])


def sweep_orders(protocols: Protocols) -> None:
    protocols.print_sweep("dfe-orders", "dfe", *protocols.read_splits("five"), vary={"ngrams.order": [2, 4]})


def sweep_ways(protocols: Protocols) -> None:
    settings = {"ways": [2, 3, 9, 12], "subsets": 3, "join": [3, 30], "options": {"ngrams.order": 4}}
    protocols.print_sweep("dfe-ways", "dfe", *protocols.read_splits("twelve"), **settings)


def sweep_tuning(protocols: Protocols) -> None:
    vary = {"ipa.alternatives": [False, True], "dfe-projection.criterion": ["error", "information"]}
    for protocol in ("five", "twelve"):
        protocols.print_sweep(f"dfe-tuning-{protocol}", "dfe", *protocols.read_splits(protocol), vary=vary)


def sweep_transfer(protocols: Protocols) -> None:
    train, test = protocols.read_splits("transfer")
    protocols.print_sweep("sdtmkl-whisper", "sdtmkl-whisper", train, test)
    protocols.print_sweep("sdtmkl-whisper-durations", "sdtmkl-whisper", train, test, "eer", join=[30, 10, 3])


def sweep_cepstra(protocols: Protocols) -> None:
    for recipe in ("sdtmkl", "sdtmkl-paper"):
        protocols.print_sweep(recipe, recipe, *protocols.read_splits("transfer"), "eer")


def compare_under_mismatch(protocols: Protocols, channel: str) -> None:
    """Pass `transfer`'s target speakers through `channel`, and label few or none of their clips."""
    source, target, test = build_mismatched_splits(protocols, channel)
    (recipe := protocols.exp / channel / "with-controls.toml").write_text(WITH_CONTROLS, encoding="utf-8")
    conditions = {f"{count}-labelled": hide_labels(target, count) for count in protocols.label_counts}
    conditions["unbalanced"] = hide_labels(unbalance_languages(target), 0)
    test_size = f"{len(test)} test clips of {len({utterance.speaker for utterance in test})} speakers"
    for name, clips in conditions.items():
        train, exp = Corpus([*source, *clips], "train"), protocols.exp / f"{channel}-{name}"
        results = lidframe.run(
            recipe, train, test, exp=exp, cache=protocols.exp / "cache", jobs=protocols.jobs
        )
        sizes = f"{len(source)} source, {len(clips)} target and {test_size}"
        print_comparison(f"{exp.name}: {sizes}", results.get_trials(channel), "nap-sdtmkl")


def print_comparison(title: str, systems: dict[str, Trials], proposed: str) -> None:
    """Each system's error, its p against the first, and the change that `proposed` makes from it."""
    rows = []
    for name, metrics in compare_systems(systems).items():
        error = "{:.1f} ({:.1f} to {:.1f})".format(
            *100 * np.array([metrics["error"], *metrics["intervals"]["error"]])
        )
        paired = compare_systems({"reference": systems[name], proposed: systems[proposed]})[proposed]
        rows.append([name, error, format_difference(metrics), format_difference(paired) * (name != proposed)])
    print_markdown(title, ["system", "Error, %", f"Change from {rows[0][0]}", f"Change to {proposed}"], rows)


def format_difference(metrics: dict[str, Any]) -> str:
    if "differences" not in metrics:
        return ""
    difference = metrics["differences"]["error"]
    change, low, high = 100 * np.array([difference["change"], *difference["interval"]])
    return f"{change:+.1f} ({low:+.1f} to {high:+.1f}), p = {difference['p']:.2g}"


def build_mismatched_splits(
    protocols: Protocols, channel: str
) -> tuple[list[Utterance], list[Utterance], Corpus]:
    """The clean source clips, and the target's training and test clips after `channel`."""
    clean_train, clean_test = (
        [replace(utterance, limit=protocols.max_seconds) for utterance in corpus]
        for corpus in protocols.read_splits("five")
    )
    in_target = {Path(u.location).stem for u in protocols.read_splits("transfer")[0] if u.domain == TARGET}
    source = [replace(u, domain="source") for u in clean_train if Path(u.location).stem not in in_target]
    source = sample_per_language(source, lambda _: protocols.source_clips or len(source))
    clean_test = sample_per_language(clean_test, lambda _: protocols.test_clips or len(clean_test))
    transmit = partial(write_received_clip, channel=channel, directory=protocols.exp / channel)
    target = [transmit(u) for u in clean_train if Path(u.location).stem in in_target]
    # Clips in which no speech is found would be errors for every method alike.
    vad, sample_count = Vad(sample_rate=16000), protocols.max_seconds and round(16000 * protocols.max_seconds)
    test = (
        u for u in map(transmit, clean_test) if len(vad.transform_one(load_samples(u, 16000)[:sample_count]))
    )
    return source, target, Corpus(test, channel)


def sample_per_language(clips: list[Utterance], get_count: Callable[[str], int]) -> list[Utterance]:
    """A fixed random choice of up to `get_count(language)` clips of each language, in their own order."""
    counts, selected = Counter[str](), []
    for index in np.random.default_rng(0).permutation(len(clips)):
        counts[language := clips[index].language] += 1
        selected += [index] if counts[language] <= get_count(language) else []
    return [clips[index] for index in sorted(selected)]


def hide_labels(clips: list[Utterance], labelled_count: int) -> list[Utterance]:
    labelled = set(sample_per_language(clips, lambda _: labelled_count))
    return [clip if clip in labelled else replace(clip, language="") for clip in clips]


def unbalance_languages(clips: list[Utterance]) -> list[Utterance]:
    """Keep all of the first language's clips, half of the second's, a quarter of the third's, and so on."""
    totals = sorted(Counter(clip.language for clip in clips).items())
    counts = {language: math.ceil(total / 2**index) for index, (language, total) in enumerate(totals)}
    return sample_per_language(clips, counts.__getitem__)


def write_received_clip(utterance: Utterance, channel: str, directory: Path) -> Utterance:
    simulate, rate = {"radio": (simulate_radio, 8000), "room": (simulate_room, 16000)}[channel]
    x = load_samples(utterance, rate)
    y = simulate(x, rate, np.random.default_rng(len(x)))
    directory.mkdir(parents=True, exist_ok=True)
    soundfile.write(path := directory / f"{utterance.id}.wav", 0.9 * y / np.abs(y).max(), rate)
    return replace(utterance, audio=path, domain=TARGET)


def simulate_radio(x: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Single sideband with a 250 Hz offset, clipping and fading, in a 500 to 2,400 Hz band."""
    time = np.arange(len(x)) / rate
    shifted = (hilbert(np.tanh(x / x.std())) * np.exp(2j * np.pi * 250 * time)).real
    fading = 1 + 0.5 * np.sin(2 * np.pi * rng.uniform(0.3, 1) * time)
    received = shifted * fading + 0.15 * shifted.std() * rng.standard_normal(len(x))
    return sosfilt(butter(4, [500, 2400], "bandpass", fs=rate, output="sos"), received)


def simulate_room(x: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    """A distant microphone: RT60 of 0.6 to 1 s, 3 dB more reverberant than direct, pink noise at 10 dB."""
    time = np.arange(rate) / rate
    response = rng.standard_normal(rate) * 10 ** (-3 * time / rng.uniform(0.6, 1))
    response *= 10 ** (3 / 20) / np.linalg.norm(response)
    response[0] = 1
    received = fftconvolve(x, response)[: len(x)]
    frequencies = np.fft.rfftfreq(len(x), 1 / rate).clip(min=50)
    noise = np.fft.irfft(np.fft.rfft(rng.standard_normal(len(x))) / np.sqrt(frequencies), len(x))
    return received + noise * 10 ** (-10 / 20) * received.std() / noise.std()


def main() -> None:
    parts = {
        "five": sweep_five,
        "twelve": sweep_twelve,
        "orders": sweep_orders,
        "ways": sweep_ways,
        "tuning": sweep_tuning,
        "transfer": sweep_transfer,
        "radio": partial(compare_under_mismatch, channel="radio"),
        "room": partial(compare_under_mismatch, channel="room"),
        "cepstra": sweep_cepstra,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--exp", type=Path, default=Path("exp/papers"))
    parser.add_argument("--jobs", type=int, default=-1)
    mismatch = parser.add_argument_group("radio and room")
    mismatch.add_argument("--source-clips", type=int, help="source clips per language; by default, all")
    mismatch.add_argument("--test-clips", type=int, help="test clips per language; by default, all")
    mismatch.add_argument("--max-seconds", type=float, help="cut every clip to this duration")
    mismatch.add_argument(
        "--label-counts",
        nargs="+",
        type=int,
        default=[0, 2, 5, 30],
        help="labelled target clips per language",
    )
    arguments = vars(parser.parse_args())
    for name in arguments.pop("only"):
        parts[name](Protocols(**arguments))


if __name__ == "__main__":
    main()
