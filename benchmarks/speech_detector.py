"""Detection rates of `vad` on speech and non-speech, and its speed.

DIRECTORY holds the protocols' tables and sounds.tsv; PACKAGES is as in recipes/speech-detector. Without
them, speed is measured. `--use choose` selects the validation data.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from time import process_time

import numpy as np
import soxr
from degraded_speech import CONDITIONS, degrade_clip
from safetensors.numpy import load_file
from scipy.signal import square
from threadpoolctl import threadpool_limits
from workload import QUICKSTART

import lidframe
from lidframe_plugins import Vad
from lidframe_plugins.frontends.vad.frontend import _BASE_WEIGHTS_PATH

sys.path.append(str(Path(__file__).parent.parent / "recipes" / "speech-detector"))
import gather
import sources
import voices

RATE = 16000
Clips = list[np.ndarray]


def read_clips(paths: list[Path], seconds: float = 30, max_excerpts: int = 1) -> Clips:
    return [0.7 * x for path in paths for x in sources.iter_excerpts(path, seconds, max_excerpts, RATE)]


def read_speech(table: Path, count: int, is_validation: bool = False) -> Clips:
    paths = [
        Path(utterance.location)
        for utterance in lidframe.Corpus.read(table)
        if not is_validation or gather.is_validation(utterance)
    ]
    return read_clips(paths[:: -(-len(paths) // count)])


def generate_tones(rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield 10 s of each telephone signalling tone, hum and chord sequence, clean and in noise."""

    def generate_cadence(*parts: tuple[float, list[float]]) -> np.ndarray:
        times = [np.arange(round(seconds * RATE)) / RATE for seconds, _ in parts]
        waves = [
            np.sin(2 * np.pi * np.outer(t, part[1])).sum(1) for t, part in zip(times, parts, strict=True)
        ]
        return np.resize(np.concatenate(waves), 10 * RATE)

    def generate_dtmf(on: float, off: float) -> np.ndarray:
        keys = zip(rng.choice([697, 770, 852, 941], 40), rng.choice([1209, 1336, 1477], 40), strict=True)
        return generate_cadence(*(part for key in keys for part in [(on, list(key)), (off, [])]))

    time = np.arange(10 * RATE) / RATE
    signals = [generate_dtmf(on, off) for on in (0.05, 0.1, 0.2, 0.4) for off in (0.05, 0.1, 0.3)]
    signals += [
        generate_cadence((0.5, [1100]), (3, [])),
        generate_cadence((3, [2100]), (0.075, [])),
        generate_cadence((1, [350, 440])),
    ]
    signals += [np.sin(2 * np.pi * np.repeat(rng.choice([1650, 1850], 3019), 53).cumsum() / RATE)]  # V.21
    signals += [generate_cadence((2, [440, 480]), (4, [])), generate_cadence((1, [425]), (4, []))]
    signals += [generate_cadence((0.4, [400, 450]), (0.2, []), (0.4, [400, 450]), (2, []))]
    signals += [
        generate_cadence((on, hertz), (on, [])) for on in (0.25, 0.5) for hertz in ([480, 620], [425])
    ]
    signals += [generate_cadence((0.33, [950]), (0.33, [1400]), (0.33, [1800]), (1, []))]
    signals += [
        generate_cadence((0.274, [913.8]), (0.274, [1370.6]), (0.38, [1776.7]), (off, [])) for off in (0, 4)
    ]
    signals += [
        generate_cadence((1, list(mains * np.arange(1, n)))) for mains in (50, 60) for n in (2, 6, 30)
    ]
    signals += [square(2 * np.pi * mains * time) for mains in (50, 60)]
    for seconds in (0.25, 0.5, 1, 2):
        for overtones in ([1], [1, 2, 3, 4]):
            chords = 196 * 2 ** ((rng.integers(12, size=(20, 1)) + np.array([0, 4, 7])) / 12)
            signals += [
                generate_cadence(*((seconds, list(np.outer(chord, overtones).ravel())) for chord in chords))
            ]
    for x in signals:
        for noise in (0, 0.03):
            yield (0.5 * (x / np.abs(x).max() + noise * rng.standard_normal(len(x)))).astype(np.float32)


