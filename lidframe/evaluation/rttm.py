"""NIST's RTTM files, with languages in the speaker field."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from lidframe.corpus.segment import Segment
from lidframe.errors import LidframeError
from lidframe.inference.result import UNKNOWN
from lidframe.storage.text import escape_control_characters, normalize_label, read_text

#: Segments by recording name, then by channel name.
Timelines = dict[str, dict[str, list[Segment]]]
#: NIST's line types that don't label an interval with a speaker or a language.
_IGNORED_TYPES = {
    *("SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH", "FILLER", "EDIT", "IP"),
    *("SU", "CB", "A/P", "SPKR-INFO"),
}


class ChannelTimeline(NamedTuple):
    """`track` and `channel` count from 0. None is the default track, and each segment's own channel."""

    recording: str
    track: int | None
    channel: int | None
    segments: Sequence[Segment]


def format_rttm(timelines: Iterable[ChannelTimeline]) -> str:
    """RTTM counts channels from 1. It has no field for a track, which is appended to the recording's name."""
    lines = []
    for recording, track, channel, segments in timelines:
        name = sanitize_field(recording if track is None else f"{recording}-track{track}")
        lines += [
            f"SPEAKER {name} {(channel or segment.channel or 0) + 1} {segment.start:.3f} "
            f"{segment.duration:.3f} <NA> <NA> {sanitize_field(segment.language or UNKNOWN)} <NA> <NA>\n"
            for segment in segments
        ]
    return "".join(lines)


def sanitize_field(text: str) -> str:
    """An id or a label as one field of a whitespace-separated line."""
    return escape_control_characters("_".join(text.split()))


def read_rttm(path: Path) -> Timelines:
    """The LANGUAGE lines, or the SPEAKER lines if there are none."""
    timelines: dict[str, Timelines] = {"LANGUAGE": {}, "SPEAKER": {}}
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        line_type, *fields = line.split() or [";;"]
        if line_type.startswith((";;", "#")) or line_type.upper() in _IGNORED_TYPES:
            continue
        try:
            recording, channel, segment = _parse_fields(fields)
            timelines[line_type.upper()].setdefault(recording, defaultdict(list))[channel].append(segment)
        except KeyError, ValueError:
            raise LidframeError(
                f"{path}, line {line_number}: {line.strip()[:80]!r} should read SPEAKER recording channel "
                "start duration <NA> <NA> language <NA> <NA>, with times in seconds and no spaces in a field."
            ) from None
    return timelines["LANGUAGE"] or timelines["SPEAKER"]


def _parse_fields(fields: list[str]) -> tuple[str, str, Segment]:
    recording, channel, start_text, duration_text, _, _, language, *other_fields = fields
    if other_fields and other_fields[0] != "<NA>":
        float(other_fields[0])  # the confidence; anything else is the second word of a label
    start, duration = float(start_text), float(duration_text)
    if not (0 <= start < math.inf and 0 <= duration < math.inf) or language == "<NA>":
        raise ValueError
    return normalize_label(recording), channel, Segment(start, start + duration, normalize_label(language))
