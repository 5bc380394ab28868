"""The number of workers for a job: one, unless the job is long enough to amortize their start-up."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lidframe.audio.decode import measure_duration
from lidframe.audio.shards import ShardSample
from lidframe.audio.sources import count_bytes, get_file_path
from lidframe.corpus.utterance import Utterance, group_by_recording
from lidframe.engine.graph import Graph
from lidframe.errors import AudioError
from lidframe.runtime.workers import ENCODER_WORKER_BYTES, WORKER_BYTES, resolve_job_count

#: Workers take a second or two to start, so a job with less CPU time than this stays in the process.
_MIN_PARALLEL_CPU_SECONDS = 5.0
#: Orders of magnitude, in CPU seconds: to open a file, and for a second of audio without and with an encoder.
_FILE_COST, _AUDIO_SECOND_COST, _ENCODER_SECOND_COST = 0.004, 1 / 1000, 1 / 50
SAMPLE_SIZE = 16
_DEFAULT_DURATION = 10.0


def estimate_sample_count(shards: Sequence[Path], first_utterances: Sequence[Utterance]) -> int:
    """Divide the size of `shards` by that of the first samples, since counting would read them all."""
    samples = [u.audio for u in first_utterances if isinstance(u.audio, ShardSample)]
    sizes, total_bytes = [], sum(path.stat().st_size for path in shards if os.path.isfile(path))  # noqa: PTH113
    for sample in samples[:SAMPLE_SIZE]:
        with suppress(AudioError):
            sizes.append(sample.size or count_bytes(sample))
    return round(total_bytes * len(sizes) / sum(sizes)) if any(sizes) else 0


def choose_job_count(
    utterances: Sequence[Utterance], graph: Graph, max_speech_seconds: float = math.inf, total: int = 0
) -> int:
    """`max_speech_seconds` limits what an encoder reads. `utterances` may be the first few of `total`."""
    total = max(total, len(utterances))
    recording_count = len(group_by_recording(utterances)) + total - len(utterances)
    if recording_count < 2 or graph.takes != "audio":
        return 1
    sample = utterances[:: math.ceil(len(utterances) / SAMPLE_SIZE)]
    threshold = _MIN_PARALLEL_CPU_SECONDS * len(sample) / total
    cpu_seconds = _FILE_COST * len(sample)
    for utterance in sample:
        if cpu_seconds < threshold:
            seconds = _estimate_duration(utterance, (threshold - cpu_seconds) / _AUDIO_SECOND_COST)
            cpu_seconds += seconds * _AUDIO_SECOND_COST
            cpu_seconds += graph.has_encoder * min(seconds, max_speech_seconds) * _ENCODER_SECOND_COST
    if cpu_seconds < threshold:
        return 1
    worker_bytes = ENCODER_WORKER_BYTES if graph.has_encoder else WORKER_BYTES
    return min(resolve_job_count(None, worker_bytes), recording_count)


def _estimate_duration(utterance: Utterance, max_seconds: float) -> float:
    """Probing would consume a pipe or run a command, so those get a default."""
    if utterance.end is not None:
        return utterance.end - utterance.start
    with suppress(AudioError, OSError):
        if utterance.audio and (file := get_file_path(utterance.audio)) and file.is_file():
            return measure_duration(utterance.audio, utterance.track, max_seconds)
    return _DEFAULT_DURATION
