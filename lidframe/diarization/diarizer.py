"""The language diarizer.

Short chunks locate language changes, and long inputs identify a language best. So it decodes a path through
chunk scores, refines the boundaries, rescores each language on concatenated chunks, and merges the languages
that remain too similar.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from lidframe.components.fusion import BackendScores
from lidframe.corpus.segment import Segment
from lidframe.diarization.boundaries import LogFilterbank, refine_boundary
from lidframe.diarization.chunking import (
    SPARSE_RANK,
    Chunk,
    ChunkSampler,
    ChunkScores,
    SpeechChunker,
    concatenate_chunks,
    select_disjoint_chunks,
)
from lidframe.diarization.config import DiarizationConfig
from lidframe.diarization.decoding import clip_scores, compute_margins, decode_languages, decode_viterbi
from lidframe.diarization.interfaces import Classifier, IntervalScorer, LanguageDecision
from lidframe.diarization.merging import merge_similar_languages

_CHUNK_BATCH_SIZE = 32


class LanguageDiarizer:
    """Diarizes one channel: `add_speech` as it is decoded, then `diarize`. Its audio buffer is bounded.

    Args:
        scorer, classifier: The model.
        config: The thresholds.
        max_speech_seconds: The total duration of the chunks that are sampled. Infinity scores every chunk.
        timeline: Whether segments will be built. That scores every chunk, and refines every boundary.
    """

    def __init__(
        self,
        scorer: IntervalScorer,
        classifier: Classifier,
        config: DiarizationConfig,
        max_speech_seconds: float = math.inf,
        timeline: bool = True,
    ) -> None:
        self._scorer, self._classifier, self._config = scorer, classifier, config
        self._is_sampled, self._timeline = config.strategy == "sampled", timeline
        self._scores_every_chunk = timeline or max_speech_seconds == math.inf
        self._max_sample_seconds = (
            config.max_speech_seconds if self._scores_every_chunk else max_speech_seconds
        )
        self._chunker, self._filterbank = SpeechChunker(config), LogFilterbank()
        self._sampler = ChunkSampler(max(self._max_sample_seconds // config.chunk_seconds, 1))
        self._pending_chunks: list[Chunk] = []
        self._scored_batches: list[ChunkScores] = []
        #: The scorer's record of the latest languages.
        self._recent_columns: list[int] = []
        #: What `turns` were decoded from, and the speech-only time at which they start.
        self._chunk_scores: ChunkScores | None = None
        self._start = 0.0
        #: Consecutive intervals of speech. Each has the probabilities of all the speech in its language.
        self.turns: list[LanguageDecision] = []

    @property
    def speech_seconds(self) -> float:
        return self._chunker.seconds

    @property
    def needs_window_scores(self) -> bool:
        """Whether the caller should also score the speech so far in whole windows, as a test set is."""
        max_seconds = min(self._config.max_pass_seconds, self._max_sample_seconds)
        return not self._is_sampled or self.speech_seconds <= max_seconds

    @property
    def min_seconds(self) -> float:
        """Less speech than this is taken to be in one language."""
        config = self._config
        if self._timeline:
            return config.min_timeline_seconds
        return config.min_sampled_seconds if self._is_sampled else config.min_exhaustive_seconds

    @property
    def accepts_screening(self) -> bool:
        """Whether `diarize` can use scores of intervals of the whole windows, for the speech so far."""
        # Beyond this length, a first pass costs less than screening every window does.
        max_seconds = self._max_sample_seconds / self._config.first_pass_fraction
        return not self._scores_every_chunk and self.min_seconds <= self.speech_seconds <= max_seconds

    def add_speech(self, samples: np.ndarray, sample_rate: int, intervals: np.ndarray) -> None:
        """Append `samples`, which come from the (n, 2) `intervals` of the recording."""
        # Shares depend on exact boundaries only in a short recording, and only with an accurate model.
        if self._timeline or (self._is_sampled and self.speech_seconds < self._max_sample_seconds):
            self._filterbank.add_speech(samples, sample_rate, self.speech_seconds)
        self._add_chunks(self._chunker.add_speech(samples, sample_rate, intervals))

    def diarize(self, screening: ChunkScores | None = None) -> None:
        """Find `turns`, unless there is too little speech, and release the audio. Later calls do nothing.

        `screening` has scores of intervals from the whole windows' own passes. The context of each leaks into
        the others, so they can't locate a change. If they agree, though, no chunk needs to be encoded.
        """
        self._add_chunks(self._chunker.pop_tail())
        sample = self._sampler.pop_chunks()
        is_short = self.speech_seconds < self.min_seconds and self.needs_window_scores
        is_screened = screening and self._is_monolingual(screening, self._config.screening_margin)
        if sample and not is_short and not is_screened:
            if self._scores_every_chunk:
                self._score_pending_chunks(is_last=True)
            else:
                self._score_sample(sample)
            self._find_turns(ChunkScores.concatenate(self._scored_batches), sample)
        self._pending_chunks, self._scored_batches = [], []

    def add_window_scores(self, decision: LanguageDecision, scores: BackendScores) -> None:
        """Adopt the `decision` on the whole windows' `scores`, unless several languages were found."""
        if decision.seconds and len({turn.language for turn in self.turns}) < 2:
            self.turns = [decision]
            self._chunk_scores = self._chunk_scores or ChunkScores(np.array([self.speech_seconds]), scores)

    def build_segments(self, end: float = math.inf) -> list[Segment]:
        """The turns up to the speech-only time `end`, in recording time and split at long pauses."""
        segments: list[Segment] = []
        speech_edges, end = [self._start], min(end, self.speech_seconds)
        # The last turn runs to `end`: a backend's count of seconds may differ a little from the chunker's.
        turn_edges = [
            *np.cumsum([self._start, *(turn.seconds for turn in self.turns[:-1])]).clip(max=end),
            end,
        ]
        for turn, edges in zip(self.turns, pairwise(turn_edges), strict=False):
            for interval in self._chunker.map_to_recording(*edges):
                segment = Segment(interval[0], interval[1], turn.language)
                speech_edges.append(speech_edges[-1] + segment.duration)
                if segments and self.is_continuation(segments[-1], segment):
                    segment = replace(segments.pop(), end=segment.end)
                    del speech_edges[-2]
                segments.append(segment)
        if not (segments and self._chunk_scores):
            return []
        rows, overlaps = zip(
            *(self._chunk_scores.find_overlaps(*e) for e in pairwise(speech_edges)), strict=True
        )
        scores = self._scorer.pool_scores(
            self._chunk_scores.scores.take(np.concatenate(rows)),
            groups=np.repeat(range(len(segments)), [*map(len, rows)]),
            seconds=np.diff(speech_edges),
            weights=np.concatenate(overlaps) ** 2 + 1e-9,
        )
        confidences = self._classifier.compute_confidences(scores, [segment.language for segment in segments])
        return [
            Segment(round(segment.start, 3), round(segment.end, 3), segment.language, round(confidence, 4))
            for segment, confidence in zip(segments, confidences, strict=True)
        ]

    def is_continuation(self, first: Segment, second: Segment) -> bool:
        """Whether the two are one segment."""
        pause = round(second.start - first.end, 6)  # so that rounding errors don't decide a tie
        return first.language == second.language and pause <= self._config.max_pause_seconds

    def _add_chunks(self, chunks: list[Chunk]) -> None:
        self._sampler.add_chunks(chunks)
        if self._scores_every_chunk:
            self._pending_chunks += chunks
        if len(self._pending_chunks) >= _CHUNK_BATCH_SIZE:
            self._score_pending_chunks()

    def _score_chunks(self, chunks: Sequence[Chunk], *, is_independent: bool = False) -> ChunkScores:
        scores = self._scorer.score_chunks(chunks, None if is_independent else self._recent_columns)
        return ChunkScores(np.array([chunk.end for chunk in chunks]), scores).take(scores.seconds > 0)

    def _score_pending_chunks(self, *, is_last: bool = False) -> None:
        """`sampled` scores each moment once, and overlapping chunks only where the language may change."""
        chunks, previous, self._pending_chunks = self._pending_chunks, self._scored_batches[-1:], []
        if not self._is_sampled:
            self._scored_batches.append(self._score_chunks(chunks))
            return
        start = previous[0].ends.max(initial=0) if previous else 0
        disjoint = select_disjoint_chunks(chunks, start)
        if is_last and chunks and not (disjoint and disjoint[-1] is chunks[-1]):
            disjoint.append(chunks[-1])
        batch = self._score_chunks(disjoint)
        near_changes = self._select_near_changes(chunks, ChunkScores.concatenate([*previous, batch]))
        self._scored_batches.append(ChunkScores.concatenate([batch, self._score_chunks(near_changes)]))
        self._pending_chunks = [chunk for chunk in chunks if disjoint and chunk.end > disjoint[-1].end]

    def _score_sample(self, sample: list[Chunk]) -> None:
        """Score a first pass of the sample, and more only if that suggests a second language."""
        config, max_seconds = self._config, self._max_sample_seconds
        if not self._is_sampled:  # all the speech is scored in windows, and its chunks would double the cost
            max_seconds = min(max_seconds, max(self.speech_seconds, config.min_exhaustive_budget_seconds))
        sparse_count = sum(chunk.rank < SPARSE_RANK for chunk in sample)
        count = min(sparse_count, math.ceil(max_seconds * config.first_pass_fraction / config.chunk_seconds))
        first_pass = ChunkScores.concatenate([self._score_chunks(sample[:count])])
        batches = self._scored_batches = [first_pass]
        if not first_pass or not self._is_monolingual(first_pass, config.disagreement_margin):
            batches.append(self._score_chunks(sample[count:sparse_count]))
            overlapping = sample[sparse_count:]
            if self._is_sampled:
                overlapping = self._select_near_changes(overlapping, ChunkScores.concatenate(batches))
            batches.append(self._score_chunks(overlapping))

    def _select_near_changes(self, chunks: Sequence[Chunk], scored: ChunkScores) -> list[Chunk]:
        """The unscored `chunks` that lie where the best path through `scored` changes language."""
        if not scored:
            return []
        config = self._config
        clipped = clip_scores(self._classifier.compute_log_scores(scored.scores), config.max_chunk_penalty)
        path = decode_viterbi(clipped, np.full(len(clipped), config.transition_penalty))
        gaps = np.column_stack([scored.ends[:-1], scored.ends[1:]])[np.diff(path) != 0]
        return [chunk for chunk in chunks if any((gaps[:, 0] < chunk.end) & (chunk.end < gaps[:, 1]))]

    def _is_monolingual(self, chunk_scores: ChunkScores, margin: float) -> bool:
        log_scores = self._classifier.compute_log_scores(chunk_scores.scores)
        if not self._is_sampled:  # a weak model misclassifies some chunk of nearly every recording
            return not np.ptp(decode_languages(log_scores, chunk_scores.centres, self._config))
        clipped = clip_scores(log_scores, self._config.max_chunk_penalty)
        return bool(clipped[:, clipped.sum(axis=0).argmax()].min() > -margin)

    def _find_turns(
        self, chunk_scores: ChunkScores, sample: Sequence[Chunk] = (), confirmed: Collection[int] = ()
    ) -> None:
        """Set `turns`. Languages are rescored on `sample`; the `confirmed` ones need no minimum margin."""
        self._chunk_scores, self.turns = chunk_scores, []
        if not chunk_scores:
            return
        log_scores = self._classifier.compute_log_scores(chunk_scores.scores)
        path = decode_languages(log_scores, chunk_scores.centres, self._config, confirmed)
        intervals, columns = self._locate_turns(path, log_scores, chunk_scores.centres)
        # A group is the turns of one decoded language.
        columns, groups = np.unique(columns, return_inverse=True)
        durations = np.diff(intervals).ravel()
        group_seconds, rows = np.bincount(groups, durations), np.isin(path, columns)
        # A chunk that spans a change says less about either language.
        changes = np.concatenate([[-np.inf], intervals[1:, 0], [np.inf]])
        turn_indices = changes.searchsorted(chunk_scores.centres)
        distances = np.abs(changes[[turn_indices - 1, turn_indices]] - chunk_scores.centres).min(axis=0)
        weights = np.clip(2 * distances / self._config.chunk_seconds, 0.1, 1)
        scores = self._scorer.pool_scores(
            chunk_scores.scores.take(rows), columns.searchsorted(path[rows]), group_seconds, weights[rows]
        )
        if sample and (len(columns) > 1 or not self.needs_window_scores):
            scores = BackendScores.concatenate([
                self._rescore_intervals(intervals[groups == group], scores.take(np.array([group])), sample)
                for group in range(len(columns))
            ])  # fmt: skip
        decisions = merge_similar_languages(
            scores, group_seconds, len(chunk_scores), confirmed, self._scorer, self._classifier, self._config
        )
        self.turns = [
            decisions[group]._replace(seconds=seconds)
            for group, seconds in zip(groups, durations.tolist(), strict=True)
        ]

    def _locate_turns(
        self, path: np.ndarray, log_scores: np.ndarray, centres: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The (n, 2) intervals of the runs in `path`, and their columns. Empty intervals are dropped."""
        run_starts, context = np.flatnonzero(np.diff(path, prepend=-1)), self._config.boundary_context_chunks
        edges = [self._start]
        for previous, index, stop in zip(
            run_starts, run_starts[1:], [*run_starts[2:], len(path)], strict=False
        ):
            rows = slice(max(previous, index - context), min(stop, index + context))
            margins = log_scores[rows, path[previous]] - log_scores[rows, path[index]]
            pauses = self._chunker.get_pauses()
            boundary = refine_boundary(centres[rows], margins, pauses, self._filterbank, self._config)
            edges.append(max(boundary, edges[-1]))
        intervals = np.column_stack([edges, [*edges[1:], self.speech_seconds]])
        has_duration = intervals[:, 1] > intervals[:, 0]
        return intervals[has_duration], path[run_starts][has_duration]

    def _rescore_intervals(
        self, intervals: np.ndarray, scores: BackendScores, sample: Sequence[Chunk]
    ) -> BackendScores:
        """Replace the row `scores` by one from concatenated chunks in `intervals`, until it is decisive."""
        config = self._config
        starts, ends = (intervals + np.array([-1, 1]) * config.max_overhang_seconds).T
        chunks = [chunk for chunk in sample if any((starts <= chunk.start) & (chunk.end <= ends))]
        if len(chunks) < 2:
            return scores
        batches: list[ChunkScores] = []
        for joined in concatenate_chunks(chunks[: config.max_concatenated_chunks], config.max_pass_seconds):
            (margin,) = compute_margins(self._classifier.compute_log_scores(scores))
            if self._is_sampled and margin >= config.rescoring_margin:
                break
            batches.append(self._score_chunks([joined], is_independent=True))
            if len((rows := ChunkScores.concatenate(batches).scores).seconds):
                groups = np.zeros(len(rows.seconds), int)
                scores = self._scorer.pool_scores(rows, groups, np.array([math.inf]), rows.seconds)
        return scores
