"""Shards as utterances: one shard lazily, or several as a corpus."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, cast

from lidframe.audio.shards import SEPARATOR, NoAudioError, ShardSample
from lidframe.corpus.discovery import SkippedPaths, SkipReason, is_shard
from lidframe.corpus.formats import parquet, webdataset
from lidframe.corpus.formats.columns import find_label_columns
from lidframe.corpus.formats.splits import Parts, select_training_shards
from lidframe.corpus.utterance import Utterance
from lidframe.errors import AudioError, LidframeError
from lidframe.storage.disk_set import DiskSet
from lidframe.storage.text import normalize_label

#: WebDataset's notation for a list of shards: {000..099} or {a,b}.
_BRACES = re.compile(r"\{(?:(?P<first>\d{1,6})\.\.(?P<last>\d{1,6})|(?P<choices>[^{},]*,[^{}]*))\}")


def expand_shard_pattern(path: Path) -> list[Path]:
    """Return the shards that the braces and wildcards in `path` denote, or else `path` alone."""
    if path.exists():
        return [path]
    if not (braces := _BRACES.search(text := str(path))):
        return [Path(match) for match in sorted(glob.glob(text, recursive=True))] or [path]  # noqa: PTH207
    if braces["choices"]:
        parts = braces["choices"].split(",")
    else:
        numbers = range(int(braces["first"]), int(braces["last"]) + 1)
        parts = [str(number).zfill(len(braces["first"])) for number in numbers]
    patterns = (Path(text[: braces.start()] + part + text[braces.end() :]) for part in parts)
    return [shard for pattern in patterns for shard in expand_shard_pattern(pattern)] or [path]


def iterate_shard(path: Path, skipped: SkippedPaths | None = None) -> Iterator[Utterance]:
    """Yield an utterance for each sample, and a last one with the shard's own error if it has one.

    A file without audio is added to `skipped`. If that is None, it has an error.
    """
    reader, used_names = parquet if path.suffix.lower() == ".parquet" else webdataset, DiskSet()
    try:
        for sample, cells in reader.read_samples(path):
            if not used_names.add_new(sample.name):
                sample = replace(sample, name=f"{sample.name}#{sample.row}")
            yield Utterance(sample.name, audio=sample, **_extract_labels(cells))
    except AudioError as error:
        if isinstance(error, NoAudioError) and skipped is not None:
            skipped[SkipReason.NO_AUDIO].append(path)
        else:
            yield Utterance(str(path), audio=ShardSample(path, error=str(error)))
    finally:
        used_names.close()


def read_shard_directory(root: Path, paths: Sequence[Path], skipped: SkippedPaths) -> list[Utterance]:
    """Read the training split of `paths`, which are the shards below `root`."""
    paths_by_parts = {path.relative_to(root).parts: path for path in paths}
    directories = select_training_shards(paths_by_parts, root)
    skipped[SkipReason.OTHER_SPLIT] += [
        path for parts, path in paths_by_parts.items() if parts not in directories
    ]
    return _read_corpus({paths_by_parts[parts]: directories[parts] for parts in sorted(directories)}, skipped)


def read_shards(paths: Sequence[Path], skipped: SkippedPaths) -> list[Utterance]:
    """Read all of `paths` as one corpus."""
    for path in paths:
        if not is_shard(path):
            raise LidframeError(f"{path} is not a tar or Parquet shard. Only shards can be named together.")
    return _read_corpus({path: path.absolute().parent.parts for path in paths}, skipped)


class SampleIndex:
    """Finds samples by their locations, SHARD::NAME. Each shard is listed once."""

    def __init__(self) -> None:
        self._samples: dict[Path, dict[str, ShardSample]] = {}

    def find_sample(self, location: str, find_shard: Callable[[str], Path | None]) -> ShardSample | None:
        """Return None if `location` is not a sample's. `find_shard` resolves its SHARD."""
        file, _, name = location.partition(SEPARATOR)
        if not name or not is_shard(Path(file)) or not (path := find_shard(file)):
            return None
        if path not in self._samples:
            self._samples[path] = {sample.name: sample for sample in map(_get_sample, iterate_shard(path))}
        samples = self._samples[path]
        error = samples[""].error if "" in samples else "the shard has no sample of this name."
        return samples.get(name) or ShardSample(path, name, name=name, error=error)


def _read_corpus(directories: dict[Path, Parts], skipped: SkippedPaths) -> list[Utterance]:
    """A shard without languages gets that of the first of its `directories` in which the shards differ."""
    levels = zip_longest(*directories.values(), fillvalue="")
    languages = next((names for names in levels if len(set(names)) > 1), [""] * len(directories))
    utterances: list[Utterance] = []
    for path, language in zip(directories, languages, strict=True):
        utterances += _read_labelled_samples(path, language, skipped)
    if len({utterance.id for utterance in utterances}) == len(utterances):
        return utterances
    root = os.path.commonpath([path.absolute() for path in directories])
    prefixes = {path: path.absolute().relative_to(root).as_posix() + SEPARATOR for path in directories}
    return [replace(u, id=prefixes[_get_sample(u).path] + u.id) for u in utterances]


def _read_labelled_samples(path: Path, default_language: str, skipped: SkippedPaths) -> Iterator[Utterance]:
    """Samples that damage has left without a language go to `skipped`, so that they stop no run."""
    utterances = list(iterate_shard(path, skipped))
    has_languages = any(utterance.language for utterance in utterances)
    has_lost_labels = has_languages and _get_sample(utterances[-1]).key is None
    for utterance in utterances:
        error = _get_sample(utterance).error
        if not utterance.language and (error or has_lost_labels):
            skipped[SkipReason.DAMAGED].append(f"{utterance.location}: {error or 'its labels are missing.'}")
        else:
            yield (
                utterance if has_languages else replace(utterance, language=normalize_label(default_language))
            )


def _extract_labels(cells: dict[str, Any]) -> dict[str, Any]:
    labels = {field: cells[column] for field, column in find_label_columns(tuple(cells)).items()}
    # pandas stores integers as floats, and a missing one as NaN.
    labels |= {
        field: int(value)
        for field, value in labels.items()
        if isinstance(value, float) and value.is_integer()
    }
    return {field: normalize_label(value) for field, value in labels.items() if isinstance(value, str | int)}


def _get_sample(utterance: Utterance) -> ShardSample:
    return cast(ShardSample, utterance.audio)
