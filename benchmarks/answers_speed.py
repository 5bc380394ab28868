"""CPU seconds by length of speech, beside faster-whisper's, on one thread. Run it on an idle machine."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import process_time

import numpy as np
import psutil
import soundfile
from conversations import RATE, SpeechSampler, apply_telephone_band
from threadpoolctl import threadpool_limits

import lidframe
from lidframe.identification.models import resolve_model

PEER_WINDOW_SECONDS, CALL_SECONDS = 30, 60


def time_peer(python: str, model: str, samples: np.ndarray) -> float:
    """The least CPU seconds of its one window, which costs the same for any length of speech."""
    with tempfile.TemporaryDirectory() as directory:
        soundfile.write(path := Path(directory, "clip.wav"), samples, RATE)
        command = [python, Path(__file__).with_name("faster_whisper_peer.py"), model, path, path, path]
        lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    return min(json.loads(line)["seconds"] for line in lines)


def time_each(function: Callable[[np.ndarray], object], recordings: list[np.ndarray]) -> np.ndarray:
    times = [process_time()]
    for samples in recordings:
        function(samples)
        times.append(process_time())
    return np.diff(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="clips in many of the model's languages")
    parser.add_argument("--model", help="a model.lid or a recipe, if not the default")
    parser.add_argument(
        "--count", type=int, default=30, help="clips of 5 s; there are fewer of each longer kind"
    )
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with faster-whisper")
    parser.add_argument("--peer-model", default="small", help="its whisper-small, by name or directory")
    options = parser.parse_args()
    lidframe.configure(threads=1)
    threadpool_limits(1)
    model = resolve_model(options.model, None, ())
    sampler = SpeechSampler(options.table, model.languages)

    def draw_recordings(seconds: float, divisor: int) -> list[np.ndarray]:
        languages = sampler.draw_languages(min(max(options.count // divisor, 1), len(sampler.clips)))
        return [sampler.draw_speech(language, seconds) for language in languages]

    def draw_conversations(seconds: int) -> list[np.ndarray]:
        turns = ([(name, 15) for name in sampler.draw_languages(2)] * (seconds // 30) for _ in range(2))
        return [sampler.draw_conversation(each, pause=0.3).samples[: seconds * RATE] for each in turns]

    def stream_call(samples: np.ndarray) -> None:
        list(map(model.stream(8000).feed, samples.reshape(-1, 160)))

    model.embed(warm_up := draw_recordings(5, options.count)[0], RATE)  # opens every layer
    peer_seconds = time_peer(options.peer_python, options.peer_model, warm_up)
    print("| Speech | Recordings | Mean seconds | Times as fast: mean | Median | Best |\n" + "|---" * 6 + "|")
    for name, recordings, is_timeline in (
        ("5 s", draw_recordings(5, 1), False),
        ("12 s", draw_recordings(12, 2), False),
        ("30 s", draw_recordings(30, 3), False),
        ("The timeline of 2 minutes", draw_conversations(120), True),
    ):
        times = time_each(
            lambda x, timeline=is_timeline: model.identify(x, RATE, timeline=timeline), recordings
        )
        window_count = len(recordings[0]) / RATE / PEER_WINDOW_SECONDS if is_timeline else 1
        ratios = window_count * peer_seconds / np.array([times.mean(), np.median(times), times.min()])
        print(f"| {name} | {len(times)} | {times.mean():.3g} |", *(f"{x:.1f} |" for x in ratios), flush=True)
    calls = [(apply_telephone_band(x) * 16000).astype(np.int16) for x in draw_conversations(CALL_SECONDS)]
    print(f"\nLive calls a core: {CALL_SECONDS / time_each(stream_call, calls).mean():.1f}")
    print(f"faster-whisper: {peer_seconds:.3g} s. Memory: {psutil.Process().memory_info().rss / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
