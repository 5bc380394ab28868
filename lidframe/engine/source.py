"""The input rows of a graph: the windows, transcripts or vectors of one recording."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lidframe.audio.channels import ChannelSelector, DetectSpeech
from lidframe.audio.windows import WINDOW_SECONDS, SpanFailure, read_multichannel_windows
from lidframe.components.base import is_trainable, overrides_method
from lidframe.corpus.utterance import Utterance
from lidframe.engine.forward import ForwardPass
from lidframe.engine.graph import SOURCE, Graph
from lidframe.engine.rows import ORIGINAL, ROW_ID_DTYPE, Rows, stack_matrices
from lidframe.errors import AudioError

#: A transcript has no timestamps, so its duration is estimated from its length.
_TOKENS_PER_SECOND = 10


class ChannelRows(NamedTuple):
    """One window of an utterance: a row for each channel that is read alone, or under None one row."""

    utterance_index: int
    rows: dict[int | None, Rows]
    track_language: str | None


@dataclass(frozen=True)
class SpeechDetector:
    """The stages that tell the channel rule where a channel has speech. It is a `DetectSpeech`."""

    graph: Graph

    @classmethod
    def from_graph(cls, graph: Graph) -> SpeechDetector | None:
        """Use the first stage that cuts audio, unless it depends on a fit, which training must read for."""
        for stage in graph:
            if overrides_method(stage.component, "cut_audio", "transform_one", "transform"):
                stages = graph.get_ancestors(stage.name)
                return None if any(is_trainable(each.component) for each in stages) else cls(Graph(stages))
        return None

    def __call__(self, samples: np.ndarray, rate: int) -> np.ndarray:
        name = self.graph.names[-1]
        speech = ForwardPass(self.graph).run({SOURCE: create_audio_row(samples, rate)}, [name])[name]
        return speech.speech_intervals[0] if speech.speech_intervals else np.empty((0, 2))


def read_channel_rows(
    recording: Sequence[Utterance],
    indices: Sequence[int],
    failures: dict[int, str],
    detect_speech: DetectSpeech | None,
) -> Iterator[ChannelRows]:
    """Yield the windows of one recording's utterances. Those without a `channel` follow the default rule."""
    assert recording[0].audio is not None
    row_counts: Counter[int] = Counter()
    selectors: dict[int, ChannelSelector] = defaultdict(lambda: ChannelSelector(detect_speech))
    for window in read_multichannel_windows(recording[0].audio, [utterance.span for utterance in recording]):
        index = indices[window.span_index]
        if isinstance(window, SpanFailure):
            failures[index] = window.reason
            continue
        rows = {}
        for channel, samples in selectors[index].select_signals(window.blocks, window.rate, window.layout):
            rows[channel] = create_audio_row(samples, window.rate, index, row_counts[index], window.start)
            row_counts[index] += 1
        yield ChannelRows(index, rows, window.track_language)


def read_recording_rows(
    recording: Sequence[Utterance],
    indices: Sequence[int],
    kind: str,
    failures: dict[int, str],
    detect_speech: DetectSpeech | None = None,
) -> Iterator[Rows]:
    """Yield the rows of one recording's utterances, under `indices`. Errors are added to `failures`."""
    if kind == "audio":
        for window in read_channel_rows(recording, indices, failures, detect_speech):
            yield from window.rows.values()
    elif kind == "vectors":
        ids = np.array([(index, 0, ORIGINAL) for index in indices], ROW_ID_DTYPE)
        yield Rows(
            ids, np.full(len(ids), float(WINDOW_SECONDS)), stack_matrices([u.vector for u in recording])
        )
    else:
        for index, utterance in zip(indices, recording, strict=True):
            if tokens := list(utterance.tokens or []):
                yield Rows.from_value((index, 0, ORIGINAL), len(tokens) / _TOKENS_PER_SECOND, tokens)


def read_utterance_rows(
    utterance: Utterance, kind: str, detect_speech: DetectSpeech | None = None
) -> Iterator[Rows]:
    """Yield the rows of one utterance, or raise an AudioError."""
    failures: dict[int, str] = {}
    yield from read_recording_rows([utterance], [0], kind, failures, detect_speech)
    if failures:
        raise AudioError(f"{utterance.location}: {failures[0]}")


def create_audio_row(
    samples: np.ndarray, rate: int, utterance: int = 0, window: int = 0, start: float = 0
) -> Rows:
    """Return the row of a window that begins `start` seconds into its recording."""
    seconds = len(samples) / rate
    row = Rows.from_value((utterance, window, ORIGINAL), seconds, samples, rate)
    return replace(row, speech_intervals=[np.array([[start, start + seconds]])])
