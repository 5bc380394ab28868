"""A sample in a WebDataset tar file or a Parquet file, and access to its audio without unpacking."""

import io
import os
import threading
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

import numpy as np
import soundfile

from lidframe.errors import AudioError, LidframeError
from lidframe.runtime.requirements import require_extra

#: Separates a shard's path from a sample's name.
SEPARATOR = "::"
MAX_SAMPLE_BYTES = 512 * 10**6
#: Each thread caches this much of the latest audio, since a batch opens its samples more than once.
_CACHE_BYTES, _CACHE_SAMPLES = 16 * 10**6, 128
_READ_BYTES, _MAX_BATCH_ROWS = 1 << 20, 16
_thread_state = threading.local()


class NoAudioError(AudioError):
    """A tar or Parquet file is some other archive or table than a shard of audio."""


@dataclass(frozen=True)
class ShardSample:
    """The location of a sample's audio. Without a `key`, it stands for a shard's own `error`."""

    path: Path
    #: The identifier that the shard gives it, and its index in the shard.
    key: str | None = None
    row: int | None = None
    #: `key`, extended where that is not unique in the shard.
    name: str = ""
    #: The audio format's suffix, such as ".flac", if known.
    suffix: str = ""
    #: In a tar file: the member's byte range, after any decompression.
    offset: int = 0
    size: int = 0
    is_compressed: bool = False
    #: In a Parquet file: the audio's column.
    column: str | None = None
    #: Why it can't be read, if listing the shard showed that.
    error: str | None = None

    def __str__(self) -> str:
        return str(self.path) if self.key is None else f"{self.path}{SEPARATOR}{self.name}"


@contextmanager
def open_sample(sample: ShardSample) -> Iterator[tuple[IO[bytes], int, int]]:
    """Yield a file that contains the sample's audio, and the audio's offset and size in it."""
    if sample.error:
        raise AudioError(sample.error)
    check_sample_size(sample.size)
    if sample.column is None and not sample.is_compressed:
        with sample.path.open("rb") as file:
            yield file, sample.offset, sample.size
    else:
        content = _get_cursor(sample).read_sample(sample)
        yield io.BytesIO(content), 0, len(content)


def check_sample_size(size: int) -> None:
    if size > MAX_SAMPLE_BYTES:
        raise AudioError(
            f"it has {size:,} bytes; the limit for a sample in a shard is {MAX_SAMPLE_BYTES // 10**6} MB. "
            "Extract it to a file."
        )


@contextmanager
def translate_shard_errors(description: str) -> Iterator[None]:
    """Raise `AudioError` for any failure to read. Each decompressor and decoder has its own exceptions."""
    try:
        yield
    except AudioError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise AudioError(f"{error.strerror}.") from None
        cause = str(error).partition("\n")[0].rstrip(".:") or type(error).__name__
        raise AudioError(f"{description} ({cause}).") from None


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    """Yield a `pyarrow.parquet.ParquetFile` that reads by page, since a row group may be the whole file."""
    try:
        require_extra("parquet", "pyarrow")
    except LidframeError as error:
        raise AudioError(str(error)) from None
    import pyarrow.parquet

    with ExitStack() as stack:
        with translate_shard_errors("the file is truncated, or is not Parquet"):
            file = stack.enter_context(path.open("rb"))
            parquet_file = pyarrow.parquet.ParquetFile(
                file, buffer_size=_READ_BYTES, pre_buffer=False, page_checksum_verification=True
            )
        yield parquet_file


