"""The types of audio source, and access to their bytes."""

import io
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import xxhash

from lidframe.audio.shards import ShardSample, open_sample
from lidframe.errors import AudioError, LidframeError

BLOCK_FRAMES = 1 << 17


@dataclass(frozen=True)
class Command:
    """A shell command from `wav.scp` that writes audio to its standard output."""

    text: str

    def run(self) -> bytes:
        process = subprocess.run(self.text, shell=True, capture_output=True, stdin=subprocess.DEVNULL)
        if process.returncode:
            stderr = process.stderr.decode(errors="replace").strip()[-200:]
            raise AudioError(f"the command failed with status {process.returncode}: {stderr}")
        return process.stdout

    def __str__(self) -> str:
        return f"{self.text} |"


@dataclass(frozen=True)
class ArchiveEntry:
    """A WAV file that starts `offset` bytes into a Kaldi archive."""

    path: Path
    offset: int

    def __str__(self) -> str:
        return f"{self.path}:{self.offset}"


@dataclass(frozen=True, eq=False)
class OpenFile:
    """A seekable file that the caller opens and closes. Only the suffix of `name` is used.

    `on_progress` is called with the seconds decoded so far, and may raise to cancel decoding.
    """

    file: BinaryIO
    name: str = ""
    on_progress: Callable[[float], None] = lambda seconds: None

    def __str__(self) -> str:
        return self.name or "an open file"


@dataclass(frozen=True, eq=False)
class Samples:
    """Audio in memory: `data` is (time, channels), of floats or integers."""

    data: np.ndarray
    rate: int

    @classmethod
    def from_array(cls, samples: Any, sample_rate: float | None) -> Samples:
        """Accept (time,), (time, channels) or (channels, time)."""
        if not isinstance(sample_rate, Real) or not np.isfinite(float(sample_rate)):
            raise LidframeError("an array of samples needs sample_rate, in hertz, such as sample_rate=16000.")
        data = np.asarray(samples)
        if data.dtype.kind not in "iuf" or data.ndim not in (1, 2):
            raise LidframeError(f"audio must be a path, or a 1-D or 2-D array of numbers, not {data.dtype}.")
        if data.ndim == 1:
            data = data[:, None]
        elif 0 < len(data) < data.shape[1]:
            data = data.T
        return cls(data, round(float(sample_rate)))

    def __str__(self) -> str:
        return "samples in memory"


#: `bytes` are the contents of an audio file.
StoredSource = Path | bytes | ArchiveEntry | ShardSample | OpenFile
Source = StoredSource | Command | Samples


class Block(NamedTuple):
    """(time, channels) samples, which begin `start` seconds into their recording."""

    samples: np.ndarray
    rate: int
    start: float
    #: FFmpeg's names of the channels, such as FC and LFE. Empty if the file declares none.
    layout: tuple[str, ...] = ()
    #: The language tag of its track.
    track_language: str | None = None

    @property
    def end(self) -> float:
        return self.start + len(self.samples) / self.rate


@dataclass(frozen=True)
class Track:
    """An audio track. `index` starts at 0; `language` is its tag as stored, such as `fre`."""

    index: int
    rate: int
    channels: int
    language: str | None = None
    default: bool = True


class FileSlice(io.RawIOBase):
    """A byte range of a file, with its own position. `path` is set if the range is a whole file on disk."""

    def __init__(self, file: Any, start: int, size: int, suffix: str, path: Path | None = None) -> None:
        self._file, self._start, self._position = file, start, 0
        self.size, self.suffix, self.path = size, suffix, path
        #: FFmpeg uses the suffix as a format hint, and receives no other part of the path.
        self.name = f"audio{suffix}" if suffix[1:].isalnum() else "audio"

    def slice(self, start: int, end: int) -> FileSlice:
        path = self.path if end - start == self.size else None
        return FileSlice(self._file, self._start + start, end - start, self.suffix, path)

    def read_at(self, position: int, count: int) -> bytes:
        if position >= self.size:
            return b""
        self._file.seek(self._start + position)
        return self._file.read(min(count, self.size - position))

    def readinto(self, buffer: Any) -> int:
        data = self.read_at(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self.size)[whence], 0)
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


