"""Detecting the format of a corpus."""

from collections.abc import Iterable
from pathlib import Path

from lidframe.corpus.discovery import SkippedPaths, is_shard
from lidframe.corpus.formats import (
    directories,
    downloads,
    kaldi,
    lhotse,
    manifests,
    parquet,
    references,
    shards,
    tables,
    vectors,
)
from lidframe.corpus.utterance import Utterance
from lidframe.errors import LidframeError, format_list

_SUFFIXES = (".tsv", ".csv", ".npy", ".npz", *kaldi.SUFFIXES, *manifests.SUFFIXES)


def is_corpus(path: Path) -> bool:
    """Return whether `path` lists utterances, unlike audio, a list of files or a directory of audio."""
    if not path.is_dir():
        return path.name.lower().endswith(_SUFFIXES) or is_shard(path) or parquet.is_metadata(path)
    return kaldi.is_data_directory(path) or bool(lhotse.find_manifests(path))


def read_utterances(
    path: Path, allow_commands: bool, transcripts: bool, skipped: SkippedPaths
) -> Iterable[Utterance]:
    if kaldi.is_data_directory(path) or (path.suffix in kaldi.SUFFIXES and path.is_file()):
        return kaldi.read_utterances(path, allow_commands, transcripts)
    if transcripts:
        raise LidframeError(f"{path} is not a Kaldi data directory. In a table, name the column `phones`.")
    if is_shard(path):
        return shards.read_shards([path], skipped)
    if parquet.is_metadata(path):
        return manifests.read_utterances(manifests.convert_to_table(path, parquet.read_items(path)))
    if path.is_dir() and (manifest_paths := lhotse.find_manifests(path)):
        if len(manifest_paths) > 1:
            raise LidframeError(f"name one of these manifests: {format_list(manifest_paths)}.")
        path = manifest_paths[0]
    if manifests.is_manifest(path):
        items = manifests.read_items(path)
        if manifests.find_file_column(manifests.convert_to_table(path, dict([*items.items()][:1]))):
            return manifests.read_utterances(manifests.convert_to_table(path, items))
        return lhotse.read_utterances(path, items.values(), allow_commands)
    if downloads.is_download(path):
        return downloads.read_utterances(path, skipped=skipped)
    if path.is_dir():
        return directories.read_directory(path, skipped)
    if path.suffix.lower() in (".npy", ".npz"):
        return vectors.read_utterances(path)
    return references.resolve_references(
        tables.read_utterances(path), lambda corpus: read_utterances(corpus, allow_commands, False, skipped)
    )
