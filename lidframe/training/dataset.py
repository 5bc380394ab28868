"""A corpus divided into shards, each identified by a hash of its contents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from lidframe.audio.sources import Command, Source, count_bytes, hash_content, make_absolute
from lidframe.cache.store import Store
from lidframe.corpus.corpus import Corpus
from lidframe.corpus.utterance import Utterance
from lidframe.errors import AudioError
from lidframe.runtime.settings import settings
from lidframe.runtime.workers import Workers
from lidframe.storage.archive import compute_digest
from lidframe.training.labels import build_label_columns

#: Shard boundaries are content-defined, so overlapping corpora, such as subsets of languages or the same
#: list with one more file, share most of their shards.
_MIN_UTTERANCES, _BOUNDARY_MODULUS, _MAX_UTTERANCES = 16, 16, 64
_MAX_BYTES = 24_000_000
_VECTORS_PER_SHARD = 2048


@dataclass(frozen=True)
class Shard:
    """Whole recordings, so that each is decoded once. `indices` are their utterances' corpus indices."""

    key: str
    recordings: list[list[Utterance]]
    indices: np.ndarray


class Dataset:
    """`training` data are augmented; `cropped` data also give short crops for calibration."""

    def __init__(
        self, corpus: Corpus, kind: str, store: Store, workers: Workers, *, training: bool, cropped: bool
    ) -> None:
        self.corpus, self.training, self.cropped = corpus, training, cropped
        self.labels = build_label_columns(corpus)
        #: The error message of each unreadable utterance, by index. Extraction adds to it.
        self.failures: dict[int, str] = {}
        #: A hash of each utterance's content.
        self.content_hashes = [""] * len(corpus)
        # Failures are cached too, and depend on the length limit.
        self._salt = kind, training, cropped, settings().max_recording_hours
        self.shards = list(
            self._split_audio(store, workers) if kind == "audio" else self._split_by_count(kind)
        )
        self.key = compute_digest([(shard.key, shard.indices) for shard in self.shards], list(self.failures))

    def _split_by_count(self, kind: str) -> Iterator[Shard]:
        self.content_hashes = [
            compute_digest(u.vector if kind == "vectors" else list(u.tokens or [])) for u in self.corpus
        ]
        size = _VECTORS_PER_SHARD if kind == "vectors" else _MAX_UTTERANCES
        for start in range(0, len(self.corpus), size):
            utterances = self.corpus.utterances[start : start + size]
            yield self._build_shard([utterances], range(start, start + len(utterances)))

    def _split_audio(self, store: Store, workers: Workers) -> Iterator[Shard]:
        groups = self.corpus.group_by_recording()
        sources = [cast(Source, self.corpus[indices[0]].audio) for indices in groups]
        hash_workers = (
            Workers(workers.jobs, threads=True) if any(isinstance(s, Command) for s in sources) else Workers()
        )
        recordings: list[list[Utterance]] = []
        shard_indices: list[int] = []
        total_bytes = 0
        for indices, result in zip(groups, hash_workers.map(_hash_source, sources, store), strict=True):
            if isinstance(result, str):
                self.failures.update(dict.fromkeys(indices, result))
                continue
            source, source_hash, source_bytes = result
            for index in indices:
                self.content_hashes[index] = compute_digest(source_hash, tuple(self.corpus[index].span))
            recordings.append([replace(self.corpus[index], audio=source) for index in indices])
            shard_indices += indices
            total_bytes += source_bytes
            is_boundary = (
                len(shard_indices) >= _MIN_UTTERANCES and int(source_hash, 16) % _BOUNDARY_MODULUS == 0
            )
            if is_boundary or len(shard_indices) >= _MAX_UTTERANCES or total_bytes >= _MAX_BYTES:
                yield self._build_shard(recordings, shard_indices)
                recordings, shard_indices, total_bytes = [], [], 0
        if shard_indices:
            yield self._build_shard(recordings, shard_indices)

    def _build_shard(self, recordings: list[list[Utterance]], indices: Sequence[int]) -> Shard:
        key = compute_digest(
            self._salt, [self.content_hashes[index] for index in indices], [len(r) for r in recordings]
        )
        return Shard(key, recordings, np.array(indices))


def _hash_source(source: Source, store: Store) -> tuple[Source, str, int] | str:
    """A source that any worker can read, its hash and its size; or an error message."""
    try:
        # Only a command's output shows whether its audio has changed, so every run executes it once.
        readable_source = store.spool(source.run()) if isinstance(source, Command) else source
    except AudioError as error:
        return str(error)
    try:
        return make_absolute(readable_source), hash_content(readable_source), count_bytes(readable_source)
    except AudioError as error:
        return str(error)
    except OSError as error:
        return f"{error.strerror}."
