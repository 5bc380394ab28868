"""Live audio: for each channel that is read, a session with online diarization and a finalization horizon."""

import copy
import math
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from lidframe.audio.channels import ChannelSelector
from lidframe.audio.chunks import ChunkDecoder
from lidframe.audio.mixing import Mixer
from lidframe.corpus.segment import Segment
from lidframe.diarization.online import OnlineDiarizer
from lidframe.engine.rows import Rows
from lidframe.engine.source import create_audio_row
from lidframe.errors import LidframeError
from lidframe.inference.channels import combine_results
from lidframe.inference.decision import Choices
from lidframe.inference.identifier import Identifier
from lidframe.inference.result import Identification
from lidframe.inference.scoring import Scorer
from lidframe.inference.session import Session


class Stream:
    """One call, fed in chunks of any size. Made by `Pipeline.stream`; use it from one thread.

    By default its speech is scored in chunks of 3 s, one every 1.5 s. Of anything older than a minute it
    keeps only the segments and some totals, so an update's cost doesn't depend on the length of the call.
    """

    def __init__(self, scorer: Scorer, decoder: ChunkDecoder, **choices: Unpack[Choices]) -> None:
        scorer.require_audio("a stream")
        if choices.get("budget") not in (None, math.inf):
            raise LidframeError(
                f"the budget is {choices['budget']}, but a stream scores all its speech. Omit it."
            )
        self._identifier, self._decoder = Identifier(scorer, timeline=True, **choices), decoder
        self._config, self._selector = (
            scorer.graph.diarization,
            ChannelSelector(self._identifier.speech_detector),
        )
        #: By channel, as in `Signal`.
        self._channels: dict[int | None, _LiveChannel] = {None: _LiveChannel(self._identifier)}
        #: The latest (time, channels) audio: what the last update saw, and the chunks since.
        self._blocks, self._sample_count = [np.empty((0, 1), np.float32)], 0
        self._latest_result = self._build_result(with_segments=False)

    @property
    def seconds(self) -> float:
        """The duration of the audio fed so far."""
        return self._sample_count / self._decoder.rate

    @property
    def now(self) -> str | None:
        """The language being spoken. None if nobody has spoken for 2 s, or if it is not a candidate."""
        # Where several channels speak at once, follow the one that has said most.
        channel = max(
            self._channels.values(), key=lambda c: (c.speech_end, c.session.diarizer.speech_seconds)
        )
        if channel.is_in_long_pause():
            return None
        return self._identifier.rule.build_result(channel.session.diarizer.decide_current_language()).language

    @property
    def shares(self) -> dict[str, float]:
        """Each language's fraction of the speech so far, as in `Identification.shares`."""
        return self._latest_result.shares

    @property
    def segments(self) -> list[Segment]:
        """Which language was spoken when. Those in the last minute of speech may still change."""
        return self._build_result().segments or []

    def feed(self, chunk: Any) -> Identification:
        """Add audio.

        Args:
            chunk: Bytes in the stream's encoding, in any buffer and of any length; or an array of samples.

        Returns:
            The result for the call so far, without `segments`. It trails the audio by up to 2 s.
        """
        samples = self._decoder.decode(chunk)
        step = round(self._config.stream_step_seconds * self._decoder.rate)
        for part in np.split(samples, range(step - self._sample_count % step, len(samples), step)):
            if len(part):
                self._append_block(part)
                if not self._sample_count % step:
                    self._update_channels(is_last=False)
                    self._latest_result = self._build_result(with_segments=False)
        return self._latest_result

    def result(self) -> Identification:
        """The result for everything fed so far, with its `segments`. Feeding may go on afterwards."""
        # Flushing a copy keeps later results independent of when this was called.
        stream = copy.copy(self)
        stream._selector = copy.copy(self._selector)
        stream._channels = {key: copy.copy(channel) for key, channel in self._channels.items()}
        if self._sample_count:
            stream._update_channels(is_last=True)
        return stream._build_result()

    def _append_block(self, block: np.ndarray) -> None:
        if (channel_count := block.shape[1]) != self._blocks[0].shape[1]:
            mix = Mixer(self._decoder.rate).downmix(np.concatenate(self._blocks))
            self._blocks = [mix[:, None].repeat(channel_count, axis=1)]
        self._blocks.append(block)
        self._sample_count += len(block)

    def _update_channels(self, is_last: bool) -> None:
        rate, channels = self._decoder.rate, self._channels
        context = np.concatenate(self._blocks)[-round(self._config.stream_context_seconds * rate) :]
        self._blocks = [context]
        signals = dict(self._selector.select_signals([context], rate))
        for key in signals.keys() - channels.keys():
            channels[key] = _LiveChannel(self._identifier)
        for key, channel in channels.items():
            # Contexts overlap, and the mix contains every channel, so neither may repeat the other.
            ends = [
                other.speech_end for name, other in channels.items() if name == key or None in (name, key)
            ]
            start = max(*ends, self.seconds - self._config.max_pause_seconds)
            window = (
                create_audio_row(signals[key], rate, start=self.seconds - len(context) / rate)
                if key in signals
                else None
            )
            channel.update_session(window, start, self.seconds, is_last)

    def _build_result(self, *, with_segments: bool = True) -> Identification:
        results = {
            key: each.session.build_result(with_segments=with_segments)
            for key, each in self._channels.items()
        }
        return replace(combine_results(results, self._identifier), seconds=self.seconds)


