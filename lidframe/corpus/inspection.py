"""`check`: the statistics of corpora, and their problems."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from lidframe.audio.truncation import detect_truncation
from lidframe.corpus.batches import MIN_FILES_FOR_WORKERS, map_in_batches
from lidframe.corpus.corpus import Corpus, read_corpus
from lidframe.corpus.discovery import SkipReason
from lidframe.corpus.duplicates import find_duplicates
from lidframe.corpus.leakage import find_leakage
from lidframe.corpus.measurement import Measurement, measure_utterances
from lidframe.corpus.utterance import Utterance, group_by_recording
from lidframe.corpus.validation import find_case_collisions
from lidframe.errors import AudioError, EmptyAudioError, RecordingTooLongError, SegmentRangeError
from lidframe.runtime.progress import Progress
from lidframe.runtime.workers import Workers, resolve_job_count

_ERROR_HEADINGS = {
    AudioError: "unreadable audio",
    EmptyAudioError: "empty audio",
    SegmentRangeError: "segments past the end",
    RecordingTooLongError: "recordings over the length limit",
}


@dataclass(frozen=True)
class Summary:
    """The readable utterances of one language in one domain.

    Attributes:
        language, domain: The labels; blank if there are none.
        speakers: The number of distinct speaker ids.
        durations: Each utterance's seconds of audio.
    """

    language: str
    domain: str
    speakers: int
    durations: np.ndarray

    @property
    def hours(self) -> float:
        """The total of `durations`."""
        return float(self.durations.sum()) / 3600


@dataclass
class Inspection:
    """The result of `check`.

    Attributes:
        summaries: For each corpus, by name, one `Summary` for each language and domain.
        problems: For each kind of problem, such as "truncated audio", its cases. Empty if there are none.
    """

    summaries: dict[str, list[Summary]]
    problems: dict[str, list[str]]


def check(
    *data: Corpus | str | os.PathLike[str],
    jobs: int | None = 1,
    allow_commands: bool = False,
    transcripts: bool = False,
    progress: Progress | None = None,
) -> Inspection:
    """Decode all the audio of some corpora, and report their statistics and problems. No file is changed.

    Args:
        data: Corpora, or their paths. With several, leakage between them is a problem too.
        jobs: The number of workers. None is one per core, if there is enough work for them.
        allow_commands, transcripts: As for `Corpus.read`.
        progress: Receives progress updates.

    Returns:
        The summaries and the problems: `if lidframe.check("train.tsv", "test.tsv").problems: ...`
    """
    corpora = [read_corpus(item, allow_commands=allow_commands, transcripts=transcripts) for item in data]
    is_small = jobs is None and sum(map(len, corpora)) < MIN_FILES_FOR_WORKERS
    return _inspect_corpora(
        corpora, Workers(1 if is_small else resolve_job_count(jobs)), progress or Progress()
    )


def _inspect_corpora(corpora: Sequence[Corpus], workers: Workers, progress: Progress) -> Inspection:
    summaries: dict[str, list[Summary]] = {}
    problems: dict[str, list[str]] = defaultdict(list)
    utterances, measurements, corpus_names = [], [], []
    for number, corpus in enumerate(corpora, 1):
        name = f"{corpus.name} ({number})" if corpus.name in summaries else corpus.name
        for reason in (SkipReason.UNREADABLE, SkipReason.UNSUPPORTED, SkipReason.DAMAGED):
            problems[reason.value] += map(str, corpus.skipped.get(reason, []))
        grouped = [corpus[index] for indices in corpus.group_by_recording() for index in indices]
        batches = map_in_batches(_inspect_batch, grouped, workers, len(corpora) > 1)
        results = list(progress.track(batches, len(corpus), corpus.name))
        summaries[name] = list(_summarize(grouped, [measurement for measurement, _ in results]))
        for utterance, (measurement, truncation_message) in zip(grouped, results, strict=True):
            location = _format_location(name, utterance)
            if truncation_message:
                problems["truncated audio"].append(f"{location}: {truncation_message}")
            if measurement.error:
                problems[_ERROR_HEADINGS[type(measurement.error)]].append(f"{location}: {measurement.error}")
            elif measurement.is_silent:
                problems["silent audio"].append(location)
            utterances.append(utterance)
            measurements.append(measurement)
            corpus_names.append(name)
    for group in find_duplicates(utterances, measurements):
        is_leakage = len({corpus_names[index] for index in group}) > 1
        problems["audio shared between sets" if is_leakage else "duplicate audio"].append(
            " = ".join(_format_location(corpus_names[index], utterances[index]) for index in group)
        )
    for (first_name, first), (second_name, second) in combinations(zip(summaries, corpora, strict=True), 2):
        leakage = find_leakage(first, second)
        problems["segments that overlap between sets"] += (
            f"{_format_location(first_name, a)} and {_format_location(second_name, b)}"
            for a, b in leakage.overlaps
        )
        problems["speakers shared between sets"] += (
            f"{speaker}: {first_name} and {second_name}" for speaker in leakage.speakers
        )
    for column in ("language", "speaker", "domain"):
        for collision in find_case_collisions({getattr(u, column) for u in utterances}):
            problems["labels that differ only in case"].append(f"{column}s {collision}")
    return Inspection(summaries, {heading: cases for heading, cases in problems.items() if cases})


def _inspect_batch(utterances: list[Utterance], acoustic: bool) -> list[tuple[Measurement, str | None]]:
    """Pair each measurement with a truncation message, which only a recording's first utterance gets."""
    sources = {indices[0]: utterances[indices[0]].audio for indices in group_by_recording(utterances)}
    messages = {index: detect_truncation(source) for index, source in sources.items() if source is not None}
    return [(m, messages.get(index)) for index, m in enumerate(measure_utterances(utterances, acoustic))]


def _format_location(corpus_name: str, utterance: Utterance) -> str:
    id_is_path = f"/{utterance.location}".endswith(f"/{utterance.id}")
    return f"{corpus_name}: {utterance.id}" + ("" if id_is_path else f" ({utterance.location})")


def _summarize(utterances: list[Utterance], measurements: list[Measurement]) -> Iterator[Summary]:
    groups = defaultdict(list)
    for utterance, measurement in zip(utterances, measurements, strict=True):
        if not measurement.error:
            groups[utterance.language, utterance.domain].append((utterance.speaker, measurement.seconds))
    for (language, domain), members in sorted(groups.items()):
        speakers, seconds = zip(*members, strict=True)
        yield Summary(language, domain, len(set(speakers) - {""}), np.array(seconds))
