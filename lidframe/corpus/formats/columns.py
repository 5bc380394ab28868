"""Mapping a table's columns to utterance fields. A column that may affect results is used or refused."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache

from lidframe.errors import LidframeError
from lidframe.storage.text import Table

#: If a table has no `path` column, the first of these is used.
FILE_COLUMNS = ["file_name", "audio_filepath", "audio_filename", "audio_path", "audio_file", "file_path"]
FILE_COLUMNS += ["filepath", "filename", "file name", "file path", "file", "wav", "audio"]

_SECONDS_PER_UNIT = {"": 1.0, "s": 1.0, "sec": 1.0, "second": 1.0, "min": 60.0, "minute": 60.0}
_SECONDS_PER_UNIT |= dict.fromkeys(["ms", "msec", "milli", "millisecond"], 0.001)
_UNSUPPORTED_UNITS = "sample|frame|us|ns|h|hour|idx|index|byte|tc|timecode|hhmmss"
_TIME_PATTERN = (
    r"(?:t|time|seg|segment|clip|utt|utterance|audio)?(?:{})(?:time|timestamp|offset|pos|point|at|t)?"
    rf"(?:in)?(?:(?P<unit>{'|'.join(filter(None, _SECONDS_PER_UNIT))}|{_UNSUPPORTED_UNITS})s?)?"
)
_LABEL_PATTERN = r"(?:{})(?:id|ids|name|code|tag|label|no|nr|num|number|idx|index|key|hash|uid|uuid)?"
#: For each field: a pattern of unambiguous column names, and one of ambiguous names.
_FIELD_PATTERNS = {
    "start": (
        _TIME_PATTERN.format("start|begin|beg|onset|offset|[tx]min"),
        _TIME_PATTERN.format("from|time|t0|t1|stime|st"),
    ),
    "end": (_TIME_PATTERN.format("end|stop|finish|[tx]max"), _TIME_PATTERN.format("to|until|t2|etime")),
    "duration": (_TIME_PATTERN.format("duration|dur"), _TIME_PATTERN.format("length|len|seconds|secs")),
    "language": (_LABEL_PATTERN.format("language|lang|locale"), _LABEL_PATTERN.format("label|lng")),
    "speaker": (
        _LABEL_PATTERN.format("speaker|spkr|spk|talker|clientid"),
        _LABEL_PATTERN.format(
            "reader|voice|narrator|informant|participant|person|actor|(?:user|subject|caller)id"
        ),
    ),
    "channel": ("channel", _LABEL_PATTERN.format("(?:audio)?(?:channel|chan|chnl|chn|ch)|side")),
    "track": ("track", _LABEL_PATTERN.format("audiotrack|audiostream")),
    "utt": ("utt", "(?!)"),
    "domain": ("domain", "(?!)"),
    "phones": ("phones", "(?!)"),
}
#: A name with one of these words may be a time too, as `chunk_start` is; but not `start_date`.
_TIME_WORDS = {
    "start": {"start", "starting", "begin", "beginning", "onset"},
    "end": {"end", "ending", "stop"},
}
_NON_SEGMENT_WORDS = {"date", "day", "month", "year", "source", "original", "text", "char"}
_TIME_FIELDS = ("start", "end", "duration")
#: Seconds or H:MM:SS, but not the dates and telephone numbers that `time` and `from` may contain.
_TIME_VALUE = re.compile(r"(\d{1,6}|\d+(:\d\d){1,2})([.,]\d+)?")


@dataclass(frozen=True)
class Columns:
    """A table, and the column that supplies each field."""

    table: Table
    mapping: dict[str, str]

    @classmethod
    def from_table(cls, table: Table, fixed_columns: dict[str, str] | None = None) -> Columns:
        """`fixed_columns` maps fields to the columns that the table's format prescribes."""
        mapping = {name: name for name in ["path", *_FIELD_PATTERNS] if name in table.columns}
        mapping |= fixed_columns or {}
        if file := next((name for name in FILE_COLUMNS if name in table.columns), None):
            mapping.setdefault("path", file)
        for field, (pattern, _) in _FIELD_PATTERNS.items():
            matches = [name for name in table.columns if re.fullmatch(pattern, _strip_punctuation(name))]
            if field in mapping or not matches or (field == "duration" and "end" in mapping):
                continue
            if len(matches) > 1:
                raise LidframeError(
                    f"{table.path}: the columns {' and '.join(map(repr, matches))} both mean {field}. "
                    f"Rename the correct one to {field!r}."
                )
            mapping[field] = matches[0]
        if "end" in mapping:
            mapping.pop("duration", None)  # it may be the duration of the whole recording
        columns = cls(table, mapping)
        for column, field in columns._find_ambiguous_columns():
            raise LidframeError(
                f"{table.path}: is the column {column!r} meant to be {field!r}? Rename it to that"
                f"{', in seconds' if field in _TIME_FIELDS else ''}, or to an unrelated name."
            )
        return columns

    def iterate_rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each row's line number, and its cells by field."""
        for line_number, row in self.table.rows.items():
            yield line_number, {field: row[column] for field, column in self.mapping.items()}

    def parse_seconds(self, field: str) -> list[float | None]:
        """Parse a column of times, in the unit that its name gives. Blank cells are None."""
        column = self.mapping.get(field)
        if column is None:
            return [None] * len(self.table.rows)
        match = re.fullmatch(_FIELD_PATTERNS[field][0], _strip_punctuation(column))
        if (scale := _SECONDS_PER_UNIT.get((match and match["unit"]) or "")) is None:
            raise LidframeError(f"{self.table.path}: give the column {column!r} in seconds, as {field!r}.")
        values = self.table.parse_numbers(column)
        return [value if value is None or value == -1 else round(value * scale, 9) for value in values]

    def _find_ambiguous_columns(self) -> Iterator[tuple[str, str]]:
        missing = [name for name in _FIELD_PATTERNS if name not in self.mapping]
        if "end" in self.mapping or "duration" in self.mapping:
            missing = [name for name in missing if name not in ("end", "duration")]
        for column in self.table.columns:
            if not column or column in self.mapping.values():
                continue
            cells = [row[column] for row in self.table.rows.values() if row[column]]
            has_times = bool(cells) and all(map(_TIME_VALUE.fullmatch, cells))
            close_fields = get_close_matches(column, [name for name in missing if name != "track"], 1, 0.8)
            for field in missing:
                has_valid_values = has_times or field not in _TIME_FIELDS
                if has_valid_values and (field in close_fields or _may_denote(column, field)):
                    yield column, field


