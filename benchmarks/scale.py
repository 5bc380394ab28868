"""Whole runs at a tenth of the papers' scale and at all of it. The large size needs 20 GB of disk."""

import json
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import kaldi
import numpy as np
import soundfile
from acoustic import ACCUMULATE_STATISTICS, get_gmm
from timing import Timing, run_cli, time_once, time_with_memory
from workload import RATE, Workload

import lidframe

_FRONT_END = ["reading", "vad", "mfcc", "rasta", "sdc", "cmvn"]
measure_cli = partial(time_with_memory, run_cli, include_self=False)


def time_training(workload: Workload) -> Iterator[Timing]:
    """The SDTMKL paper's four systems, with eight EM iterations over every frame."""
    count, directory = workload.select_size(880, 8800), workload.directory
    train, test = (
        workload.write_corpus("train", count, 30),
        workload.write_corpus("test", 100, 30, first=count),
    )
    options = "--train", train, "--test", test, "--set", "gsv.max_frames=none"
    seconds, peak = measure_cli("run", "sdtmkl", *options, "--exp", directory / "two", "--jobs", 2)
    stages = json.loads((directory / "two" / "results.json").read_bytes())["stages"]
    note = f"{peak:.1f} GB; front end {sum(stages[name]['seconds'] for name in _FRONT_END):.0f} CPU seconds"
    timing = "run sdtmkl, 2 cores", f"{count / 120:.1f} hours", seconds
    one_pass = None
    if kaldi.INSTALLED:
        model, sample = lidframe.load(directory / "two" / "model.lid"), lidframe.Corpus.read(test)
        kaldi.write_frames([model.embed(utterance, stage="cmvn") for utterance in sample], directory)
        kaldi.write_ubm(get_gmm(model.stages["gsv"]), directory)
        one_pass = time_once(kaldi.run_script, ACCUMULATE_STATISTICS, directory) * count / len(sample)
    yield Timing(*timing, "one Kaldi pass, scaled from a sample", one_pass, note)
    if not workload.large:
        yield Timing(
            *timing,
            "1 core",
            time_once(run_cli, "run", "sdtmkl", *options, "--exp", directory / "one", "--jobs", 1),
        )


def time_encoding(workload: Workload) -> Iterator[Timing]:
    """Time `neural` on local workers and on a Dask cluster, with a small checkpoint to limit the time."""
    count, directory = workload.select_size(240, 2400), workload.directory
    train, test = (
        workload.write_corpus("train", count, 30),
        workload.write_corpus("test", 50, 10, first=count),
    )
    size, run = f"{count / 120:.0f} hours", ["run", "neural", "--train", train, "--test", test]
    run += ["--set", "whisper.model=openai/whisper-base", "--set", "whisper.precision=int8"]

    def run_recipe(name: str, *workers: object) -> tuple[float, str, np.ndarray]:
        options = *run, *workers, "--exp", directory / name
        encoding, frontend_peak = measure_cli(*options, "--stop-stage", "whisper")
        fitting, backend_peak = measure_cli(*options)
        scores = np.genfromtxt(directory / name / "scores/fusion/test.tsv", skip_header=1)[:, 1:]
        return (
            encoding + fitting,
            f"{frontend_peak:.2f} GB in the front end, {backend_peak:.2f} after it",
            scores,
        )

    seconds, note, local_scores = run_recipe("local", "--jobs", 2)
    yield Timing("run neural, 2 cores", size, seconds, note=note)
    if not workload.large:
        yield Timing("run neural, 2 cores", size, seconds, "1 core", run_recipe("one", "--jobs", 1)[0])
    if find_spec("distributed"):
        from distributed import LocalCluster

        with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster:
            dask_seconds, note, scores = run_recipe("dask", "--scheduler", cluster.scheduler_address)
        note += f"; scores differ by {np.abs(scores - local_scores).max():.1g} at most"
        yield Timing("run neural, 2 Dask workers", size, dask_seconds, "2 cores", seconds, note)


def time_identification(workload: Workload) -> Iterator[Timing]:
    count, minutes = workload.select_size((1000, 18), (10_000, 180))
    model, long_recording = workload.directory / "model.lid", workload.directory / "long.wav"
    lidframe.Pipeline.from_recipe("gsv-svm").fit(workload.write_corpus("train", 60, 10)).save(model)
    identify = "identify", "--model", model, workload.write_corpus("archive", count, 10), "--jobs"
    (serial_seconds, peak), parallel_seconds = measure_cli(*identify, 1), time_once(run_cli, *identify, 2)
    note = f"{count * 10 / serial_seconds:.0f} times real time; {peak:.2f} GB"
    yield Timing("identify, 1 core", f"{count} x 10 s", serial_seconds, note=note)
    yield Timing("identify, 2 cores", f"{count} x 10 s", parallel_seconds, "1 core", serial_seconds)
    with soundfile.SoundFile(long_recording, "w", RATE, 1) as file:
        for minute in range(minutes):
            file.write(workload.generate_speech(60, minute))
    seconds, peak = measure_cli("identify", "--model", model, long_recording)
    yield Timing("identify, one recording", f"{minutes} minutes", seconds, note=f"{peak:.2f} GB")
