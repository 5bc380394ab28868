"""The state of inference on one channel: its speech, its diarizer, and the result so far."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from lidframe.components.fusion import BackendScores
from lidframe.corpus.segment import Segment
from lidframe.diarization.chunking import ChunkScores
from lidframe.diarization.diarizer import LanguageDiarizer
from lidframe.diarization.interfaces import LanguageDecision
from lidframe.engine.pooling import compute_mean, pool_scores
from lidframe.engine.rows import Rows
from lidframe.inference.decision import merge_decisions
from lidframe.inference.early_exit import CascadeScorer
from lidframe.inference.result import Identification

if TYPE_CHECKING:
    from lidframe.inference.identifier import Identifier


class Session[Diarizer: LanguageDiarizer]:
    """The state of inference on one channel of a recording or of a stream."""

    def __init__(self, identifier: Identifier, diarizer_class: type[Diarizer]) -> None:
        self._identifier, self._scorer = identifier, identifier.scorer
        self._config = self._scorer.graph.diarization
        self._cascade = CascadeScorer(self._scorer, identifier.rule)
        self.diarizer = diarizer_class(
            self._cascade,
            identifier.rule,
            self._config,
            identifier.max_speech_seconds,
            identifier.timeline,
        )
        #: The end of the latest window, in recording time.
        self.audio_end = 0.0
        self._deferred_windows: list[Rows] = []
        #: Of the windows that this session has scored itself: their speech's duration, rows and intervals.
        self._scored_seconds = 0.0
        self._window_scores: list[BackendScores] = []
        self._screening: list[ChunkScores] = []
        #: What lies before a stream's finalization horizon. A recording has none.
        self._final_turns: list[LanguageDecision] = []
        self._final_segments: list[Segment] = []

    def add_window(self, window: Rows) -> list[Rows]:
        """Pass the speech in `window` to the diarizer. Returns the windows to score whole now."""
        assert window.speech_intervals is not None
        self.audio_end = float(window.speech_intervals[0][-1, 1])  # until detection, all of it is speech
        speech = self._scorer.detect_speech(window)
        if not speech.speech_intervals:
            return []
        self.diarizer.add_speech(speech.values[0], speech.rate, speech.speech_intervals[0])
        self._deferred_windows.append(window if self._scorer.reads_source else speech)
        if not self.diarizer.needs_window_scores:
            self._deferred_windows = []
        elif self._config.strategy == "exhaustive":
            if not self._cascade.can_screen:
                return self._pop_windows()
            if self.diarizer.speech_seconds >= self.diarizer.min_seconds:
                self._score_windows()
        # Until the recording ends, it isn't known whether it is short.
        return []

    def finish_recording(self) -> list[Rows]:
        """Diarize, and release the audio. Returns the remaining windows to score whole."""
        # Without an encoder, short clips are faster in the caller's batches.
        if self._cascade.can_screen and self._scorer.graph.has_encoder:
            self._score_windows()
        is_screened = self._screening and self.diarizer.accepts_screening
        self.diarizer.diarize(ChunkScores.concatenate(self._screening) if is_screened else None)
        if self._window_scores:
            rows = BackendScores.concatenate(self._window_scores)
            scores = pool_scores(rows, np.zeros(len(rows.seconds), int), np.array([math.inf]), rows.seconds)
            self.diarizer.add_window_scores(self._identifier.rule.decide_languages(scores)[0], scores)
        self._window_scores, self._screening = [], []
        return self._pop_windows()

    def _pop_windows(self) -> list[Rows]:
        windows, self._deferred_windows = self._deferred_windows, []
        return windows

    def _score_windows(self) -> None:
        """Score each deferred window whole and, from the same pass, in intervals of about a chunk."""
        for window in self._pop_windows():
            seconds = float(window.seconds[0])
            edges = np.linspace(0, 1, max(round(seconds / self._config.chunk_seconds), 1) + 1)
            # Without an encoder, an interval's cost is not negligible beside the window's.
            step = 1 if self._scorer.graph.has_encoder else 2
            fractions = np.column_stack([edges[:-1], edges[1:]])[::step]
            if not self.diarizer.accepts_screening:
                fractions = fractions[:0]
            whole, intervals = self._cascade.score_window(window, fractions)
            self._window_scores.append(whole)
            if len(fractions):
                ends = self._scored_seconds + seconds * fractions[:, 1]
                self._screening.append(ChunkScores(ends, intervals).take(intervals.seconds > 0))
            self._scored_seconds += seconds

    def add_final_turns(self, turns: list[LanguageDecision], segments: list[Segment]) -> None:
        """Keep what the diarizer has finalized: each language's totals, and the segments."""
        self._final_turns = merge_decisions([*self._final_turns, *turns])
        self._final_segments = self._append_to_final_segments(segments)

    def build_result(self, *, with_segments: bool = True) -> Identification:
        """The result so far. It has segments only if the request is for a timeline."""
        result = self._identifier.rule.build_result([*self._final_turns, *self.diarizer.turns])
        if with_segments and self._identifier.timeline:
            return replace(result, segments=self.build_segments())
        return result

    def build_segments(self) -> list[Segment]:
        return self._append_to_final_segments(self.diarizer.build_segments())

    def _append_to_final_segments(self, segments: list[Segment]) -> list[Segment]:
        final = self._final_segments
        if not (final and segments and self.diarizer.is_continuation(final[-1], segments[0])):
            return final + segments
        pair = final[-1], segments[0]
        (confidence,) = compute_mean([s.confidence for s in pair], [s.duration + 1e-9 for s in pair]).tolist()
        joined = replace(final[-1], end=segments[0].end, confidence=round(confidence, 4))
        return [*final[:-1], joined, *segments[1:]]
