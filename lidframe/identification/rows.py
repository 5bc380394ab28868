"""The result table's format: an `Identification` to cells, and cells back to an `Identification`."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from typing import Any

from lidframe.audio.shards import ShardSample
from lidframe.corpus.languages import language_name
from lidframe.corpus.segment import Segment
from lidframe.identification.queries import Query
from lidframe.identification.stamp import Stamp
from lidframe.inference.result import UNKNOWN, Identification
from lidframe.storage.text import Table, escape_control_characters, normalize_label

COLUMNS = [
    *("path", "language", "probability", "reason", "error", "utt", "channel", "top", "segments", "name"),
    *("shares", "track", "track_language", "start", "end", "seconds", "speaker", "uri", "corpus"),
    *("speech_seconds", "shard", "key", "row", "channel_shares", "wrong_tag", "stamp"),
]
#: These identify a row's recording, and follow it when it moves.
LOCATION_COLUMNS = ["path", "utt", "uri", "corpus", "shard", "key", "row"]
RESULT_COLUMNS = [column for column in COLUMNS if column not in (*LOCATION_COLUMNS, "stamp")]
_NUMERIC_COLUMNS = ["probability", "start", "end", "seconds", "speech_seconds", "channel", "track"]
_REASONS = ("no speech", "unknown", "unsure")
#: Not true and false, which a spreadsheet would rewrite.
_BOOLEANS = {"yes": True, "no": False}
_FRACTION = re.compile(r"(.+?):(\d+(?:\.\d+)?(?:e[-+]?\d+)?)(?: |$)")


@dataclass(frozen=True)
class ResultRow:
    """A parsed row. `start`, `end` and `speaker` are those of the utterance in its corpus."""

    result: Identification
    #: The `probability` cell, or 1 if `is_corrected`.
    confidence: float
    start: float
    end: float | None
    speaker: str
    uri: str
    stamp: Stamp | None
    #: Whether the `language` cell was edited. If so, `result` has been relabelled with it.
    is_corrected: bool


def format_location(query: Query) -> dict[str, object]:
    file = query.audio.path if isinstance(query.audio, ShardSample) else query.audio
    uri = Path(os.path.abspath(file)).as_uri() if isinstance(file, Path) else None  # noqa: PTH100 (keeps links)
    return {
        "path": escape_control_characters(query.path),
        "utt": query.utt,
        "uri": uri,
        "corpus": query.corpus_uri,
        **query.get_shard_fields(),
    }


def parse_uri(uri: str) -> Path | None:
    """None for an empty cell, or for a network share that this system can't address."""
    try:
        return Path.from_uri(uri) if uri else None
    except ValueError:
        return None


def format_result(query: Query, result: Identification, top: int | None) -> dict[str, Any]:
    """The values of `RESULT_COLUMNS`."""
    fields = result.as_dict(top)
    probability = result.probabilities.get(
        result.language or "", max(result.probabilities.values(), default=None)
    )
    fields |= {
        "name": result.language and language_name(result.language),
        "probability": None if probability is None else f"{probability:.6g}",
        "top": _format_fractions(fields.get("probabilities", {})) if top else None,
        "shares": _format_fractions(result.shares),
        "segments": json.dumps(fields["segments"], ensure_ascii=False) if "segments" in fields else None,
        "channel_shares": " | ".join(
            f"{channel}={_format_fractions(shares)}" for channel, shares in result.channel_shares.items()
        ),
        "wrong_tag": None if result.wrong_tag is None else "yes" if result.wrong_tag else "no",
        "start": query.start or None,
        "end": query.end,
        "speaker": query.speaker,
    }
    return {column: fields.get(column) for column in RESULT_COLUMNS}


def parse_results(table: Table) -> dict[int, ResultRow]:
    """The rows by line number, without the lines that hold a user's notes."""
    table = replace(
        table, rows={line: dict(cells) for line, cells in table.rows.items() if _is_result(cells)}
    )
    # A comma in a probability is decimal, which settles a duration such as "3,626".
    if any("," in cells.get("probability", "") for cells in table.rows.values()):
        for cells in table.rows.values():
            cells |= {column: cells.get(column, "").replace(",", ".") for column in _NUMERIC_COLUMNS}
    columns = [table.parse_numbers(column) for column in _NUMERIC_COLUMNS]
    rows = {}
    for (line, cells), *values in zip(table.rows.items(), *columns, strict=True):
        try:
            rows[line] = _parse_row(cells, dict(zip(_NUMERIC_COLUMNS, values, strict=True)))
        except ValueError as error:
            raise table.build_error(line, str(error)) from None
    return rows


def _is_result(cells: Mapping[str, str]) -> bool:
    return bool(
        Stamp.parse(cells.get("stamp", ""))
        or re.match(r"[-+.,]?\d", cells.get("probability", ""))
        or cells.get("segments", "").startswith("[")
        or cells.get("reason") in _REASONS
    )


