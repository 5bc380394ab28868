"""Print the cost of shards: time against loose files, the time to the first answer, and peak memory."""

import argparse
import io
import json
import math
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterable
from itertools import batched, cycle, islice
from pathlib import Path
from time import process_time

import numpy as np
import pyarrow
import pyarrow.parquet
import soundfile

import lidframe

_CORPUS = Path(__file__).parent.parent / "recipes" / "quickstart" / "corpus" / "train.tsv"
_ROW_GROUP_SIZE = 1000
#: Runs in a new process, and prints the seconds from a loaded model to the first answer, and the peak MB.
_JOB = """
import json, pathlib, sys, time
import lidframe
model_path, clip, shard, output, sample_count = sys.argv[1:]
model = lidframe.load(model_path or None)
model.identify(clip)
started, first_seconds = time.perf_counter(), None

def record_answer(result):
    global first_seconds
    first_seconds = first_seconds or time.perf_counter() - started
    if result.row + 1 >= int(sample_count):
        sys.exit()

try:
    lidframe.identify(shard, model, output=output, on_answer=record_answer)
finally:
    status = pathlib.Path("/proc/self/status").read_text()
    print(json.dumps([first_seconds, int(status.split("VmHWM:")[1].split()[0]) / 1000]))
"""


def write_shard(path: Path, clips: Iterable[tuple[str, bytes]]) -> Path:
    """Write (suffix, content) pairs as labelled samples, in the format that `path` names."""
    samples = ((f"{index:09d}", suffix, content) for index, (suffix, content) in enumerate(clips))
    if path.suffix == ".parquet":
        audio_type = pyarrow.struct({"bytes": pyarrow.binary(), "path": pyarrow.string()})
        schema = pyarrow.schema({"audio": audio_type, "language": pyarrow.string()})
        with pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=False) as writer:
            for group in batched(samples, _ROW_GROUP_SIZE, strict=False):
                audio = [{"bytes": content, "path": key + suffix} for key, suffix, content in group]
                writer.write_table(pyarrow.table({"audio": audio, "language": ["en"] * len(group)}, schema))
        return path
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for key, suffix, content in samples:
            for name, member in [(f"{key}.json", b'{"language": "en"}'), (key + suffix, content)]:
                (header := tarfile.TarInfo(name)).size = len(member)
                archive.addfile(header, io.BytesIO(member))
    return path


def measure_cpu_seconds(
    model: lidframe.Pipeline, inputs: dict[str, Path], repeat_count: int
) -> dict[str, float]:
    """The inputs take turns, so that a busy machine slows all of them alike."""
    seconds = dict.fromkeys(inputs, math.inf)
    for _ in range(repeat_count):
        for name, path in inputs.items():
            started = process_time()
            lidframe.identify(path, model, on_answer=lambda result: None)
            seconds[name] = min(seconds[name], process_time() - started)
    return seconds


def run_job(model_path: str, clip: Path, shard: Path, sample_count: int) -> list[float]:
    output = shard.with_name(f"{shard.name}.tsv")
    arguments = map(str, [model_path, clip, shard, output, sample_count])
    return json.loads(subprocess.check_output([sys.executable, "-c", _JOB, *arguments]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="", help="a model.lid; by default, the default model")
    parser.add_argument("--corpus", type=Path, default=_CORPUS, help="audio files; by default, quickstart's")
    parser.add_argument("--clips", type=int, default=100, help="clips to time; 0 skips the times")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--samples", type=int, default=2000, help="for memory, against a tenth; 0 skips it")
    parser.add_argument("--formats", default="tar,tar.gz,parquet")
    options = parser.parse_args()
    lidframe.configure(threads=1)
    paths = [Path(utterance.location) for utterance in lidframe.Corpus.read(options.corpus)]
    clips = [(path.suffix, path.read_bytes()) for path in islice(cycle(paths), options.clips)]
    formats = options.formats.split(",")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        if clips:
            inputs = {"loose files": directory / "loose"}
            inputs["loose files"].mkdir()
            for index, (suffix, content) in enumerate(clips):
                (directory / "loose" / f"{index:09d}{suffix}").write_bytes(content)
            inputs |= {name: write_shard(directory / f"clips.{name}", clips) for name in formats}
            seconds = measure_cpu_seconds(lidframe.load(options.model or None), inputs, options.repeats)
            print(f"| {len(clips)} clips as | CPU seconds | Ratio | First answer, s |\n|---|---|---|---|")
            print(f"| loose files | {seconds['loose files']:.2f} | 1 | |")
            for name in formats:
                shard = write_shard(directory / f"large.{name}", islice(cycle(clips), 5000))
                first_seconds, _ = run_job(options.model, paths[0], shard, 1)
                ratio = seconds[name] / seconds["loose files"]
                print(f"| {name} | {seconds[name]:.2f} | {ratio:.3f} | {first_seconds:.2f} |", flush=True)
        if options.samples:
            # Memory depends on the number of samples. These have no speech, so that the model takes no time.
            soundfile.write(file := io.BytesIO(), np.zeros(160), 16000, format="WAV")
            counts = [options.samples // 10, options.samples]
            print(
                f"\n| One shard, to a table | Peak MB for {counts[0]:,} | for {counts[1]:,} |\n|---|---|---|"
            )
            for name in formats:
                shards = {
                    n: write_shard(directory / f"{n}.{name}", [(".wav", file.getvalue())] * n) for n in counts
                }
                peaks = [run_job(options.model, paths[0], shard, n)[1] for n, shard in shards.items()]
                print(f"| {name} | {peaks[0]:.0f} | {peaks[1]:.0f} |", flush=True)


if __name__ == "__main__":
    main()