@lru_cache
def find_label_columns(names: tuple[str, ...]) -> dict[str, str]:
    """Return the best of `names` for each label. Unlike a table's columns, a shard's can't be renamed.

    Unambiguous names come first, then those that aren't nested (`outer.inner`), then the field's own name.
    """
    columns = {}
    for field in ("language", "speaker", "domain"):
        ranks = {
            name: (is_ambiguous, name.count("."), name.casefold() != field)
            for name in names
            for is_ambiguous, pattern in enumerate(_FIELD_PATTERNS[field])
            for spelling in (name, name.rpartition(".")[2])
            if re.fullmatch(pattern, _strip_punctuation(spelling).casefold())
        }
        if ranks:
            columns[field] = min(ranks, key=ranks.__getitem__)
    return columns


def _may_denote(column: str, field: str) -> bool:
    name, words = _strip_punctuation(re.sub(r"[(\[].*", "", column)), set(re.split(r"[\W_]+", column))
    if words & _TIME_WORDS.get(field, set()) and not words & _NON_SEGMENT_WORDS:
        return True
    is_end_offset = (field, name) == ("end", "offset")  # as opposed to an onset
    return is_end_offset or any(re.fullmatch(pattern, name) for pattern in _FIELD_PATTERNS[field])


def _strip_punctuation(column: str) -> str:
    """Make `start time (s)`, `start_time_s` and `starttimes` equal."""
    return re.sub(r"[\W_]", "", column)
