"""References to stored results. They are small enough to send to a worker, which loads the values."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from lidframe.cache.store import Store, require_entry
from lidframe.engine.forward import ForwardPass
from lidframe.engine.graph import Graph
from lidframe.engine.rows import ROW_ID_DTYPE, Rows, stack_matrices
from lidframe.runtime.workers import Workers
from lidframe.storage.archive import is_sparse
from lidframe.training.sharded import Sharded
from lidframe.training.state import restore_component

_BATCH_ROWS = 256


@dataclass(frozen=True)
class ShardSlice:
    """The rows of a stored shard that `mask` selects. `indices` are its utterances' indices in the corpus."""

    key: str
    indices: np.ndarray
    mask: np.ndarray
    ids: np.ndarray
    lengths: np.ndarray
    #: The mean size of one of its vectors.
    row_bytes: float

    @classmethod
    def from_rows(cls, key: str, indices: np.ndarray, rows: Rows) -> ShardSlice:
        values = rows.values if isinstance(rows.values, list) else [None] * len(rows)
        lengths = np.array([len(value) if isinstance(value, Sized) else 1 for value in values], int)
        byte_count = getattr(rows.values.data if is_sparse(rows.values) else rows.values, "nbytes", 0)
        ids = rows.reindex_utterances(indices).ids
        return cls(key, indices, np.full(len(rows), True), ids, lengths, byte_count / max(len(rows), 1))

    def take(self, mask: np.ndarray) -> ShardSlice:
        return replace(self, mask=mask, ids=self.ids[mask], lengths=self.lengths[mask])

    def load(self, store: Store) -> Rows:
        return (
            Rows.from_stored(require_entry(store, self.key)).reindex_utterances(self.indices).take(self.mask)
        )


@dataclass
class LazyGraph:
    """Stages and the cache keys of their states, which are loaded on first use."""

    unfitted: Graph
    state_keys: Mapping[str, str]
    store: Store

    @cached_property
    def fitted(self) -> Graph:
        states = {name: require_entry(self.store, key)["state"] for name, key in self.state_keys.items()}
        return Graph(
            replace(stage, component=restore_component(stage.component, states[stage.name]))
            if stage.name in states
            else stage
            for stage in self.unfitted
        )


@dataclass
class RowReader:
    """Selected rows of `outputs`, concatenated. Each of `shards` has a slice of each stored input."""

    outputs: Sequence[str]
    shards: list[dict[str, ShardSlice]]
    graph: LazyGraph
    languages: Sequence[str]
    domains: np.ndarray | None
    seconds: Counter[str] = field(default_factory=Counter)
    #: The column count of each of `outputs`, once a batch of vectors has been read.
    widths: list[int] = field(default_factory=list)

    @property
    def slices(self) -> list[ShardSlice]:
        return [shard_slice for shard in self.shards for shard_slice in shard.values()]

    @property
    def size(self) -> tuple[int, float]:
        """The maximum number of rows, and the bytes of their stored vectors."""
        byte_count = sum(len(shard_slice.ids) * shard_slice.row_bytes for shard_slice in self.slices)
        return _count_max_rows(self.shards), byte_count

    def read_batches(self) -> Iterator[Rows]:
        forward = ForwardPass(self.graph.fitted, self.languages, self.domains, seconds=self.seconds)
        batch: list[dict[str, ShardSlice]] = []
        for shard in self.shards:
            batch.append(shard)
            if shard is self.shards[-1] or _count_max_rows(batch) >= _BATCH_ROWS:
                inputs = {
                    name: Rows.concatenate([slices[name].load(self.graph.store) for slices in batch])
                    for name in shard
                }
                outputs = forward.run(inputs, self.outputs)
                if len(rows := Rows.concatenate_columns([outputs[name] for name in self.outputs])):
                    self.widths = [outputs[name].values.shape[1] for name in self.outputs]
                    yield rows
                batch = []

    def read_matrix(self) -> tuple[Any, np.ndarray]:
        """The vectors and their ids. Dense vectors fill a preallocated matrix, to avoid a second copy."""
        matrix, sparse_parts, ids, row_count = np.empty((0, 0)), [], [np.empty(0, ROW_ID_DTYPE)], 0
        for rows in self.read_batches():
            ids.append(rows.ids)
            if is_sparse(rows.values):
                sparse_parts.append(rows.values)
                continue
            if not row_count:
                matrix = np.empty((_count_max_rows(self.shards), rows.values.shape[1]), rows.values.dtype)
            matrix[row_count : (row_count := row_count + len(rows))] = rows.values
        return stack_matrices(sparse_parts) if sparse_parts else matrix[:row_count], np.concatenate(ids)

    def read_sharded(self, sample_rate: int, workers: Workers) -> tuple[Sharded, np.ndarray]:
        """The stored audio, frames or tokens, and their ids."""
        loaders = [
            partial(_load_values, shard_slice, self.graph.store, sample_rate) for shard_slice in self.slices
        ]
        ids = np.concatenate([np.empty(0, ROW_ID_DTYPE), *(shard_slice.ids for shard_slice in self.slices)])
        return Sharded(loaders, [shard_slice.lengths for shard_slice in self.slices], workers), ids


def _count_max_rows(shards: list[dict[str, ShardSlice]]) -> int:
    return sum(min(len(shard_slice.ids) for shard_slice in shard.values()) for shard in shards)


def _load_values(shard_slice: ShardSlice, store: Store, sample_rate: int) -> list[Any]:
    values: list[Any] = shard_slice.load(store).resample_audio(sample_rate).values
    return values
