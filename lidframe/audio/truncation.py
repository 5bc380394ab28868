"""Detecting files that are shorter than their headers state, such as incomplete downloads."""

import re
from pathlib import Path

import soundfile

from lidframe.audio import concatenation
from lidframe.audio.decode import detect_headerless_format, open_with_soundfile
from lidframe.audio.shards import ShardSample
from lidframe.audio.sources import ArchiveEntry, FileSlice, Source, open_source
from lidframe.errors import AudioError

#: A program that writes to a pipe puts a size near 2 or 4 GiB in the header, since it can't seek.
_PLACEHOLDER_SIZES = [range(0x7F000000, 0x80001000), range(0xFFFFF000, 1 << 33), range(1 << 62, 1 << 65)]
#: The durations of a header and of its stream differ by a few frames.
_TOLERANCE_SECONDS = 0.3
_END_OF_STREAM_FLAG = 4


def detect_truncation(source: Source) -> str | None:
    """Describe what is missing from the end of a readable recording, or return None."""
    if not isinstance(source, Path | bytes | ArchiveEntry | ShardSample):
        return None
    try:
        with open_source(source) as file:
            last_part = concatenation.split_file(file)[-1]
            if detect_headerless_format(file)[0]:
                return None
            if last_part.read_at(0, 4) == b"OggS":
                return _detect_ogg_truncation(last_part)
            if last_part.read_at(0, 4) != b"fLaC" and (sound_file := open_with_soundfile(last_part)):
                with sound_file:
                    return _compare_sizes(last_part, sound_file)
            from lidframe.audio import ffmpeg

            return _compare_durations(*ffmpeg.measure_stated_and_actual_seconds(last_part))
    except AudioError:
        return None  # decoding reports it


def _compare_sizes(file: FileSlice, sound_file: soundfile.SoundFile) -> str | None:
    """soundfile shortens the length to fit the file, and reports that only in its log."""
    if sample_count := re.search(rb"\nsample_count -i (\d+)", file.read_at(0, 1024)):
        return _compare_durations(
            int(sample_count[1]) / sound_file.samplerate, sound_file.frames / sound_file.samplerate
        )
    sizes = re.findall(
        r"(?:data|SSND|Data Size|[Rr]iff(?: size)?) *: (\d+) \(should be (\d+)\)", sound_file.extra_info
    )
    for stated, actual in ((int(a), int(b)) for a, b in sizes):
        if stated > actual + 8 and not any(stated in size_range for size_range in _PLACEHOLDER_SIZES):
            return f"its header states {stated:,} bytes, but it contains {actual:,}."
    return None


def _detect_ogg_truncation(file: FileSlice) -> str | None:
    """Ogg states no length, but flags a stream's last page."""
    pages = list(concatenation.find_signature(file, b"OggS\0", max(file.size - (1 << 16), 0)))
    is_page_complete = pages and concatenation.find_ogg_page_end(file, pages[-1]) <= file.size
    if is_page_complete and file.read_at(pages[-1] + 5, 1)[0] & _END_OF_STREAM_FLAG:
        return None
    return "it ends before the final page of its stream."


def _compare_durations(stated: float, actual: float) -> str | None:
    if stated > actual + _TOLERANCE_SECONDS:
        return f"its header states {stated:.1f} s, but it contains {actual:.1f} s."
    return None
