"""Trials of a fixed duration, concatenated from shorter clips."""

import io
import math
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import soundfile

from lidframe.audio.decode import resample
from lidframe.cache.store import Store
from lidframe.corpus.corpus import Corpus
from lidframe.corpus.utterance import Utterance
from lidframe.engine.source import read_utterance_rows
from lidframe.errors import LidframeError, format_list

_SAMPLE_RATE = 16000
_PEAK, _MAX_SECONDS = 0.9, 3600


def join_clips(corpus: Corpus, seconds: float, store: Store) -> Corpus:
    """Trials of `seconds` each, as WAV files in `store`.

    Clips of one language and domain are joined speaker by speaker, and the last of a trial is cut to fit.
    No clip is in two trials. A trial's speaker is the one with the most samples in it.
    """
    if "audio" not in corpus.kinds or not 0.1 <= seconds <= _MAX_SECONDS:
        raise LidframeError(
            f"{corpus.name} can't be joined to {seconds:g} s: that takes audio, and 0.1 s to an hour."
        )
    groups = defaultdict(list)
    for utterance in sorted(corpus, key=lambda u: u.speaker):
        groups[utterance.language, utterance.domain].append(utterance)
    trials = []
    for (language, domain), clips in groups.items():
        for main_clip, samples in _concatenate_clips(clips, math.ceil(seconds * _SAMPLE_RATE)):
            soundfile.write(file := io.BytesIO(), samples, _SAMPLE_RATE, format="WAV")
            trials.append(
                Utterance(main_clip.id, language, main_clip.speaker, domain, store.spool(file.getvalue()))
            )
    result = Corpus(trials, f"{corpus.name}@{seconds:g}s")
    if missing := sorted(set(corpus.languages) - set(result.languages)):
        raise LidframeError(f"{corpus.name} has under {seconds:g} s of {format_list(missing)}. Join to less.")
    return result


def _concatenate_clips(clips: list[Utterance], sample_count: int) -> Iterator[tuple[Utterance, np.ndarray]]:
    """Each trial's samples, and a clip of its main speaker."""
    parts: list[tuple[Utterance, np.ndarray]] = []
    for clip in clips:
        parts.append((clip, _read_samples(clip, sample_count - sum(len(samples) for _, samples in parts))))
        sample_counts = Counter[str]()
        for utterance, samples in parts:
            sample_counts[utterance.speaker] += len(samples)
        if sample_counts.total() == sample_count:
            main_clip = next(u for u, _ in parts if u.speaker == sample_counts.most_common(1)[0][0])
            yield main_clip, np.concatenate([samples for _, samples in parts])
            parts = []


def _read_samples(clip: Utterance, max_samples: int) -> np.ndarray:
    """The start of a clip, peak-normalized, so that quiet and loud speakers have similar levels."""
    windows = [np.empty(0, np.float32)]
    for rows in read_utterance_rows(clip, "audio"):
        windows.append(resample(rows.values[0], rows.rate, _SAMPLE_RATE))
        if sum(map(len, windows)) >= max_samples:
            break
    samples = np.concatenate(windows)
    return samples[:max_samples] * (_PEAK / np.abs(samples).max(initial=1e-6))
