"""WebDataset: a tar file in which adjacent members with the same key form one sample."""

import io
import json
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from lidframe.audio.shards import NoAudioError, ShardSample, translate_shard_errors
from lidframe.corpus.discovery import is_audio_field
from lidframe.corpus.formats.columns import find_label_columns
from lidframe.errors import AudioError

#: The key ends at the first dot of the base name. Hidden files and `__metadata__` belong to no sample.
_MEMBER_NAME = re.compile(r"(?!__[^/]*__(?:$|/))(?P<key>(?:.*/)?[^./]+)\.(?P<field>[^/]*)", re.DOTALL)
_MAX_METADATA_BYTES = 16 * 10**6
#: tar pads its end to a record. A longer run of zeros is the unwritten part of a preallocated file.
_MAX_ZERO_BLOCKS = 4096
_EXTENDED_HEADER_TYPES = (b"x", b"X", b"g", tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
#: A tar file with no audio in this many samples is some other archive.
_PROBE_SAMPLE_COUNT = 100
_NO_AUDIO_MEMBER = "it has no audio member. A sample's members must be adjacent, as from tar --sort=name."


class _Member(NamedTuple):
    """`labels` are those in its content. `error` says why its content can't be used."""

    header: tarfile.TarInfo
    labels: dict[str, Any]
    error: str | None


class _BoundedHeader(tarfile.TarInfo):
    """tarfile would read an extended header of any stated size into memory."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if self.type in _EXTENDED_HEADER_TYPES and self.size > _MAX_METADATA_BYTES:
            raise tarfile.InvalidHeaderError  # type: ignore[attr-defined]
        return super()._proc_member(archive)  # type: ignore[misc]


def read_samples(path: Path) -> Iterator[tuple[ShardSample, dict[str, Any]]]:
    """Yield each sample and its labels. After the last one, raise `AudioError` if the shard is damaged."""
    with ExitStack() as stack:
        with translate_shard_errors("the shard is truncated, or is not a tar file"):
            archive = stack.enter_context(tarfile.open(path, ignore_zeros=True, tarinfo=_BoundedHeader))
        shard = ShardSample(path, is_compressed=not isinstance(archive.fileobj, io.BufferedReader))
        groups, head = _group_members(archive), []
        for key, members in islice(groups, _PROBE_SAMPLE_COUNT):
            head.append((key, members))
            if any(map(is_audio_field, members)):
                break
        else:
            if head:
                raise NoAudioError(f"none of its first {len(head)} sample(s) has an audio member.")
        for row, (key, members) in enumerate(chain(head, groups)):
            yield from _build_samples(replace(shard, key=key, row=row, name=key), members)


def _build_samples(
    sample: ShardSample, members: dict[str, _Member]
) -> Iterator[tuple[ShardSample, dict[str, Any]]]:
    """Yield one sample for each audio member. KEY.a.json describes only KEY.a.wav, if there is one."""
    audio_stems = {field: field.rpartition(".")[0] for field in members if is_audio_field(field)}
    private_stems = set(audio_stems.values()) - {""}
    metadata = defaultdict(list)
    for field, member in members.items():
        if field not in audio_stems:
            metadata[stem if (stem := field.rpartition(".")[0]) in private_stems else ""].append(member)
    shared_labels = {name: value for member in metadata[""] for name, value in member.labels.items()}
    for field, stem in audio_stems.items():
        audio, private_members = members[field], metadata[stem] if stem else []
        errors = (member.error for member in [audio, *private_members, *metadata[""]] if member.error)
        yield (
            replace(
                sample,
                name=f"{sample.name}.{field}" if len(audio_stems) > 1 else sample.name,
                suffix=f".{field.rpartition('.')[2]}",
                offset=audio.header.offset_data,
                size=audio.header.size,
                error=next(errors, None),
            ),
            shared_labels | {name: value for each in private_members for name, value in each.labels.items()},
        )
    if not audio_stems:
        errors = (member.error for member in members.values() if member.error)
        yield replace(sample, error=next(errors, _NO_AUDIO_MEMBER)), shared_labels


def _group_members(archive: tarfile.TarFile) -> Iterator[tuple[str, dict[str, _Member]]]:
    """Yield each sample's key, and its members by field. A repeated field starts another sample."""
    key, members, shard_error = "", dict[str, _Member](), None
    try:
        for header in _iterate_headers(archive):
            if header.isdir() or not (name := _MEMBER_NAME.fullmatch(header.name)):
                continue
            field = name["field"].lower()
            if members and (name["key"] != key or field in members):
                yield key, members
                members = {}
            key, members[field] = name["key"], _read_member(archive, header, field)
    except AudioError as error:
        shard_error = error
    if members:
        yield key, members
    if shard_error:
        raise shard_error


def _iterate_headers(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Yield every valid header, also after an invalid one and in concatenated archives.

    Iterating over `archive` would keep every header in memory, and end silently at damage or truncation.
    """
    file: Any = archive.fileobj
    offset, zero_count, invalid_offset, is_synchronized = 0, 0, None, True
    with translate_shard_errors("the shard is truncated or damaged, so samples may be missing"):
        while zero_count < _MAX_ZERO_BLOCKS:
            file.seek(offset)
            try:
                header = _BoundedHeader.fromtarfile(archive)
            except tarfile.EmptyHeaderError, tarfile.TruncatedHeaderError:  # type: ignore[attr-defined]
                break
            except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
                offset, zero_count = offset + tarfile.BLOCKSIZE, zero_count + is_synchronized
            except tarfile.HeaderError, ValueError, RecursionError:
                invalid_offset = offset if invalid_offset is None else invalid_offset
                offset, zero_count, is_synchronized = offset + tarfile.BLOCKSIZE, 0, False
            else:
                offset, zero_count, is_synchronized = max(archive.offset, header.offset_data), 0, True
                yield header
    if invalid_offset is not None:
        raise AudioError(
            f"the shard has an invalid header at byte {invalid_offset:,}, so a member is missing."
        )
    if not 0 < zero_count < _MAX_ZERO_BLOCKS:
        raise AudioError("the shard is truncated, so samples may be missing. Copy or download it again.")


def _read_member(archive: tarfile.TarFile, header: tarfile.TarInfo, field: str) -> _Member:
    """Only JSON and plain labels are read, so that a pickled member is never loaded."""
    label_name = "label" if field == "cls" else field.removesuffix(".txt").removesuffix(".cls")
    is_json = field.rpartition(".")[2] == "json"
    has_labels = is_json or bool(find_label_columns((label_name,)))
    if not has_labels and not is_audio_field(field):
        return _Member(header, {}, None)
    if not header.isreg() or header.issparse():
        return _Member(header, {}, f"its .{field} member is a link or a special file, which is never opened.")
    if has_labels and header.size > _MAX_METADATA_BYTES:
        return _Member(header, {}, f"its .{field} member is over {_MAX_METADATA_BYTES // 10**6} MB.")
    file: Any = archive.fileobj
    try:
        with translate_shard_errors(f"its .{field} member is damaged"):
            read_size = header.size if has_labels else min(header.size, 1)
            file.seek(header.offset_data + header.size - read_size)
            if len(content := file.read(read_size)) < read_size:
                raise AudioError(f"the shard is truncated within its .{field} member.")
            if is_json:
                return _Member(header, _flatten_object(json.loads(content)), None)
            return _Member(header, {label_name: content.decode("utf-8-sig")} if has_labels else {}, None)
    except AudioError as error:
        return _Member(header, {}, str(error))


def _flatten_object(value: Any) -> dict[str, Any]:
    """Return the entries of a JSON object, with those of a nested object as `outer.inner`."""
    entries = value if isinstance(value, dict) else {}
    return {name: item for name, item in entries.items() if not isinstance(item, dict)} | {
        f"{outer}.{inner}": item
        for outer, nested in entries.items()
        if isinstance(nested, dict)
        for inner, item in nested.items()
    }
