"""Audio to speech, and speech to backend scores. Nothing here changes the model, so threads may share one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, compress
from typing import Any

import numpy as np

from lidframe.components.base import get_sample_rate, overrides_method
from lidframe.components.fusion import BackendScores, Fusion
from lidframe.corpus.utterance import Utterance
from lidframe.diarization.chunking import Chunk
from lidframe.engine.forward import ForwardPass
from lidframe.engine.graph import SOURCE, Graph
from lidframe.engine.pooling import ScorePool
from lidframe.engine.rows import Rows
from lidframe.engine.shared_pass import SharedPass, find_interval_stages
from lidframe.engine.source import SpeechDetector, create_audio_row, read_utterance_rows
from lidframe.errors import LidframeError

_WINDOW_BATCH_SIZE = 32
#: Framing and resampling may change a window's duration by this many seconds.
_DURATION_TOLERANCE = 0.1


class Scorer:
    """`graph` is one fitted system, ending in calibration. For `output_cache`, see `ForwardPass`."""

    def __init__(self, graph: Graph, output_cache: Any = None) -> None:
        self.graph, self._output_cache = graph, output_cache
        *stages, calibration = graph
        self.fusion: Fusion = calibration.component
        self._backends = calibration.inputs
        # Each window is reduced at once to each branch's first vectors or scores, so no frames accumulate.
        vector_stages = [stage for stage in stages if stage.component.takes == "vectors"]
        required = {*self._backends, *(name for stage in vector_stages for name in stage.inputs)}
        self._window_outputs = sorted(required - {name for stage in vector_stages for name in stage.outputs})
        # The speech is the last audio output at the highest sample rate.
        audio_stages = [stage for stage in stages if stage.component.gives == "audio"]
        audio_stages.sort(key=lambda stage: get_sample_rate(stage.component))
        self._speech_output = audio_stages[-1].name if audio_stages else SOURCE
        later_stages = graph.get_ancestors(*self._backends, available=[self._speech_output])
        #: Whether some branch bypasses speech detection, so that `score_windows` needs the original audio.
        self.reads_source = any(SOURCE in stage.inputs for stage in later_stages)
        self._origin = SOURCE if self.reads_source else self._speech_output
        self._interval_stages = find_interval_stages(graph, self._backends)
        #: Whether `start_pass` may be called. Its intervals are of the speech, and its outputs aren't cached.
        self.can_share_pass = bool(self._interval_stages) and not (self.reads_source or output_cache)

    def detect_speech(self, window: Rows) -> Rows:
        """The speech in one window of audio, with its intervals in the recording. No row if there is none."""
        speech = ForwardPass(self.graph).run({SOURCE: window}, [self._speech_output])[self._speech_output]
        intervals = speech.speech_intervals
        if intervals and abs(np.diff(intervals[0]).sum() - speech.seconds[0]) >= _DURATION_TOLERANCE:
            stages = self.graph.get_ancestors(self._speech_output)
            names = [stage.name for stage in stages if not overrides_method(stage.component, "cut_audio")]
            raise LidframeError(
                f"stage {' or '.join(names or [stage.name for stage in stages])} changed the audio's "
                "duration without reporting which intervals it kept. Implement cut_audio(x), which returns "
                "the samples and those intervals, instead of transform_one."
            )
        return speech

    def score_windows(self, windows: Iterable[Rows], utterance_count: int) -> BackendScores:
        """One row for each utterance index: the mean of its windows' scores."""
        forward = ForwardPass(self.graph, self.fusion.languages_, output_cache=self._output_cache)
        pool = ScorePool(self._backends, len(self.fusion.languages_), utterance_count)
        outputs = forward.run_windows(windows, self._window_outputs, self._origin)
        for batch in batched(outputs, _WINDOW_BATCH_SIZE, strict=False):
            inputs = {name: Rows.concatenate([each[name] for each in batch]) for name in self._window_outputs}
            pool.add(forward.run(inputs, self._backends))
        return pool.compute_scores()

    def start_pass(self, speech: Rows) -> Callable[[np.ndarray, np.ndarray], BackendScores]:
        """A function that scores (n, 2) fractions of one window with the backends that a mask selects."""
        languages = self.fusion.languages_
        shared_pass = SharedPass(
            ForwardPass(self.graph, languages), self._interval_stages, {self._origin: speech}
        )

        def score_intervals(fractions: np.ndarray, is_selected: np.ndarray) -> BackendScores:
            pool = ScorePool(self._backends, len(languages), len(fractions))
            pool.add(shared_pass.score_intervals(fractions, [*compress(self._backends, is_selected)]))
            return pool.compute_scores()

        return score_intervals

    def score_chunks(self, chunks: Sequence[Chunk]) -> BackendScores:
        """One row for each chunk of speech."""
        windows = (
            create_audio_row(chunk.samples, chunk.sample_rate, index) for index, chunk in enumerate(chunks)
        )
        return self.score_windows(windows, len(chunks))

    def compute_outputs(self, utterance: Utterance, names: Sequence[str]) -> Iterator[Any]:
        """The outputs `names`, concatenated, for each window that has speech."""
        self.require_readable(utterance)
        forward = ForwardPass(self.graph, self.fusion.languages_)
        for window in read_utterance_rows(utterance, self.graph.takes, SpeechDetector.from_graph(self.graph)):
            if len(rows := Rows.concatenate_columns(list(forward.run({SOURCE: window}, names).values()))):
                yield rows.values[0] if isinstance(rows.values, list) else rows.values

    def require_audio(self, feature: str) -> None:
        if (kind := self.graph.takes) != "audio":
            raise LidframeError(f"{feature} needs a model that starts from audio, not from {kind}.")

    def require_readable(self, utterance: Utterance) -> None:
        if self.graph.takes not in utterance.kinds:
            raise LidframeError(
                f"this model was trained from {self.graph.takes}, and can't read {utterance.location}. "
                "Give it data of the form that it was trained on."
            )
