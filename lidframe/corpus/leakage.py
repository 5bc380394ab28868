"""Leakage between two corpora: shared speakers, duplicate content, and overlapping time in one recording."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from lidframe.audio.windows import Span
from lidframe.corpus.corpus import Corpus
from lidframe.corpus.duplicates import compute_content_keys
from lidframe.corpus.utterance import Utterance
from lidframe.errors import format_list

#: Adjacent segments overlap by less than this through rounding.
_MIN_OVERLAP_SECONDS = 0.05


@dataclass(frozen=True)
class Leakage:
    """What the second corpus shares with the first.

    Attributes:
        first_name, second_name: The names of the corpora.
        speakers: The speaker ids in both.
        duplicates: Pairs of (first, second) utterances with identical content.
        overlaps: Other such pairs that overlap in time. Each second utterance is in at most one pair.
    """

    first_name: str
    second_name: str
    speakers: list[str]
    duplicates: list[tuple[Utterance, Utterance]]
    overlaps: list[tuple[Utterance, Utterance]]

    def format_warnings(self) -> list[str]:
        """Return one sentence for each kind of leakage that is present."""
        first, second = self.first_name, self.second_name
        cases = {
            f"speaker(s) are in both {first} and {second}": self.speakers,
            f"utterance(s) of {second} are also in {first}": [u.id for _, u in self.duplicates],
            f"segment(s) of {second} overlap segments of {first}": [u.id for _, u in self.overlaps],
        }
        return [
            f"{len(names)} {description}, so the results are optimistically biased: {format_list(names, 3)}."
            for description, names in cases.items()
            if names
        ]


def find_leakage(first: Corpus, second: Corpus) -> Leakage:
    """Compare two corpora without decoding audio. Copies of a recording count as one recording."""
    keys = compute_content_keys([*first, *second])
    recordings = defaultdict(list)
    for utterance, key in zip(first, keys, strict=False):
        recordings[key].append(utterance)
    candidates = defaultdict(list)
    for utterance, key in zip(second, keys[len(first) :], strict=True):
        if key in recordings:
            candidates[key].append(utterance)
    duplicates: list[tuple[Utterance, Utterance]] = []
    overlaps: list[tuple[Utterance, Utterance]] = []
    for key, utterances in candidates.items():
        by_span = {u.span: u for u in recordings[key]}
        duplicates += [(by_span[u.span], u) for u in utterances if u.span in by_span]
        overlaps += _find_overlaps(recordings[key], [u for u in utterances if u.span not in by_span])
    speakers = sorted(({u.speaker for u in first} & {u.speaker for u in second}) - {""})
    return Leakage(first.name, second.name, speakers, duplicates, overlaps)


def _find_overlaps(first: list[Utterance], second: list[Utterance]) -> Iterator[tuple[Utterance, Utterance]]:
    """Sweep the segments of one recording in order of start time."""
    pending = sorted(first, key=lambda u: -u.start)
    active: list[Utterance] = []
    for utterance in sorted(second, key=lambda u: u.start):
        while pending and pending[-1].start < _get_end(utterance.span):
            active.append(pending.pop())
        active = [u for u in active if _get_end(u.span) > utterance.start]
        if match := next((u for u in active if _spans_overlap(u.span, utterance.span)), None):
            yield match, utterance


def _spans_overlap(first: Span, second: Span) -> bool:
    """The mix contains every channel, and the default rule (None) may read any."""
    seconds = min(_get_end(first), _get_end(second)) - max(first.start, second.start)
    shares_channel = first.channel == second.channel or bool({None, "mix"} & {first.channel, second.channel})
    return seconds > _MIN_OVERLAP_SECONDS and shares_channel and (first.track or 0) == (second.track or 0)


def _get_end(span: Span) -> float:
    return min(span.end or math.inf, span.start + (span.limit or math.inf))