class _Cursor:
    """An open shard without random access, in which reading the samples in order takes one pass."""

    def __init__(self, identity: object) -> None:
        self.identity, self.resources = identity, ExitStack()
        self._cache: dict[ShardSample, bytes] = {}
        self._cached_bytes = 0

    def __del__(self) -> None:
        self.resources.close()

    def read_sample(self, sample: ShardSample) -> bytes:
        if sample not in self._cache:
            while self._cached_bytes > _CACHE_BYTES or len(self._cache) >= _CACHE_SAMPLES:
                self._cached_bytes -= len(self._cache.pop(next(iter(self._cache))))
            with translate_shard_errors("this part of the shard is damaged"):
                self._cache[sample] = self._read_uncached(sample)
            self._cached_bytes += len(self._cache[sample])
        return self._cache[sample]

    def _read_uncached(self, sample: ShardSample) -> bytes:
        raise NotImplementedError


class _CompressedTarCursor(_Cursor):
    def __init__(self, identity: object, path: Path) -> None:
        import tarfile

        super().__init__(identity)
        with translate_shard_errors("the shard is damaged"):
            archive = self.resources.enter_context(tarfile.open(path, ignore_zeros=True))  # noqa: SIM115
        self._file: Any = archive.fileobj

    def _read_uncached(self, sample: ShardSample) -> bytes:
        self._file.seek(sample.offset)
        return self._file.read(sample.size)


class _ParquetCursor(_Cursor):
    def __init__(self, identity: object, path: Path) -> None:
        super().__init__(identity)
        self._file = self.resources.enter_context(open_parquet(path))
        metadata = self._file.metadata
        row_counts = (metadata.row_group(index).num_rows for index in range(metadata.num_row_groups))
        self._group_starts = list(accumulate(row_counts, initial=0))
        #: The rest of the open row group, and the rows that it can still supply.
        self._values: Iterator[Any] = iter(())
        self._remaining_rows = range(0)

    def _read_uncached(self, sample: ShardSample) -> bytes:
        assert sample.row is not None
        if sample.row not in self._remaining_rows:
            group = bisect_right(self._group_starts, sample.row) - 1
            self._values = self._iterate_values(group, sample.column)
            self._remaining_rows = range(*self._group_starts[group : group + 2])
        rows, self._remaining_rows = self._remaining_rows, range(0)  # an exception invalidates the position
        for _ in range(rows.start, sample.row + 1):
            value = next(self._values)
        self._remaining_rows = range(sample.row + 1, rows.stop)
        return _extract_audio(value.as_py())

    def _iterate_values(self, group: int, column: str | None) -> Iterator[Any]:
        metadata = self._file.metadata.row_group(group)
        check_sample_size(mean_size := metadata.total_byte_size // metadata.num_rows)  # before decompressing
        batch_size = min(_READ_BYTES // (mean_size + 1) + 1, _MAX_BATCH_ROWS)
        batches = self._file.iter_batches(batch_size, [group], [column], use_threads=False)
        return (value for batch in batches for value in batch.column(column))


def _get_cursor(sample: ShardSample) -> _Cursor:
    """Return this thread's cursor. A forked process needs its own, since it shares the file's position."""
    status = sample.path.stat()
    identity = os.getpid(), sample.path, sample.column, status.st_ino, status.st_size, status.st_mtime_ns
    cursor: _Cursor | None = getattr(_thread_state, "cursor", None)
    if cursor is None or cursor.identity != identity:
        cursor_class = _CompressedTarCursor if sample.column is None else _ParquetCursor
        cursor = _thread_state.cursor = cursor_class(identity, sample.path)
    return cursor


def _extract_audio(value: Any) -> bytes:
    """Return the audio file in a Parquet cell. Decoded samples become a WAV file."""
    match value:
        case {"bytes": bytes(content)} | bytes(content):
            check_sample_size(len(content))
            return content
        case {"array": list(samples), "sampling_rate": int(rate)}:
            data = np.array(samples, np.float32).T  # `datasets` stores (channels, time)
            soundfile.write(file := io.BytesIO(), data, rate, "FLOAT", format="WAV")
            return file.getvalue()
        case {"path": str()}:
            raise AudioError(
                "its row has a path but no audio, and a path in a shard is never opened. Write the shard "
                "with the audio embedded."
            )
    raise AudioError("its row has no audio.")
