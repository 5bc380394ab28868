"""The result table as `export` needs it: recordings, with the labelled segments of each channel."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from lidframe.audio.decode import measure_duration
from lidframe.audio.shards import ShardSample
from lidframe.audio.sources import ArchiveEntry, Source
from lidframe.corpus.formats.kaldi import build_command
from lidframe.corpus.formats.shards import SampleIndex
from lidframe.corpus.segment import Segment
from lidframe.errors import AudioError, LidframeError, format_list
from lidframe.identification.names import split_source
from lidframe.identification.rows import ResultRow, parse_results, parse_uri
from lidframe.identification.stamp import NO_CONTENT, fingerprint_content
from lidframe.inference.result import UNKNOWN, Identification
from lidframe.storage.text import read_table

_ARCHIVE_ENTRY = re.compile(r"(.+\.ark):(\d+)")
#: The fraction of a row's speech that its `channel_shares` must cover for the export to use those channels.
_MIN_CHANNEL_COVERAGE = 0.9


class ChannelKey(NamedTuple):
    """None is the default track, and the mix of the channels."""

    track: int | None
    channel: int | None

    @property
    def suffix(self) -> str:
        return "".join(f"-{name}{index}" for name, index in self._asdict().items() if index is not None)


@dataclass(frozen=True)
class Supervision(Segment):
    """A segment with its speaker. `is_mixed` marks a result with several languages and no timeline."""

    speaker: str = ""
    is_mixed: bool = False


@dataclass(eq=False)
class Recording:
    """`display_path` is the table's `path` cell. `name_parts` are as `assign_unique_names` takes them."""

    display_path: str
    name_parts: list[str]
    path: Path | None
    table_path: Path
    allow_commands: bool
    #: Its audio, instead of `path`, if that is in a shard.
    sample: ShardSample | None = None
    channels: dict[ChannelKey, list[Supervision]] = field(default_factory=lambda: defaultdict(list))
    #: Its duration according to the table, or 0.
    table_seconds: float = 0.0

    @property
    def source(self) -> Source:
        if source := self._file_source:
            return source
        if self.display_path.endswith(" |"):
            return build_command(self.display_path[:-2], self.allow_commands, self.table_path)
        raise AudioError("it wasn't read from a file.")

    @property
    def supervisions(self) -> list[Supervision]:
        return [supervision for supervisions in self.channels.values() for supervision in supervisions]

    @cached_property
    def seconds(self) -> float:
        return self.table_seconds or measure_duration(self.source, next(iter(self.channels)).track)

    @cached_property
    def content_fingerprint(self) -> str:
        return fingerprint_content(self._file_source)

    @property
    def _file_source(self) -> Path | ArchiveEntry | ShardSample | None:
        if self.path is None and (match := _ARCHIVE_ENTRY.fullmatch(self.display_path)):
            return ArchiveEntry(Path(match[1]), int(match[2]))
        return self.sample or self.path


def read_recordings(path: Path, allow_commands: bool) -> tuple[list[Recording], dict[str, str], list[str]]:
    """The usable recordings, the errors of the others by their `display_path`, and warnings."""
    table = read_table(path, ["path"], notes=True)
    required_columns = {"language", "probability", *(["start", "end"] if "utt" in table.columns else [])}
    if missing_columns := sorted(required_columns.difference(table.columns)):
        raise LidframeError(
            f"{path} isn't a table of answers: it lacks the column(s) {format_list(missing_columns)}. "
            "`lidframe identify --output` writes one."
        )
    rows = parse_results(table)
    recordings: dict[object, Recording] = {}
    failures, sample_index = {}, SampleIndex()
    for row in rows.values():
        if row.result.error:
            continue
        display_path = row.result.path or ""
        find_file = partial(_find_audio_file, uri=row.uri, table_path=path)
        sample = sample_index.find_sample(display_path, find_file) if row.result.shard else None
        audio_path = None if sample else find_file(display_path)
        if (key := sample or audio_path or display_path) not in recordings:
            name_parts = split_source(sample or audio_path, row.result.utt or display_path)
            recordings[key] = Recording(display_path, name_parts, audio_path, path, allow_commands, sample)
        try:
            _add_row(recordings[key], row)
        except AudioError as error:
            failures[recordings[key].display_path] = str(error)
    paths_by_warning: dict[str, list[str | None]] = {
        "have an error, and no result": [row.result.path for row in rows.values() if row.result.error],
        "have an edited language, which replaces the identified one": [
            row.result.path for row in rows.values() if row.is_corrected
        ],
        "have no probability or stamp, and are skipped as notes": [
            cells["path"] for line, cells in table.rows.items() if line not in rows and cells["language"]
        ],
    }
    warnings = [
        f"{len(paths)} row(s) {warning}: {format_list(paths, 3)}."
        for warning, paths in paths_by_warning.items()
        if paths
    ]
    usable = [recording for recording in recordings.values() if recording.display_path not in failures]
    return usable, failures, warnings


def _find_audio_file(display_path: str, uri: str, table_path: Path) -> Path | None:
    """Try `uri`, then `display_path` relative to the working directory, then to the table's directory."""
    if not uri and (
        display_path == "-" or display_path.endswith(" |") or _ARCHIVE_ENTRY.fullmatch(display_path)
    ):
        return None
    candidates = [original_path] if (original_path := parse_uri(uri)) else []
    candidates += [Path(display_path).absolute(), (table_path.parent / display_path).absolute()]
    return next(filter(os.path.isfile, candidates), candidates[0])


def _add_row(recording: Recording, row: ResultRow) -> None:
    result, end = row.result, row.end
    expected_content = row.stamp.content if row.stamp else None
    if expected_content not in (None, NO_CONTENT) and recording.content_fingerprint not in (
        expected_content,
        NO_CONTENT,
    ):
        raise AudioError("it has changed since it was identified. Run `lidframe identify` again.")
    if end is None and result.seconds:
        recording.table_seconds = max(recording.table_seconds, end := row.start + result.seconds)
    segments, shares_by_channel = result.segments or [], _get_shares_by_channel(result)
    if result.segments is None and result.reason != "no speech":
        segments = [
            Segment(
                row.start,
                end or recording.seconds,
                _find_channel_language(result, channel),
                row.confidence,
                channel,
            )
            for channel in shares_by_channel
        ]
    if not segments:
        recording.channels.setdefault(ChannelKey(result.track, result.channel), [])
    for s in segments:
        is_mixed = result.segments is None and len(shares_by_channel[s.channel]) > 1
        key = ChannelKey(result.track, result.channel if s.channel is None else s.channel)
        recording.channels[key].append(
            Supervision(
                round(s.start, 3), round(s.end, 3), s.language, s.confidence, None, row.speaker, is_mixed
            )
        )


def _get_shares_by_channel(result: Identification) -> dict[int | None, dict[str, float]]:
    """The channels that were read alone, unless they leave out speech that was read from the mix."""
    total = sum(share for shares in result.channel_shares.values() for share in shares.values())
    return dict(result.channel_shares.items()) if total > _MIN_CHANNEL_COVERAGE else {None: result.shares}


def _find_channel_language(result: Identification, channel: int | None) -> str | None:
    if channel is None or result.reason == "unsure":
        return result.language
    shares = result.channel_shares[channel]
    language = max(shares, key=shares.__getitem__, default=UNKNOWN)
    return None if language == UNKNOWN else language
