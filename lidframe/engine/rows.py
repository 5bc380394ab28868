"""Rows: the values that flow between stages, each with its id in the corpus."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from lidframe.audio.decode import resample
from lidframe.storage.archive import is_sparse

#: A row's id: the index of its utterance, the index of its window, and its variant.
ROW_ID_DTYPE = np.dtype([("utterance", np.int64), ("window", np.int64), ("variant", np.int64)])
#: A row's variant. Augmented copies count up from 1, and are fitted on but never held out.
ORIGINAL = 0
#: A short crop of a window, held out but never fitted on. It lets calibration model duration.
CROP = -1
_PER_ROW_FIELDS = ("ids", "seconds", "values", "in_set_scores", "speech_intervals")


@dataclass(frozen=True)
class Rows:
    """`values` is a matrix of vectors or scores, or a list of values of any other kind."""

    ids: np.ndarray  # (n,) of ROW_ID_DTYPE
    seconds: np.ndarray  # (n,) of speech
    values: Any
    #: Of audio, in hertz.
    rate: int = 0
    #: (n,) in-set scores, beside language scores.
    in_set_scores: Any = None
    #: For each row, the (intervals, 2) start and end of its speech in the recording, in seconds.
    #: None where that isn't known: for vectors, transcripts, copies and stored rows.
    speech_intervals: list[np.ndarray] | None = None

    @classmethod
    def from_value(cls, id_: tuple[int, int, int], seconds: float, value: Any, rate: int = 0) -> Rows:
        return cls(np.array([id_], ROW_ID_DTYPE), np.array([seconds]), [value], rate)

    @classmethod
    def concatenate(cls, parts: Sequence[Rows]) -> Rows:
        """Concatenate the rows of `parts`."""
        parts = [part for part in parts if len(part)]
        if len(parts) < 2:
            return parts[0] if parts else cls(np.empty(0, ROW_ID_DTYPE), np.empty(0), [])
        return replace(
            parts[0],
            **{name: _concatenate_columns([getattr(p, name) for p in parts]) for name in _PER_ROW_FIELDS},
        )

    @classmethod
    def concatenate_columns(cls, parts: Sequence[Rows]) -> Rows:
        """Concatenate the columns of `parts`, for the rows that all of them have."""
        if len(parts) == 1:
            return parts[0]
        common_ids = reduce(np.intersect1d, [part.ids for part in parts])
        parts = [part.take(np.intersect1d(part.ids, common_ids, return_indices=True)[1]) for part in parts]
        matrices = [part.values for part in parts]
        return replace(parts[0], values=stack_matrices(matrices, axis=1)) if len(common_ids) else parts[0]

    @classmethod
    def from_stored(cls, entry: dict[str, Any]) -> Rows:
        ids = np.ascontiguousarray(entry["ids"]).view(ROW_ID_DTYPE).ravel()
        return cls(ids, entry["seconds"], entry["values"], entry["rate"], entry["in_set_scores"])

    def as_stored(self) -> dict[str, Any]:
        return {
            **vars(self),
            "ids": self.ids.view(np.int64).reshape(-1, len(ROW_ID_DTYPE.descr)),
            "speech_intervals": None,
        }

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def utterances(self) -> np.ndarray:
        return self.ids["utterance"]

    def take(self, selection: np.ndarray) -> Rows:
        """Return the rows that `selection`, an array of indices or a mask, selects."""
        if selection.dtype == bool and selection.all():
            return self
        indices = np.flatnonzero(selection) if selection.dtype == bool else selection
        return replace(
            self, **{name: _select_items(getattr(self, name), indices) for name in _PER_ROW_FIELDS}
        )

    def resample_audio(self, rate: int) -> Rows:
        """Return the audio at `rate`. With 0, rows of any kind are returned unchanged."""
        if not rate or rate == self.rate:
            return self
        return replace(
            self, values=[resample(samples, self.rate, rate) for samples in self.values], rate=rate
        )

    def reindex_utterances(self, utterances: np.ndarray) -> Rows:
        """Replace a shard's local utterance indices by the corpus's `utterances`."""
        ids = self.ids.copy()
        ids["utterance"] = utterances[self.utterances]
        return replace(self, ids=ids)


def stack_matrices(matrices: Sequence[Any], axis: int = 0) -> Any:
    """Build one matrix from vectors or smaller matrices, dense or CSR."""
    if not any(map(is_sparse, matrices)):
        return (np.vstack, np.hstack)[axis](matrices)
    from scipy import sparse

    return sparse.csr_array((sparse.vstack, sparse.hstack)[axis](matrices, format="csr"))


def map_intervals(outer: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Map `parts`, intervals in the concatenation of the intervals `outer`, to times in the recording."""
    ends = np.cumsum(outer[:, 1] - outer[:, 0])
    starts = np.concatenate([[0], ends[:-1]])
    overlaps = np.stack([np.maximum(parts[:, :1], starts), np.minimum(parts[:, 1:], ends)], axis=-1)
    spans: np.ndarray = (overlaps + (outer[:, 0] - starts)[:, None])[overlaps[..., 1] > overlaps[..., 0]]
    return spans


def _concatenate_columns(columns: list[Any]) -> Any:
    if any(column is None for column in columns):
        return None
    if isinstance(columns[0], list):
        return [item for column in columns for item in column]
    return np.concatenate(columns) if columns[0].ndim == 1 else stack_matrices(columns)


def _select_items(column: Any, indices: np.ndarray) -> Any:
    if column is None:
        return None
    return [column[index] for index in indices] if isinstance(column, list) else column[indices]
