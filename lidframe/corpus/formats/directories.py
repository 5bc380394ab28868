"""Directories of audio: one subdirectory per language, as in VoxLingua107, or Hugging Face's AudioFolder."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from lidframe.corpus.discovery import SkippedPaths, SkipReason, list_files, select_audio_files
from lidframe.corpus.formats import manifests, parquet, shards
from lidframe.corpus.formats.splits import Parts, select_training_split
from lidframe.corpus.utterance import Utterance
from lidframe.errors import LidframeError
from lidframe.storage.text import NoHeaderError, Table, normalize_label, read_table

_METADATA_NAMES = ("metadata.csv", "metadata.jsonl")
#: VoxLingua107 names a clip after its video, whose id serves as the speaker id.
_VOXLINGUA_NAME = re.compile(r"(.{11})__U__S\d+---")


def read_directory(root: Path, skipped: SkippedPaths) -> Iterator[Utterance]:
    """Yield the training split, if there are splits. Directory names supply languages that no table has."""
    paths = list_files(root, skipped)
    tables = _read_metadata_tables(paths)
    table_directories = {table.path.parent for table in tables}
    listed = [list(_read_listed_utterances(table, root)) for table in tables]
    labelled = {u for utterances in listed if any(u.language for u in utterances) for u in utterances}
    relative_parts = {u: Path(os.path.relpath(u.location, root)).parts for u in chain(*listed)}
    listed_parts, root_depth = set(relative_parts.values()), len(root.parts)
    table_prefixes = tuple("".join(f"{name}/" for name in d.parts[root_depth:]) for d in table_directories)
    for path in select_audio_files((p for p in paths if p.parts[root_depth:] not in listed_parts), skipped):
        parts = path.parts[root_depth:]
        if (name := "/".join(parts)).startswith(table_prefixes):
            skipped[SkipReason.UNLISTED].append(path)
        else:
            relative_parts[Utterance(name, audio=path)] = parts
    # A file at the top level has no label, so it can't be what a directory with shards is meant for.
    if (
        skipped.get(SkipReason.SHARD)
        and not tables
        and not any(parts[1:] for parts in relative_parts.values())
    ):
        skipped[SkipReason.OTHER_SPLIT] += [utterance.audio for utterance in relative_parts]
        yield from shards.read_shard_directory(root, skipped.pop(SkipReason.SHARD), skipped)
        return

    directories = select_training_split(set(relative_parts.values()), root)
    has_one_subdirectory = len({parts[:1] for parts in directories.values()}) == 1  # audio/ is no language
    for utterance, parts in relative_parts.items():
        if parts not in directories:
            skipped[SkipReason.OTHER_SPLIT].append(Path(utterance.location))
        elif utterance in labelled or (tables and has_one_subdirectory):
            yield utterance
        else:
            yield _label_from_directories(utterance, directories[parts])


def _label_from_directories(utterance: Utterance, directories: Parts) -> Utterance:
    """Take the labels from LANGUAGE/ or LANGUAGE/SPEAKER/."""
    path = Path(utterance.location)
    if not directories:
        raise LidframeError(f"{path} is in no language's directory. Move it to {path.parent / 'LANGUAGE'}.")
    video = _VOXLINGUA_NAME.match(path.name)
    speaker = video[1] if video else "/".join(directories[:2]) if directories[1:] else ""
    return replace(
        utterance,
        language=normalize_label(directories[0]),
        speaker=utterance.speaker or normalize_label(speaker),
    )


def _read_metadata_tables(paths: list[Path]) -> list[Table]:
    """A Parquet table beside a text table is taken to be the same table."""
    tables = [
        table for path in paths if path.name.lower() in _METADATA_NAMES and (table := _read_metadata(path))
    ]
    directories = {table.path.parent for table in tables}
    parquet_paths = (path for path in paths if parquet.is_metadata(path) and path.parent not in directories)
    return tables + [table for path in parquet_paths if (table := _read_metadata(path))]


def _read_metadata(path: Path) -> Table | None:
    """Return None for metadata without a file name column, such as LJSpeech's transcripts."""
    if parquet.is_metadata(path):
        table = manifests.convert_to_table(path, parquet.read_items(path))
    elif manifests.is_manifest(path):
        table = manifests.convert_to_table(path, manifests.read_items(path))
    else:
        try:
            table = read_table(path, ["file_name", "file name", "audio_file_name"])
        except NoHeaderError:
            return None
    return table if any(name.endswith(("file_name", "file name")) for name in table.columns) else None


def _read_listed_utterances(table: Table, root: Path) -> Iterator[Utterance]:
    """Default ids are made relative to `root`, so that those of different tables don't collide."""
    prefix = table.path.parent.relative_to(root)
    for utterance in manifests.read_utterances(table):
        yield (
            utterance if "utt" in table.columns else replace(utterance, id=(prefix / utterance.id).as_posix())
        )
