"""The result table's `stamp` column: fingerprints that show whether a row is stale, or has been edited."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from lidframe.audio.shards import ShardSample
from lidframe.audio.sources import ArchiveEntry, OpenFile, Samples, Source, get_file_path, hash_content
from lidframe.errors import AudioError
from lidframe.identification.queries import Query
from lidframe.inference.identifier import Identifier
from lidframe.storage.archive import compute_digest

#: The content fingerprint of a source that is not a readable file.
NO_CONTENT = "00000000"
_SAMPLE_BLOCK_BYTES = 1 << 14
#: The optional fields come first, so that a truncated stamp never matches.
_PATTERN = re.compile(r"(?:([0-9a-f]{8})-([0-9a-f]{8})-)?([0-9a-f]{12})-([0-9a-f]{8})")


class Stamp(NamedTuple):
    """Each field is the result of the `fingerprint_` function of the same name."""

    cells: str | None
    content: str | None
    settings: str
    metadata: str

    @classmethod
    def parse(cls, text: str) -> Self | None:
        return cls(*match.groups()) if (match := _PATTERN.fullmatch(text)) else None

    def __str__(self) -> str:
        return "-".join(filter(None, self))


def fingerprint_cells(cells: Mapping[str, str]) -> str:
    """Numbers are compared by value, since a spreadsheet reformats them on saving."""
    values: dict[str, str] = {}
    for column, cell in cells.items():
        if cell:
            values[column] = cell
            with suppress(ValueError):
                values[column] = repr(float(cell.replace(",", ".")))
    return compute_digest(values)[:8]


def fingerprint_content(source: Source | None) -> str:
    """A file's size and its first, middle and last blocks, which survive copying and are quick to read."""
    with suppress(AudioError, OSError):
        if isinstance(source, ArchiveEntry):
            return hash_content(source)[:8]
        if isinstance(source, ShardSample):  # reading the sample may mean decompressing the shard
            source = source.path
        if isinstance(source, Path) and source.is_file():  # reading a pipe would consume it
            with source.open("rb") as file:
                size, blocks = file.seek(0, os.SEEK_END), []
                for offset in (0, size // 2, max(size - _SAMPLE_BLOCK_BYTES, 0)):
                    file.seek(offset)
                    blocks.append(file.read(_SAMPLE_BLOCK_BYTES))
            return compute_digest(size, hash_content(b"".join(blocks)))[:8]
    return NO_CONTENT


def fingerprint_settings(identifier: Identifier, choices: Mapping[str, Any], top: int | None) -> str:
    """The model, and every option that changes a row."""
    components = [stage.component for stage in identifier.scorer.graph]
    model = [(component.get_params(deep=False), component.get_state()) for component in components]
    options = {name: value for name, value in sorted(choices.items()) if value not in (None, [], {})}
    options |= identifier.scorer.graph.diarization_settings
    return compute_digest(model, options, identifier.channel, identifier.track, identifier.timeline, top)[:12]


def fingerprint_input(query: Query) -> str:
    """A file counts by its size and modification time, so that resuming opens no audio."""
    content = (
        hash_content(query.audio) if isinstance(query.audio, bytes | OpenFile | Samples) else str(query.audio)
    )
    if file := get_file_path(query.audio):
        with suppress(OSError, ValueError):
            status = file.stat()
            content = f"{query.corpus_uri and query.path} {status.st_size} {status.st_mtime_ns}"
    return compute_digest(content, query.vector, list(query.tokens or []), tuple(query.span), query.speaker)


def fingerprint_metadata(input_fingerprint: str, row_count: int) -> str:
    """`row_count` is included, so that a recording with one channel's row missing is stale."""
    return compute_digest(input_fingerprint, row_count)[:8]
