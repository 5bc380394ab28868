"""Expansion of `identify`'s arguments (files, shards, directories, lists and corpora) into utterances."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lidframe.corpus.corpus import Corpus
from lidframe.corpus.discovery import SkippedPaths, SkipReason, find_audio_files, is_shard, warn_about_skipped
from lidframe.corpus.formats import tables
from lidframe.corpus.formats.reading import is_corpus
from lidframe.corpus.formats.shards import expand_shard_pattern, iterate_shard
from lidframe.corpus.utterance import Utterance
from lidframe.corpus.values import convert_audio_value, is_audio_value
from lidframe.errors import LidframeError, format_list
from lidframe.inference.inputs import Input

#: An audio file, a shard, a directory, a list of files, a corpus, "-" for standard input, or audio in memory.
type InputSpec = Input | Corpus
_LIST_SUFFIXES = (".txt", ".list", ".lst")


@dataclass(frozen=True, eq=False)
class Query(Utterance):
    """An utterance, the `path` that its result shows, and the URI of the corpus that lists it."""

    path: str = ""
    corpus_uri: str = ""

    @property
    def utt(self) -> str | None:
        return None if self.id == self.path else self.id


class Shard(NamedTuple):
    """A shard that is not yet listed. Unless `is_named`, it is skipped if it contains no audio."""

    path: Path
    is_named: bool = True


@dataclass(frozen=True)
class Queries:
    """The queries of `items`, in order. A shard is listed as it is iterated, so none is held in memory."""

    items: list[Query | Shard]
    #: The inputs, for messages.
    description: str

    @property
    def shards(self) -> list[Path]:
        return [item.path for item in self.items if isinstance(item, Shard)]

    def __iter__(self) -> Iterator[Query]:
        skipped: SkippedPaths = defaultdict(list)
        is_empty = True
        for item in self.items:
            for query in _list_shard(item, skipped) if isinstance(item, Shard) else [item]:
                is_empty = False
                yield query
        warn_about_skipped(skipped)
        if is_empty:
            raise LidframeError(f"there are no audio files in {self.description}.")


def collect_queries(
    inputs: InputSpec | Iterable[InputSpec], allow_commands: bool, transcripts: bool
) -> Queries:
    is_single = isinstance(inputs, Corpus) or is_audio_value(inputs)
    specs: list[Any] = [inputs] if is_single else list(inputs)  # type: ignore[arg-type]
    items: list[Query | Shard] = []
    for index, spec in enumerate(specs):
        if isinstance(spec, str | os.PathLike | Corpus):
            items += _expand_input(spec, allow_commands, transcripts)
        else:
            name = f"<audio {index}>"
            items.append(Query(name, audio=convert_audio_value(spec, None), path=name))
    names = (
        spec.name if isinstance(spec, Corpus) else spec
        for spec in specs
        if isinstance(spec, str | os.PathLike | Corpus)
    )
    queries = Queries(items, format_list(names) or "an empty list")
    if not items:
        raise LidframeError(f"there are no audio files in {queries.description}.")
    return queries


def _list_shard(shard: Shard, skipped: SkippedPaths) -> Iterator[Query]:
    for utterance in iterate_shard(shard.path, None if shard.is_named else skipped):
        yield Query(**vars(utterance), path=utterance.location)


def _expand_input(
    spec: str | os.PathLike[str] | Corpus, allow_commands: bool, transcripts: bool
) -> Sequence[Query | Shard]:
    if isinstance(spec, Corpus):
        return [Query(**vars(utterance), path=utterance.location) for utterance in spec]
    text, path = os.fspath(spec), Path(spec)
    if spec == "-":
        return [Query(text, audio=sys.stdin.buffer.read(), path=text)]
    if text.lower().startswith(("http://", "https://")):
        raise LidframeError(f"{text} is a URL. Download it, or pipe it: curl URL | lidframe identify -")
    if is_shard(path):
        return list(map(Shard, expand_shard_pattern(path)))
    if is_corpus(path):
        corpus = Corpus.read(path, allow_commands=allow_commands, transcripts=transcripts)
        corpus_uri = path.resolve().as_uri()
        return [
            Query(**vars(utterance), path=utterance.location, corpus_uri=corpus_uri) for utterance in corpus
        ]
    if path.is_dir():
        skipped: SkippedPaths = defaultdict(list)
        files = sorted(
            [*find_audio_files(path, skipped), *(shards := set(skipped.pop(SkipReason.SHARD, [])))]
        )
        # An unreadable directory gets an error result, as an unreadable file does.
        files += skipped.pop(SkipReason.UNREADABLE, [])
        warn_about_skipped(skipped)
        return [
            Shard(file, is_named=False) if file in shards else Query(str(file), audio=file, path=str(file))
            for file in files
        ]
    if text.lower().endswith(_LIST_SUFFIXES) and path.exists():
        return [
            Shard(u.audio) if isinstance(u.audio, Path) and is_shard(u.audio) else Query(**vars(u), path=u.id)
            for u in tables.read_file_list(path)
        ]
    return [Query(text, audio=path, path=text)]