def iter_conditions(directory: Path, packages: Path, split: str) -> Iterator[tuple[str, Clips, Clips | None]]:
    """Yield each condition's name, its clips and, if they hold speech, the time-aligned clean speech."""
    rng, is_validation = np.random.default_rng(0), split == "choose"
    music = read_clips(sources.list_files(packages, "music", split), 20, 5 if is_validation else 12)
    sounds = read_clips(gather.list_sounds(directory / "sounds.tsv", {"4" if is_validation else "5"}))
    yield "Music, 20 s", music, None
    yield "Environmental sounds, 5 s", sounds, None
    yield "Sound effects", read_clips(sources.list_files(packages, "sounds", split)), None
    yield "Tones, hum and chords, 10 s", list(generate_tones(rng)), None
    clean = read_speech(directory / f"wide-{'train' if is_validation else 'test'}.tsv", 280, is_validation)
    yield "Common Voice", clean, clean
    others = {"FLEURS": "world", "Accented English": "accents", "Telephone prompts": "twelve-telephone"}
    for name, table in ({} if is_validation else others | {"Noisy GSM line": "transfer-test"}).items():
        yield name, (clips := read_speech(directory / f"{table}.tsv", 210)), clips
    yield (
        "espeak-ng",
        (clips := read_speech(QUICKSTART.with_stem("train" if is_validation else "test"), 45)),
        clips,
    )

    def generate_noise(n: int) -> np.ndarray:
        spectrum = np.fft.rfft(rng.standard_normal(n))
        return np.fft.irfft(spectrum / np.linspace(0.01, 1, len(spectrum)) ** rng.choice([0, 0.5, 1]), n)

    def draw_clip(clips: Clips, n: int) -> np.ndarray:
        return np.resize(clips[rng.integers(len(clips))], n)

    def match_level(other: np.ndarray, x: np.ndarray) -> np.ndarray:
        return (other * x.std() / (other.std() + 1e-9)).astype(np.float32)

    yield "In noise at 0 dB", [x + match_level(generate_noise(len(x)), x) for x in clean], clean
    yield "In music at 0 dB", [x + match_level(draw_clip(music, len(x)), x) for x in clean], clean
    yield (
        "In environmental sounds at 0 dB",
        [x + match_level(draw_clip(sounds, len(x)), x) for x in clean],
        clean,
    )
    beep = np.sin(2 * np.pi * 1000 * np.arange(RATE // 2) / RATE).astype(np.float32)
    clean_clips = [np.append(0 * beep, x) for x in clean]
    yield "40 dB below a beep before it", [np.append(beep, x / 100) for x in clean], clean_clips
    one_second_clips = [x[(start := max(np.abs(x).argmax() - RATE // 2, 0)) : start + RATE] for x in clean]
    yield "One second of speech", one_second_clips, one_second_clips
    for condition in CONDITIONS:
        yield condition, [degrade_clip(x, condition, rng) for x in clean[::2]], clean[::2]
    non_speech = music[::3] + sounds
    conditions = zip(non_speech, cycle(CONDITIONS))
    yield "Music and sounds in those conditions", [degrade_clip(*pair, rng) for pair in conditions], None


def run_silero(python: Path, task: str, clips: Clips) -> list | dict:
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, *clips)
        command = [python, Path(__file__).with_name("silero.py"), task, file.name]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def detect_speech(clips: Clips, python: Path | None) -> dict[str, list]:
    """Return each detector's speech intervals in each clip."""
    base = Vad(sample_rate=RATE, hysteresis=0, suppress_rumble=False)
    base.set_state({"weights_": load_file(_BASE_WEIGHTS_PATH)})
    detectors = {"`vad`": Vad(sample_rate=RATE), "Base weights": base}
    intervals = {name: [vad.cut_audio(x)[1] for x in clips] for name, vad in detectors.items()}
    return intervals | ({"Silero": run_silero(python, "spans", clips)} if python else {})


def measure_overlap(first: list, second: list) -> float:
    """Return the seconds that two lists of each clip's disjoint intervals have in common."""
    pairs = zip(first, second, strict=True)
    return sum(max(min(b, d) - max(a, c), 0) for left, right in pairs for a, b in left for c, d in right)


def format_detection_rates(detected: list, reference: list | None) -> str:
    """Format the percentage of clips with speech, and the percentage of `reference` time that is detected."""
    cell = f"{100 * np.mean([len(spans) > 0 for spans in detected]):.1f}"
    if reference is None:
        return cell
    return (
        f"{cell} ({100 * measure_overlap(detected, reference) / measure_overlap(reference, reference):.1f})"
    )


def print_accuracy(rows: list[tuple[str, Clips, Clips | None]], python: Path | None) -> None:
    clips = {id(x): x for _, mixed, clean_clips in rows for x in mixed + (clean_clips or [])}
    intervals = detect_speech(list(clips.values()), python)
    detectors = [dict(zip(clips, spans, strict=True)) for spans in intervals.values()]
    print(f"| Material | Clips | {' | '.join(intervals)} |")
    for name, mixed, clean_clips in rows:
        changed = clean_clips is not None and clean_clips is not mixed
        cells = [
            format_detection_rates(
                [spans[id(x)] for x in mixed], [spans[id(x)] for x in clean_clips] if changed else None
            )
            for spans in detectors
        ]
        print(f"| {name} | {len(mixed)} | {' | '.join(cells)} |")


def print_meeting_accuracy(rttm_path: Path, python: Path | None) -> None:
    """Print how much annotated speech and other time is kept, in the WAV files beside `rttm_path`."""
    masks: dict[str, np.ndarray] = {}
    for fields in map(str.split, rttm_path.read_text("utf-8").splitlines()):
        start, end = np.cumsum([round(float(seconds) * RATE) for seconds in fields[3:5]])
        masks.setdefault(fields[1], np.zeros(30 * RATE, bool))[start:end] = True
    reference = [np.diff(np.pad(mask, 1)).nonzero()[0].reshape(-1, 2) / RATE for mask in masks.values()]
    speech_seconds = measure_overlap(reference, reference)
    clips = read_clips([rttm_path.with_name(f"{name}.wav") for name in masks])
    for name, detected in detect_speech(clips, python).items():
        hit_seconds = measure_overlap(detected, reference)
        false_rate = (measure_overlap(detected, detected) - hit_seconds) / (30 * len(masks) - speech_seconds)
        print(f"{name}: {hit_seconds / speech_seconds:.1%} of the speech, {false_rate:.1%} of the rest")


def print_errors(model_file: Path, directory: Path, packages: Path) -> None:
    """Print a model's error on `five`: alone, after hold music, and after synthetic singing over music."""
    model, corpus = lidframe.load(model_file), lidframe.Corpus.read(directory / "five-test.tsv")
    speech, rng = read_clips([Path(utterance.location) for utterance in corpus]), np.random.default_rng(0)
    music = read_clips(sorted(packages.glob("asterisk-moh-opsound-wav/**/*.wav")), 20, 20)
    lyrics = [soxr.resample(x, RATE, sources.RATE) for x in speech[:: len(speech) // 20]]
    sung = [soxr.resample(voices.vocode_speech(x, rng, sung=True), sources.RATE, RATE) for x in lyrics]
    songs = [
        0.4 * (accompaniment + np.resize(x * accompaniment.std() / x.std(), len(accompaniment)))
        for accompaniment, x in zip(music, sung, strict=False)
    ]
    references = np.array([utterance.language for utterance in corpus])
    for name, intros in {"alone": [np.zeros(0)], "after hold music": music, "after a song": songs}.items():
        joined = (np.append(intros[n % len(intros)], x).astype(np.float32) for n, x in enumerate(speech))
        is_wrong = references != np.array([model.identify(x, RATE).language for x in joined])
        error = np.mean([is_wrong[references == language].mean() for language in corpus.languages])
        print(f"Speech {name}: {error:.1%}")


def print_rumble_errors(directory: Path, clip_count: int) -> None:
    """Print the default model's errors with and without the rumble filter, on the clips that it changes."""
    models = [
        lidframe.Pipeline.from_recipe("pretrained", {"vad.suppress_rumble": on}) for on in (True, False)
    ]
    corpus, rng = list(lidframe.Corpus.read(directory / "wide-test.tsv")), np.random.default_rng(0)
    clips = read_clips([Path(utterance.location) for utterance in corpus])
    vads = [model.stages["vad"] for model in models]
    clean = [(x, u.language) for x, u in zip(clips, corpus, strict=True) if u.language in models[0].languages]
    conditions = zip(
        clean[:: len(clean) // clip_count][:clip_count], cycle(["In a car", "In wind", "In hum"])
    )
    trials = {
        f"Clean clips that it changes, of {len(clean)}": [
            (x, language) for x, language in clean if not np.array_equal(*(v.transform_one(x) for v in vads))
        ],
        "In a car, wind or hum": [
            (degrade_clip(x, name, rng), language) for (x, language), name in conditions
        ],
    }
    for name, pairs in trials.items():
        errors = [sum(model.identify(x, RATE).language != label for x, label in pairs) for model in models]
        print(f"{name}: {len(pairs)} clips, {errors[0]} errors with the filter and {errors[1]} without")


def print_speed(python: Path | None) -> None:
    speech = np.concatenate(read_speech(QUICKSTART, 100))
    for seconds in (5, 30):
        clips = list(np.resize(speech, (300 // seconds, seconds * RATE)))
        vad_seconds = {}
        for rate in (8000, RATE):
            vad, audio, times = Vad(sample_rate=rate), [soxr.resample(x, RATE, rate) for x in clips], []
            for _ in range(5):
                started = process_time()
                vad.transform(audio)
                times.append(process_time() - started)
            vad_seconds[rate] = min(times)
            print(f"{seconds} s clips at {rate} Hz: {300 / vad_seconds[rate]:.0f} times real time")
        for name, peer_seconds in (run_silero(python, "speed", clips) if python else {}).items():
            print(
                f"  Silero, {name}: {300 / peer_seconds:.0f}; "
                f"vad is {peer_seconds / vad_seconds[RATE]:.1f} times as fast"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("packages", type=Path, nargs="?")
    parser.add_argument("--use", choices=["test", "choose"], default="test")
    parser.add_argument(
        "--silero", type=Path, metavar="PYTHON", help="of the environment that has silero-vad"
    )
    parser.add_argument("--model", type=Path, help="trained on `five`: give its errors after music instead")
    parser.add_argument("--rttm", type=Path, help="the speech in 30 s recordings: measure on those instead")
    parser.add_argument("--rumble", type=int, metavar="CLIPS", help="give the default model's errors instead")
    arguments = parser.parse_args()
    if arguments.rttm:
        print_meeting_accuracy(arguments.rttm, arguments.silero)
    elif arguments.rumble:
        print_rumble_errors(arguments.directory, arguments.rumble)
    elif arguments.model:
        print_errors(arguments.model, arguments.directory, arguments.packages)
    elif arguments.directory:
        print_accuracy(
            list(iter_conditions(arguments.directory, arguments.packages, arguments.use)), arguments.silero
        )
    else:
        with threadpool_limits(1):
            print_speed(arguments.silero)
