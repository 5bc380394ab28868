"""Vectors in Kaldi's archives, binary or text."""

import io
import re
import struct
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

import numpy as np

from lidframe.corpus.formats.tables import resolve_path
from lidframe.errors import LidframeError

#: Each token's dtype and rank, which is the number of sizes that follow it.
_BINARY_TOKENS = {b"FV ": ("<f4", 1), b"DV ": ("<f8", 1), b"FM ": ("<f4", 2), b"DM ": ("<f8", 2)}
_MAX_DIMENSIONS = 1 << 24


def parse_entry(entry: str) -> tuple[Path, int | None]:
    """Parse a script's entry, which is FILE or ARCHIVE:OFFSET."""
    path, match = resolve_path(entry, Path()), re.fullmatch(r"(.+):(\d+)", entry)
    return (resolve_path(match[1], Path()), int(match[2])) if match and not path.exists() else (path, None)


def read_script_vectors(script: Path, entries: dict[str, str]) -> Iterator[tuple[str, np.ndarray]]:
    locations = ((utt, *parse_entry(entry)) for utt, entry in entries.items())
    for archive, members in groupby(locations, key=lambda location: location[1]):
        if not archive.is_file():
            raise LidframeError(
                f"{script}: there is no file {archive}. Its paths are relative to the working directory."
            )
        with archive.open("rb") as file:
            for utt, _, offset in members:
                file.seek(min(offset or 0, 1 << 62))
                yield utt, _read_vector(file, archive, utt)


def read_archive_vectors(archive: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Each record is an id, a space and a value."""
    with archive.open("rb") as file:
        while (lookahead := file.read(1024)).strip():
            if not (key := re.match(rb"\s*(\S+)[ \t]", lookahead)):
                raise LidframeError(f"{archive} is damaged, or isn't a Kaldi archive.")
            file.seek(key.end() - len(lookahead), io.SEEK_CUR)
            utt = key[1].decode(errors="replace")
            yield utt, _read_vector(file, archive, utt)


def _read_vector(file: BinaryIO, archive: Path, utt: str) -> np.ndarray:
    try:
        start = file.read(2)
        vector = _read_binary_vector(file) if start == b"\0B" else _parse_text_vector(start + file.readline())
    except ValueError, KeyError, struct.error:
        raise LidframeError(
            f"{archive}: the value for {utt} isn't one complete vector. Feature matrices are not supported, "
            "and a script's offsets are invalid once its archive is rewritten."
        ) from None
    if not np.isfinite(vector).all():
        raise LidframeError(
            f"{archive}: the vector of {utt} contains NaN or infinity. Remove or recompute it."
        )
    return vector


def _read_binary_vector(file: BinaryIO) -> np.ndarray:
    dtype, rank = _BINARY_TOKENS[file.read(3)]
    *rows, size = struct.unpack("<" + "xi" * rank, file.read(5 * rank))  # each size follows a byte count
    if rows not in ([], [1]) or not 0 < size <= _MAX_DIMENSIONS:
        raise ValueError
    return np.frombuffer(file.read(size * np.dtype(dtype).itemsize), dtype, size)


def _parse_text_vector(line: bytes) -> np.ndarray:
    if not (numbers := re.fullmatch(rb"\s*\[\s*(\S.*)\]\s*", line)):
        raise ValueError
    return np.array(numbers[1].split(), float)
