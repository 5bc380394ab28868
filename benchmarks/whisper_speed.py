"""Untrained identification beside faster-whisper, on one thread. Run it on an idle machine."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import psutil
import soundfile
from threadpoolctl import threadpool_limits
from timing import Timing, run_cli, time_best, time_once, time_with_memory
from workload import load_samples

import lidframe

RATE, PEER = 16000, "faster-whisper"


def iter_timings(corpus: Path, peer: list[str], directory: Path) -> Iterator[Timing]:
    def write_wav(name: str, samples: np.ndarray) -> Path:
        soundfile.write(directory / f"{name}.wav", samples, RATE)
        return directory / f"{name}.wav"

    def time_peer(*paths: Path) -> tuple[float, float]:
        """Return the peer's median seconds per file, and the seconds of its whole command."""
        started = perf_counter()
        lines = subprocess.run([*peer, *paths], capture_output=True, check=True).stdout.splitlines()
        return median(json.loads(line)["seconds"] for line in lines), perf_counter() - started

    def run_identify(*arguments: object) -> None:
        run_cli(
            "identify", *arguments, *([] if "--model" in arguments else ["--model", "whisper"]), "--jobs", 1
        )

    utterances = lidframe.Corpus.read(corpus).utterances
    audio = [load_samples(utterance, RATE) for utterance in utterances[:: max(len(utterances) // 250, 1)]]
    five_second_clips = sorted(audio, key=lambda x: abs(len(x) - 5 * RATE))[:41]
    clips = [write_wav(str(index), x) for index, x in enumerate(five_second_clips)]
    size = f"a clip of {np.mean([len(x) for x in five_second_clips]) / RATE:.1f} s"
    model = lidframe.Pipeline.from_recipe("whisper")
    model.identify(clips[0])

    peer_clip_seconds = time_peer(*clips[:4])[0]
    yield Timing(
        "Python",
        size,
        time_best(lambda: [model.identify(c) for c in clips]) / len(clips),
        PEER,
        peer_clip_seconds,
    )
    startup_seconds = time_best(run_identify, clips[0])
    yield Timing(
        "command, each further",
        size,
        (time_once(run_identify, *clips) - startup_seconds) / 40,
        PEER,
        peer_clip_seconds,
    )
    yield Timing("whole command", size, startup_seconds, PEER, min(time_peer(clips[0])[1] for _ in range(2)))

    window = np.concatenate(audio)[: 30 * RATE]
    stage_seconds = time_best(model.stages["whisper"].transform_named, [window], ["logits"])
    yield Timing(
        "the `whisper` stage", "30 s", stage_seconds, PEER, time_peer(*[write_wav("window", window)] * 2)[0]
    )
    hour = write_wav("hour", np.resize(np.concatenate(audio), 3600 * RATE))
    yield Timing(
        "Python", "an hour", time_once(model.identify, hour), f"5 clips in {PEER}", 5 * peer_clip_seconds
    )

    model.save(bundle := directory / "bundle.lid", bundle=True)
    for step, flags in (("whole command", []), ("with a bundle", ["--model", bundle])):
        seconds, peak = time_with_memory(run_identify, directory / "window.wav", *flags, include_self=False)
        note = f"peak {peak * 1e3:.0f} MB" + f"; file {bundle.stat().st_size / 1e6:.0f} MB" * bool(flags)
        yield Timing(step, "30 s", seconds, note=note)


def monitor_memory(corpus: Path, n_calls: int, checkpoint: str) -> None:
    """Print the resident memory over calls of distinct lengths from 0.5 to 30 s, most of them short."""
    speech = np.concatenate(
        [load_samples(utterance, RATE) for utterance in lidframe.Corpus.read(corpus).utterances[:20]]
    )
    model = lidframe.Pipeline.from_recipe("whisper", {"whisper.model": checkpoint})
    for call, fraction in enumerate(np.random.default_rng(0).random(n_calls), 1):
        model.identify(speech[: round(0.5 * 60 ** (fraction**3) * RATE)], RATE)
        if call % max(n_calls // 10, 1) == 0:
            print(f"{call} calls: {psutil.Process().memory_info().rss / 1e6:.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a table of clips, many of about 5 s")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with faster-whisper")
    parser.add_argument("--peer-model", default="small", help="its whisper-small, by name or directory")
    parser.add_argument(
        "--memory", type=int, metavar="CALLS", help="instead, monitor memory over this many calls"
    )
    parser.add_argument("--checkpoint", default="openai/whisper-small", help="for --memory")
    arguments = parser.parse_args()
    lidframe.configure(threads=1)
    peer = [
        arguments.peer_python,
        str(Path(__file__).with_name("faster_whisper_peer.py")),
        arguments.peer_model,
    ]
    with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
        if arguments.memory:
            monitor_memory(arguments.corpus, arguments.memory, arguments.checkpoint)
            return
        print(Timing.HEADER)
        for timing in iter_timings(arguments.corpus, peer, Path(directory)):
            print(timing, flush=True)


if __name__ == "__main__":
    main()
