"""Online diarization: the diarizer's turns, found again as a stream's speech grows."""

import copy
import math

import numpy as np

from lidframe.corpus.segment import Segment
from lidframe.diarization.chunking import Chunk, ChunkScores
from lidframe.diarization.decoding import clip_scores, decode_viterbi
from lidframe.diarization.diarizer import LanguageDiarizer
from lidframe.diarization.interfaces import LanguageDecision


class OnlineDiarizer(LanguageDiarizer):
    """Call `update_turns` after `add_speech`, and `finalize_before` to keep time and memory constant.

    It keeps no sample of chunks, so languages aren't rescored.
    """

    _scored_until = 0.0
    #: The columns of the languages in finalized turns.
    _confirmed: frozenset[int] = frozenset()

    def __copy__(self) -> OnlineDiarizer:
        """A diarizer that can be updated without changing this one."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        for name in ("_chunker", "_filterbank", "_recent_columns", "_pending_chunks", "_scored_batches"):
            setattr(duplicate, name, copy.deepcopy(getattr(self, name)))
        return duplicate

    @property
    def open_seconds(self) -> float:
        """The duration of the speech that isn't finalized."""
        return self.speech_seconds - self._start

    def update_turns(self, flush: bool) -> None:
        """Score the new chunks. With `flush`, score the speech after them too, in a provisional chunk."""
        config, seconds = self._config, self.speech_seconds
        if has_new_chunks := bool(self._pending_chunks):
            self._scored_until = self._pending_chunks[-1].end
            batch, self._pending_chunks = self._score_chunks(self._pending_chunks), []
            self._scored_batches = [ChunkScores.concatenate([*self._scored_batches, batch])]
        is_starting = config.stream_first_result_seconds <= seconds < config.chunk_seconds
        tail = self._chunker.get_tail() if seconds > self._scored_until and (flush or is_starting) else []
        if tail:
            self._scored_until = seconds
        if has_new_chunks or tail:
            chunk_scores = ChunkScores.concatenate([*self._scored_batches, self._score_chunks(tail)])
            self._find_turns(chunk_scores, confirmed=self._confirmed)
        elif self.turns:
            *earlier, last = self.turns
            last_seconds = self.open_seconds - sum(turn.seconds for turn in earlier)
            self.turns = [*earlier, last._replace(seconds=last_seconds)]

    def finalize_before(self, time: float) -> tuple[list[LanguageDecision], list[Segment]]:
        """Remove and return the turns and the segments before this speech-only `time`."""
        turns, segments, start = [], self.build_segments(time), self._start
        for turn in self.turns:
            if start < time:
                turns.append(turn._replace(seconds=min(turn.seconds, time - start)))
            start += turn.seconds
        languages = self._classifier.fusion.languages_
        self._confirmed |= {languages.index(turn.language) for turn in turns if turn.language is not None}
        self._start = time
        self._chunker.discard_before(time)
        self._filterbank.discard_before(time)
        self._scored_batches = [batch.take(batch.centres > time) for batch in self._scored_batches]
        if (scores := self._chunk_scores) is not None:
            self._find_turns(scores.take(scores.centres > time), confirmed=self._confirmed)
        return turns, segments

    def decide_current_language(self) -> list[LanguageDecision]:
        """The decision on the latest chunks, if there are any. It follows a change sooner than `turns` do."""
        if not self._chunk_scores:
            return []
        config = self._config
        scores = self._chunk_scores.scores.take(
            np.arange(len(self._chunk_scores))[-config.stream_current_chunks :]
        )
        log_scores = clip_scores(self._classifier.compute_log_scores(scores), config.max_chunk_penalty)
        path = decode_viterbi(log_scores, np.full(len(log_scores), config.stream_transition_penalty))
        rows = np.flatnonzero(path == path[-1])
        pooled = self._scorer.pool_scores(scores.take(rows), np.zeros_like(rows), np.array([math.inf]))
        return self._classifier.decide_languages(pooled)

    def _add_chunks(self, chunks: list[Chunk]) -> None:
        self._pending_chunks += chunks
