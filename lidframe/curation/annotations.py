"""Export formats for annotation tools (Praat, ELAN and Audacity) and for RTTM scorers."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote_from_bytes

from lidframe.corpus.segment import Segment
from lidframe.curation.export_directory import ExportDirectory
from lidframe.curation.recordings import Recording
from lidframe.errors import AudioError
from lidframe.evaluation.rttm import ChannelTimeline, format_rttm
from lidframe.inference.result import UNKNOWN
from lidframe.storage.text import escape_control_characters

#: Recordings, each with a unique name.
NamedRecordings = Iterable[tuple[Recording, str]]
#: ELAN has its own list of types, whereas `mimetypes` varies with the system. Other files are "audio/*".
_ELAN_MIME_TYPES = {
    ".wav": "audio/x-wav",
    ".wave": "audio/x-wav",
    ".mov": "video/quicktime",
    **dict.fromkeys([".mp4", ".m4v"], "video/mp4"),
    **dict.fromkeys([".mpg", ".mpeg"], "video/mpeg"),
    **dict.fromkeys([".3gp", ".avi", ".flv", ".m2ts", ".mkv", ".ts", ".webm", ".wmv"], "video/*"),
}


def write_textgrids(recordings: NamedRecordings, directory: ExportDirectory) -> None:
    from praatio import textgrid

    for recording, name in recordings:
        end = max((segment.end for segment in recording.supervisions), default=0.001)
        with suppress(AudioError):  # the grid then ends with the last segment
            end = max(end, recording.seconds)
        grid = textgrid.Textgrid(0, end)
        for tier_name, segments in _assign_tiers(recording).items():
            entries = [(segment.start, segment.end, _format_label(segment)) for segment in segments]
            grid.addTier(textgrid.IntervalTier(tier_name, entries, 0, end))
        grid.save(str(directory.stage_file(f"{name}.TextGrid")), "long_textgrid", includeBlankSpaces=True)


def write_eafs(recordings: NamedRecordings, directory: ExportDirectory) -> None:
    from pympi import Eaf

    for recording, name in recordings:
        document = Eaf(author="lidframe")
        document.adocument["DATE"] = "1970-01-01T00:00:00Z"  # so that a repeated export is identical
        document.remove_tier("default")
        if path := recording.path:
            mime_type = _ELAN_MIME_TYPES.get(path.suffix.lower(), "audio/*")
            document.add_linked_file(path.as_uri(), _format_relative_url(path, directory.path), mime_type)
        for tier_name, segments in _assign_tiers(recording).items():
            document.add_tier(tier_name)
            for segment in segments:
                start_ms, end_ms = round(1000 * segment.start), round(1000 * segment.end)
                document.add_annotation(tier_name, start_ms, end_ms, _format_label(segment))
        document.to_file(directory.stage_file(f"{name}.eaf"))


def write_audacity_labels(recordings: NamedRecordings, directory: ExportDirectory) -> None:
    """Audacity reads a file as one label track, so each channel gets a file."""
    for recording, name in recordings:
        for key, segments in recording.channels.items():
            lines = (
                f"{segment.start:.6f}\t{segment.end:.6f}\t{_format_label(segment)}" for segment in segments
            )
            directory.write_lines(f"{name}{key.suffix if len(recording.channels) > 1 else ''}.txt", lines)


def write_rttm(recordings: NamedRecordings, directory: ExportDirectory) -> None:
    timelines = []
    for recording, name in recordings:
        is_multitrack = len({key.track for key in recording.channels}) > 1
        for key, segments in recording.channels.items():
            timelines.append(
                ChannelTimeline(name, key.track if is_multitrack else None, key.channel, segments)
            )
    directory.write_lines("languages.rttm", format_rttm(timelines).splitlines())


def _assign_tiers(recording: Recording) -> dict[str, list[Segment]]:
    """One tier for each channel, and more where a corpus's utterances overlap, which a tier forbids."""
    tiers_by_name = {}
    for key, segments in recording.channels.items():
        tiers: list[list[Segment]] = [[]]
        for segment in segments:
            free_tier = next((tier for tier in tiers if not tier or tier[-1].end <= segment.start), None)
            if free_tier is None:
                tiers.append(free_tier := [])
            free_tier.append(segment)
        for number, tier in enumerate(tiers, 1):
            tiers_by_name[f"language{key.suffix}" + (f"-{number}" if number > 1 else "")] = tier
    return tiers_by_name


def _format_label(segment: Segment) -> str:
    return escape_control_characters(segment.language or UNKNOWN)


def _format_relative_url(path: Path, directory: Path) -> str | None:
    """None if `path` is on another drive."""
    try:
        url = quote_from_bytes(os.fsencode(os.path.relpath(path, directory).replace(os.sep, "/")))
    except ValueError:
        return None
    return url if url.startswith("../") else f"./{url}"