class _LiveChannel:
    """The session of one channel of a stream, or of the mix. Times are those of the stream."""

    def __init__(self, identifier: Identifier) -> None:
        self._scorer, self._config = identifier.scorer, identifier.scorer.graph.diarization
        self.session = Session(identifier, OnlineDiarizer)
        self._update_time, self.speech_end = 0.0, -math.inf
        self._vad_onset_count = 0

    def __copy__(self) -> _LiveChannel:
        """A channel that can be updated without changing this one."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self), session=copy.copy(self.session))
        duplicate.session.diarizer = copy.copy(self.session.diarizer)
        return duplicate

    def is_in_long_pause(self) -> bool:
        return self._update_time - self.speech_end > self._config.max_pause_seconds

    def update_session(self, window: Rows | None, start: float, time: float, is_last: bool) -> None:
        """Add the speech after `start` in `window`, which ends at `time`. None if it wasn't selected."""
        config, diarizer = self._config, self.session.diarizer
        samples, sample_rate, intervals = self._detect_new_speech(window, start)
        # A detector may take an instant of music for speech, so after a long pause it must fire repeatedly.
        self._vad_onset_count = self._vad_onset_count + 1 if len(samples) else 0
        has_onset = self._vad_onset_count >= config.stream_onset_steps
        if len(samples) and (is_last or has_onset or not self.is_in_long_pause()):
            diarizer.add_speech(samples, sample_rate, intervals)
            self.speech_end = intervals[-1, 1]
        self._update_time = time
        diarizer.update_turns(flush=is_last or self.speech_end < time - config.stream_flush_pause_seconds)
        if diarizer.open_seconds > 2 * config.stream_horizon_seconds:
            horizon = diarizer.speech_seconds - config.stream_horizon_seconds
            self.session.add_final_turns(*diarizer.finalize_before(horizon))

    def _detect_new_speech(self, window: Rows | None, start: float) -> tuple[np.ndarray, int, np.ndarray]:
        """The speech after `start`: its samples, sample rate and intervals."""
        speech = window and self._scorer.detect_speech(window)
        if not speech or not speech.speech_intervals:
            return np.empty(0), 0, np.empty((0, 2))
        samples, intervals = speech.values[0], speech.speech_intervals[0]
        old_count = round(len(samples) * np.diff(intervals.clip(max=start)).sum() / np.diff(intervals).sum())
        return samples[old_count:], speech.rate, intervals[intervals[:, 1] > start].clip(min=start)
