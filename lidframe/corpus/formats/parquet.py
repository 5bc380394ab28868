"""Parquet files as Hugging Face `datasets` writes them: shards with embedded audio, and metadata tables."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from lidframe.audio.shards import NoAudioError, ShardSample, open_parquet, translate_shard_errors
from lidframe.corpus.discovery import is_audio_field
from lidframe.corpus.formats.columns import find_label_columns
from lidframe.errors import AudioError, LidframeError, format_list

_KEY_COLUMNS = ("__key__", "utt", "key", "id")
_BATCH_ROWS = 256


def read_samples(path: Path) -> Iterator[tuple[ShardSample, dict[str, Any]]]:
    """Yield each row's sample and its labels, reading no audio. Then raise `AudioError` if any is lost."""
    with open_parquet(path) as file:
        audio_column = _find_audio_column(file.schema_arrow)
        path_column = f"{audio_column}.path"
        leaves = [leaf for field in file.schema_arrow for leaf in field.flatten()]
        types = {leaf.name: str(leaf.type) for leaf in leaves if not leaf.type.num_fields}
        # A numeric id, such as that of FLEURS' sentences, is often shared by several recordings.
        key_columns = [name for name in (*_KEY_COLUMNS, path_column) if name in types]
        key_columns.sort(key=lambda name: "string" not in types[name])
        columns = [*key_columns, *find_label_columns(tuple(types)).values()]
        group_start, damage = 0, None
        for group in range(file.num_row_groups):
            row_count = file.metadata.row_group(group).num_rows
            try:
                for row, cells in enumerate(_read_rows(file, group, columns), group_start):
                    keys = (cells[name] for name in key_columns if cells[name] not in (None, ""))
                    key = str(next(keys, row))
                    suffix = PurePosixPath(str(cells.get(path_column) or "")).suffix.lower()
                    yield ShardSample(path, key, row, key, suffix, column=audio_column), cells
            except AudioError as error:
                damage = damage or error
            group_start += row_count
    if damage:
        raise damage


def is_metadata(path: Path) -> bool:
    return path.name.lower() == "metadata.parquet"


def read_items(path: Path) -> dict[int, dict[str, Any]]:
    """Return the rows of a metadata table, by their numbers from 1."""
    try:
        with open_parquet(path) as file:
            columns = [field.name for field in file.schema_arrow if not field.type.num_fields]
            groups = range(file.num_row_groups)
            return dict(enumerate((row for group in groups for row in _read_rows(file, group, columns)), 1))
    except AudioError as error:
        raise LidframeError(f"{path}: {error}") from None


def _read_rows(file: Any, group: int, columns: list[str]) -> Iterator[dict[str, Any]]:
    """A struct's field is named `outer.inner`. A `ClassLabel`'s index is replaced by its name."""
    import pyarrow

    class_names = {
        column: dict(enumerate(feature["names"]))
        for column, feature in _read_features(file.schema_arrow).items()
        if column in columns and feature.get("_type") == "ClassLabel" and feature.get("names")
    }
    with translate_shard_errors(f"row group {group} is damaged, so its rows are missing"):
        if not columns:
            yield from ({} for _ in range(file.metadata.row_group(group).num_rows))
            return
        for batch in file.iter_batches(_BATCH_ROWS, [group], columns, use_threads=False):
            for row in pyarrow.Table.from_batches([batch]).flatten().to_pylist():
                yield row | {column: names.get(row[column]) for column, names in class_names.items()}


def _read_features(schema: Any) -> dict[str, dict[str, Any]]:
    """Return the feature of each column, which `datasets` stores in the schema's metadata."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {column: feature for column, feature in features.items() if isinstance(feature, dict)}
    return {}


def _find_audio_column(schema: Any) -> str:
    """Return the `Audio` feature; or, for another writer, a binary or struct column with an audio name."""
    features = _read_features(schema)
    columns = [name for name in schema.names if features.get(name, {}).get("_type") == "Audio"] or [
        field.name
        for field in schema
        if is_audio_field(field.name.lower()) and re.search("binary|array:", str(field.type))
    ]
    if not columns:
        raise NoAudioError(f"none of its columns contains audio: {format_list(schema.names, 12)}.")
    if len(columns) > 1 and "audio" not in columns:
        raise AudioError(f"it has several audio columns: {format_list(columns)}. Rename one to `audio`.")
    return "audio" if "audio" in columns else columns[0]
