"""Splitting a concatenation of audio files, such as a chained Ogg stream, into its parts."""

from collections.abc import Iterator
from itertools import pairwise

from lidframe.audio.sources import FileSlice

#: An Ogg beginning-of-stream page; and the FLAC signature with the header of its STREAMINFO block.
_OGG_SIGNATURE, _FLAC_SIGNATURE = b"OggS\0\2", b"fLaC\0\0\0\x22"
_SCAN_BYTES = 1 << 20


def split_file(file: FileSlice) -> list[FileSlice]:
    """Return the parts, each with its own header and format. Decoders stop at the end of the first part."""
    signature, starts = file.read_at(0, 4), []
    if signature == b"fLaC":
        starts = sorted({0, *find_signature(file, _FLAC_SIGNATURE)})
    elif signature == b"RIFF":
        starts = list(_find_riff_starts(file))
    elif signature == b"OggS" or file.suffix in (".ogg", ".oga", ".opus"):
        starts = list(_find_ogg_links(file))  # data before the first header can't be decoded
    starts = starts or [0]
    return [file.slice(start, end) for start, end in pairwise([*starts, file.size])]


def is_multiplexed_ogg(file: FileSlice) -> bool:
    return (
        file.read_at(0, 6) == _OGG_SIGNATURE and file.read_at(find_ogg_page_end(file, 0), 6) == _OGG_SIGNATURE
    )


def find_ogg_page_end(file: FileSlice, start: int) -> int:
    """A page has a 27-byte header that ends with the segment count, the segment sizes, and the segments."""
    header = file.read_at(start, 27 + 255).ljust(27, b"\0")
    return start + 27 + header[26] + sum(header[27 : 27 + header[26]])


def find_signature(file: FileSlice, signature: bytes, start: int = 0) -> Iterator[int]:
    for offset in range(start, file.size, _SCAN_BYTES):
        data, index = file.read_at(offset, _SCAN_BYTES + len(signature) - 1), -1
        while (index := data.find(signature, index + 1)) >= 0:
            yield offset + index


def _find_ogg_links(file: FileSlice) -> Iterator[int]:
    """Multiplexed streams, such as video and audio, begin on consecutive pages."""
    previous_end = -1
    for start in find_signature(file, _OGG_SIGNATURE):
        if start != previous_end:
            yield start
        previous_end = find_ogg_page_end(file, start)


def _find_riff_starts(file: FileSlice) -> Iterator[int]:
    start = 0
    while (header := file.read_at(start, 12))[:4] == b"RIFF" and header[8:] == b"WAVE":
        yield start
        start += 8 + int.from_bytes(header[4:8], "little")
        start += file.read_at(start, 1) == b"\0"  # an odd size is padded
