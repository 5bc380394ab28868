"""A worker's task: run per-utterance stages over one shard, and store the target outputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from lidframe.cache.store import require_entry
from lidframe.cache.windows import WindowCache
from lidframe.corpus.utterance import Utterance
from lidframe.engine.forward import ForwardPass
from lidframe.engine.graph import SOURCE
from lidframe.engine.rows import CROP, Rows
from lidframe.engine.source import SpeechDetector, read_recording_rows
from lidframe.storage.archive import compute_digest
from lidframe.training.stored import LazyGraph

READING = "reading"
_CROP_PROBABILITY = 0.25
_MIN_CROP_SECONDS = 1.0


@dataclass(frozen=True)
class ExtractionContext:
    """The settings that all shards share. `kind` is the kind of the data."""

    graph: LazyGraph
    languages: Sequence[str]
    kind: str
    source_rate: int
    augment_seed: int | None
    cropped: bool
    window_cache: WindowCache
    speech_detector: SpeechDetector | None


@dataclass(frozen=True)
class ShardTask:
    """Compute `targets` from `stored`, or else from `recordings`. Both dictionaries map outputs to keys."""

    targets: dict[str, str]
    stored: dict[str, str]
    recordings: Sequence[Sequence[Utterance]]
    domains: np.ndarray | None


def extract_shard(task: ShardTask, context: ExtractionContext) -> dict[str, float]:
    """Returns the seconds spent in each stage."""
    start_time, store = perf_counter(), context.graph.store
    forward = ForwardPass(
        context.graph.fitted, context.languages, task.domains, context.augment_seed, context.window_cache
    )
    if task.stored:
        ((origin, key),) = task.stored.items()
        entry = require_entry(store, key)
        outputs, failures = [forward.run({origin: Rows.from_stored(entry)}, task.targets)], entry["failures"]
    else:
        failures = {}
        outputs = list(forward.run_windows(_read_windows(task.recordings, context, failures), task.targets))
    for name, key in task.targets.items():
        rate = context.source_rate if name == SOURCE else 0  # an entry has one sample rate
        rows = Rows.concatenate([output[name].resample_audio(rate) for output in outputs])
        order = np.argsort(rows.ids)  # so that no fit depends on the batch size
        rows = rows.take(order[~np.isin(rows.utterances[order], list(failures))])
        store.put(key, {**rows.as_stored(), "failures": failures})
    return {**forward.seconds, READING: perf_counter() - start_time - forward.seconds.total()}


def _read_windows(
    recordings: Sequence[Sequence[Utterance]], context: ExtractionContext, failures: dict[int, str]
) -> Iterator[Rows]:
    first_index = 0
    for recording in recordings:
        indices = range(first_index, first_index + len(recording))
        for rows in read_recording_rows(recording, indices, context.kind, failures, context.speech_detector):
            yield rows
            if context.cropped and context.kind == "audio":
                yield from _draw_crop(rows)
        first_index += len(recording)


def _draw_crop(window: Rows) -> Iterator[Rows]:
    """For a random share of windows, a crop whose duration is log-uniform from 1 s to half the window."""
    (samples,), (seconds,) = window.values, window.seconds
    rng = np.random.default_rng(int(compute_digest(samples[::97]), 16))
    if rng.random() < _CROP_PROBABILITY and seconds >= 2 * _MIN_CROP_SECONDS:
        duration = _MIN_CROP_SECONDS * (seconds / 2 / _MIN_CROP_SECONDS) ** rng.random()
        start = round(rng.uniform(0, seconds - duration) * window.rate)
        crop = samples[start : start + round(duration * window.rate)]
        yield Rows.from_value(
            (window.ids["utterance"][0], window.ids["window"][0], CROP), duration, crop, window.rate
        )