def _parse_row(cells: Mapping[str, Any], numbers: Mapping[str, float | None]) -> ResultRow:
    _validate_numbers(numbers)
    language, probability = normalize_label(cells.get("language")) or None, numbers["probability"]
    confidence = 1.0 if probability is None else probability
    channel, track = (None if (n := numbers[column]) is None else int(n) for column in ("channel", "track"))
    result = Identification(
        language,
        _parse_fractions(cells.get("top", "")) or ({language: confidence} if language else {}),
        reason=cells.get("reason") or None,
        error=cells.get("error") or None,
        shares=_parse_fractions(cells.get("shares", "")),
        segments=_parse_segments(cells["segments"]) if cells.get("segments") else None,
        seconds=numbers["seconds"] or 0.0,
        speech_seconds=numbers["speech_seconds"] or 0.0,
        channel=channel,
        track=track,
        track_language=cells.get("track_language") or None,
        channel_shares=_parse_channel_shares(cells.get("channel_shares", "")),
        wrong_tag=_BOOLEANS.get(cells.get("wrong_tag", "").lower()),
        path=cells["path"],
        utt=cells.get("utt") or None,
        shard=cells.get("shard") or None,
    )
    original = _find_original_language(result)
    if is_corrected := language != (None if result.reason else original):
        result, confidence = _relabel_result(result, original), 1.0
    start = numbers["start"] or 0.0
    speaker = normalize_label(cells.get("speaker"))
    stamp = cells.get("stamp", "")
    return ResultRow(
        result,
        confidence,
        start,
        numbers["end"],
        speaker,
        cells.get("uri", ""),
        Stamp.parse(stamp),
        is_corrected,
    )


def _validate_numbers(numbers: Mapping[str, float | None]) -> None:
    for column, value in numbers.items():
        if value is None:
            continue
        if not 0 <= value < math.inf:
            raise ValueError(f"{column} is {value:g}; it should be 0 or more.")
        if column == "probability" and value > 1:
            raise ValueError(f"probability is {value:g}; it should be a fraction from 0 to 1.")
        if column in ("channel", "track") and not value.is_integer():
            raise ValueError(f"{column} is {value:g}; it should be an integer.")


def _parse_segments(text: str) -> list[Segment]:
    try:
        segments = [
            Segment(
                float(item["start"]),
                float(item["end"]),
                normalize_label(item["language"]) or None,
                float(item.get("confidence", 1)),
                None if item.get("channel") is None else int(item["channel"]),
            )
            for item in json.loads(text)
        ]
    except ValueError, TypeError, KeyError, OverflowError:
        raise ValueError(
            "segments is not a JSON list of start, end and language. A spreadsheet may have truncated it."
        ) from None
    for segment in segments:
        if not 0 <= segment.start <= segment.end < math.inf:
            raise ValueError(f"a segment can't start at {segment.start:g} s and end at {segment.end:g} s.")
    return segments


def _find_original_language(result: Identification) -> str | None:
    """The language with most speech, according to the cells other than `language`."""
    if result.shares:
        return None if (language := next(iter(result.shares))) == UNKNOWN else language
    if not result.segments or any(segment.language == result.language for segment in result.segments):
        return result.language
    return max(result.segments, key=lambda segment: segment.duration).language


def _relabel_result(result: Identification, original: str | None) -> Identification:
    """Assign the speech that was labelled `original` to `result.language`, with certainty."""
    language = result.language

    def relabel_shares(shares: Mapping[str, float]) -> dict[str, float]:
        totals: Counter[str] = Counter()
        for name, share in shares.items():
            totals.update({language or UNKNOWN if name == (original or UNKNOWN) else name: share})
        return dict(totals)

    segments = [
        replace(segment, language=language, confidence=1.0) if segment.language == original else segment
        for segment in result.segments or []
    ]
    return replace(
        result,
        probabilities={language: 1.0} if language else {},
        reason=None if language else "unknown",
        shares=relabel_shares(result.shares),
        channel_shares={channel: relabel_shares(shares) for channel, shares in result.channel_shares.items()},
        wrong_tag=None,  # it judged the original language
        segments=segments or None,
    )


def _parse_channel_shares(text: str) -> dict[int, dict[str, float]]:
    """From text such as `0=en:0.5 de:0.1 | 1=fr:0.4`."""
    _, *fields = re.split(r"(?:^| \| )(\d+)=", text)
    return {int(channel): _parse_fractions(shares) for channel, shares in batched(fields, 2, strict=True)}


def _format_fractions(fractions: Mapping[str, float]) -> str:
    return " ".join(f"{language}:{fraction:.6g}" for language, fraction in fractions.items())


def _parse_fractions(text: str) -> dict[str, float]:
    return {normalize_label(language): float(fraction) for language, fraction in _FRACTION.findall(text)}
