"""Cutting a recording's concatenated speech into overlapping chunks, and sampling them evenly."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lidframe.components.fusion import BackendScores
from lidframe.diarization.config import DiarizationConfig

#: Multiples of this, modulo 1, are a low-discrepancy sequence.
_GOLDEN_RATIO_CONJUGATE = (math.sqrt(5) - 1) / 2
#: Chunks of a lower rank are two or three hops apart, so at the default hop they don't overlap.
SPARSE_RANK = 1 - _GOLDEN_RATIO_CONJUGATE
#: A chunk's start is derived from its sample count, and its end from the detector's intervals.
_TIME_TOLERANCE = 0.1


class Chunk(NamedTuple):
    """An interval of speech. For any n, the n chunks of lowest `rank` are spread evenly over the speech."""

    samples: np.ndarray
    sample_rate: int
    end: float = 0.0
    rank: float = 0.0

    @property
    def start(self) -> float:
        return self.end - len(self.samples) / self.sample_rate


@dataclass(frozen=True)
class ChunkScores:
    """The end times of some chunks, and the backends' scores for them."""

    ends: np.ndarray
    scores: BackendScores

    @classmethod
    def concatenate(cls, parts: Sequence[ChunkScores]) -> ChunkScores:
        """The rows of all `parts`, in order of time."""
        ends = np.concatenate([part.ends for part in parts])
        return cls(ends, BackendScores.concatenate([part.scores for part in parts])).take(ends.argsort())

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def centres(self) -> np.ndarray:
        return self.ends - self.scores.seconds / 2

    def take(self, rows: np.ndarray) -> ChunkScores:
        return ChunkScores(self.ends[rows], self.scores.take(rows))

    def find_overlaps(self, start: float, end: float) -> tuple[np.ndarray, np.ndarray]:
        """The rows that overlap this interval, or else the nearest row, and each one's overlap."""
        overlaps = np.minimum(self.ends, end) - np.maximum(self.ends - self.scores.seconds, start)
        rows = np.flatnonzero(overlaps > 0) if overlaps.max() > 0 else overlaps.argmax(keepdims=True)
        return rows, overlaps[rows]


class SpeechChunker:
    """Takes speech incrementally. It keeps one chunk of samples, and the map to recording time."""

    def __init__(self, config: DiarizationConfig) -> None:
        self._config = config
        #: The duration of the speech so far.
        self.seconds = 0.0
        #: In recording time, the speech from the speech-only time `_intervals_start` on.
        self._intervals: list[list[float]] = []
        self._intervals_start = self._last_chunk_end = 0.0
        self._buffer = np.empty(0, np.float32)
        self._sample_rate = self._sample_count = self._chunk_count = 0

    def add_speech(self, samples: np.ndarray, sample_rate: int, intervals: np.ndarray) -> list[Chunk]:
        """The chunks that `samples` complete. `intervals` has their (n, 2) times in the recording."""
        for start, end in intervals.tolist():
            if self._intervals and start < self._intervals[-1][1] + 1e-3:
                self.seconds += end - self._intervals[-1][1]
                self._intervals[-1][1] = end
            else:
                self.seconds += end - start
                self._intervals.append([start, end])
        self._sample_rate, self._sample_count = sample_rate, self._sample_count + len(samples)
        size = max(round(self._config.chunk_seconds * sample_rate), 1)
        hop = max(round(self._config.hop_seconds * sample_rate), 1)
        buffer, chunks = np.concatenate([self._buffer, samples]), []
        while (later_count := self._sample_count - size - self._chunk_count * hop) >= 0:
            self._last_chunk_end, stop = self.seconds - later_count / sample_rate, len(buffer) - later_count
            rank = self._chunk_count * _GOLDEN_RATIO_CONJUGATE % 1
            chunks.append(Chunk(buffer[stop - size : stop], sample_rate, self._last_chunk_end, rank))
            self._chunk_count += 1
        self._buffer = buffer[-size:].copy()
        return chunks

    def get_tail(self) -> list[Chunk]:
        """A chunk that ends where the speech does, unless the last chunk nearly did."""
        if self.seconds - self._last_chunk_end <= (self._config.min_tail_seconds if self._chunk_count else 0):
            return []
        return [Chunk(self._buffer, self._sample_rate, self.seconds)]

    def pop_tail(self) -> list[Chunk]:
        """As `get_tail`, when no more speech will come. It releases the samples."""
        tail = self.get_tail()
        self._buffer, self._last_chunk_end = np.empty(0, np.float32), self.seconds
        return tail

    def get_pauses(self) -> tuple[np.ndarray, np.ndarray]:
        """Each pause's speech-only time, and its duration."""
        starts, ends = np.reshape(self._intervals, (-1, 2)).T
        return self._intervals_start + np.cumsum(ends - starts)[:-1], starts[1:] - ends[:-1]

    def map_to_recording(self, start: float, end: float) -> list[list[float]]:
        """The intervals of the recording that hold the speech from `start` to `end`."""
        intervals = np.reshape(self._intervals, (-1, 2))
        speech_ends = self._intervals_start + np.cumsum(intervals[:, 1] - intervals[:, 0])
        offsets = intervals[:, 1:] - speech_ends[:, None]
        clipped = intervals.clip(start + offsets, end + offsets)
        return clipped[clipped[:, 1] - clipped[:, 0] > 1e-6].tolist()

    def discard_before(self, time: float) -> None:
        self._intervals, self._intervals_start = self.map_to_recording(time, self.seconds), time


class ChunkSampler:
    """Keeps the `capacity` chunks of lowest rank: an even sample of speech whose length isn't known yet."""

    def __init__(self, capacity: float) -> None:
        self._capacity = capacity
        self._heap: list[tuple[float, float, Chunk]] = []

    def add_chunks(self, chunks: list[Chunk]) -> None:
        for chunk in chunks:
            has_capacity = len(self._heap) < self._capacity
            if has_capacity or chunk.rank < -self._heap[0][0]:
                # A view would keep its whole window in memory.
                entry = -chunk.rank, chunk.end, chunk._replace(samples=chunk.samples.copy())
                (heapq.heappush if has_capacity else heapq.heapreplace)(self._heap, entry)

    def pop_chunks(self) -> list[Chunk]:
        """Remove all the chunks, and return them in ascending order of rank."""
        heap, self._heap = self._heap, []
        return [chunk for *_, chunk in sorted(heap, reverse=True)]


def select_disjoint_chunks(chunks: Sequence[Chunk], start: float) -> list[Chunk]:
    """From `chunks`, in order of time, those that cover the speech after `start` without overlapping."""
    selected = []
    for chunk in chunks:
        if chunk.start > start - _TIME_TOLERANCE:
            selected.append(chunk)
            start = chunk.end
    return selected


def concatenate_chunks(chunks: list[Chunk], max_seconds: float) -> list[Chunk]:
    """Join `chunks` in order of time without their overlaps, in equal parts of at most `max_seconds`."""
    sample_rate, parts, previous_end = chunks[0].sample_rate, [], -math.inf
    for chunk in sorted(chunks, key=lambda chunk: chunk.end):
        parts.append(chunk.samples[round(max(previous_end - chunk.start, 0) * sample_rate) :])
        previous_end = chunk.end
    samples = np.concatenate(parts)
    part_count = math.ceil(len(samples) / sample_rate / max_seconds)
    return [Chunk(part, sample_rate, previous_end) for part in np.array_split(samples, part_count)]