@contextmanager
def open_source(source: StoredSource | Command) -> Iterator[FileSlice]:
    """Open a source's bytes. A source that can't seek, such as a pipe, is buffered in memory."""
    if "\0" in str(get_file_path(source)):
        raise AudioError("its path contains a NUL character.")
    try:
        if isinstance(source, Path):
            with source.open("rb") as file:
                yield (
                    _wrap_file(file, source, source)
                    if file.seekable()
                    else _wrap_file(io.BytesIO(file.read()), source)
                )
        elif isinstance(source, ArchiveEntry):
            with source.path.open("rb") as file:
                archive = _wrap_file(file)
                if (header := archive.read_at(source.offset, 8))[:4] != b"RIFF":
                    raise AudioError(
                        "no WAV file starts at this offset. The archive may have been rewritten."
                    )
                end = source.offset + 8 + int.from_bytes(header[4:], "little")
                yield archive.slice(source.offset, min(end, archive.size))
        elif isinstance(source, ShardSample):
            with open_sample(source) as (shard, offset, size):
                yield FileSlice(shard, offset, size, source.suffix)
        elif isinstance(source, OpenFile):
            yield _wrap_file(source.file, Path(source.name))
        else:
            yield _wrap_file(io.BytesIO(source.run() if isinstance(source, Command) else source))
    except OSError as error:
        raise AudioError(f"{error.strerror or error}.") from None


def _wrap_file(file: BinaryIO, name: Path | None = None, path: Path | None = None) -> FileSlice:
    return FileSlice(file, 0, file.seek(0, io.SEEK_END), name.suffix.lower() if name else "", path)


def get_file_path(source: Source | None) -> Path | None:
    """Return the file that contains `source`, if it is on disk."""
    if isinstance(source, ArchiveEntry | ShardSample):
        return source.path
    return source if isinstance(source, Path) else None


def make_absolute(source: Source) -> Source:
    """Return `source` with an absolute path, since a worker may have another working directory."""
    if isinstance(source, ArchiveEntry | ShardSample):
        return replace(source, path=source.path.absolute())
    return source.absolute() if isinstance(source, Path) else source


def count_bytes(source: StoredSource | Samples) -> int:
    if isinstance(source, Samples):
        return source.data.nbytes
    with open_source(source) as file:
        return file.size


def convert_to_float(samples: np.ndarray) -> np.ndarray:
    """Return finite float32 samples. The range of an integer type is mapped to -1..1."""
    scaled = samples.astype(np.float32, copy=False)
    if samples.dtype.kind == "f":
        if not np.isfinite(scaled).all():
            raise AudioError("it contains NaN or infinite samples. Check the program that wrote it.")
        return scaled
    scaled *= np.float32(2.0 ** (1 - 8 * samples.dtype.itemsize))
    return scaled - 1 if samples.dtype.kind == "u" else scaled


def hash_content(source: StoredSource | Samples) -> str:
    hasher = xxhash.xxh3_128()
    if isinstance(source, Samples):
        hasher.update(f"{source.rate} {source.data.dtype} {source.data.shape}".encode())
        hasher.update(source.data.tobytes())
    elif isinstance(source, bytes):
        hasher.update(source)
    elif isinstance(source, Path):
        hasher.update(os.fsencode(source.suffix.lower()))  # it determines a headerless file's format
        with source.open("rb") as file:
            while block := file.read(1 << 20):
                hasher.update(block)
    else:
        with open_source(source) as file:
            hasher.update(os.fsencode(file.suffix) + file.readall())
    return hasher.hexdigest()
