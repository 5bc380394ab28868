"""The inference path: decode → detect speech → score intervals → diarize → decide → Identification.

A recording is decoded in windows of up to 30 s, whose speech is scored in two ways:

- In overlapping chunks, which the diarizer scores and turns into language turns.
- In whole windows, as a test set is. This decides a recording in which the diarizer finds at most one
  language. The strategy "sampled" skips it for a long recording, which the chunks alone then decide.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Unpack

import numpy as np

from lidframe.audio.limits import MAX_CHANNELS
from lidframe.corpus.utterance import Utterance, group_by_recording
from lidframe.engine.rows import Rows
from lidframe.engine.source import SpeechDetector, read_channel_rows, read_recording_rows
from lidframe.errors import LidframeError
from lidframe.inference.channels import ChannelSessions
from lidframe.inference.decision import Choices, DecisionRule
from lidframe.inference.inputs import InvalidInput, Selection, parse_selection, select_channels
from lidframe.inference.result import Identification
from lidframe.inference.scoring import Scorer
from lidframe.inference.tags import is_tag_wrong


class Identifier:
    """A model and the validated options of one request. It can be pickled, and threads may share it."""

    def __init__(
        self,
        scorer: Scorer,
        *,
        channel: Selection = None,
        track: Selection = None,
        timeline: bool = False,
        **choices: Unpack[Choices],
    ) -> None:
        if timeline:
            scorer.require_audio("a timeline")
        self.scorer, self.timeline = scorer, timeline
        self.speech_detector = SpeechDetector.from_graph(scorer.graph)
        self.channel = parse_selection("channel", channel, "mix", "each")
        self.track = parse_selection("track", track, "each")
        rule_options: dict[str, Any] = dict(choices)
        if (budget := rule_options.pop("budget", None)) is None:
            budget = scorer.graph.diarization.max_speech_seconds
        if not budget > 0:
            raise LidframeError(f"the budget is {budget:g}; it should be seconds above 0, or inf for all.")
        self.max_speech_seconds: float = math.inf if timeline else budget
        self.rule = DecisionRule(scorer.fusion, **rule_options)

    def identify(self, utterances: Sequence[Utterance]) -> list[list[Identification]]:
        """For each utterance, one result for each selected track and channel."""
        groups = [select_channels(utterance, self.channel, self.track) for utterance in utterances]
        results = self._identify_channels([*chain.from_iterable(groups)])
        return [[next(results) for _ in group] for group in groups]

    def _identify_channels(self, utterances: list[Utterance]) -> Iterator[Identification]:
        errors: dict[int, str] = {}
        for index, utterance in enumerate(utterances):
            if isinstance(utterance, InvalidInput):
                errors[index] = utterance.error
            else:
                self.scorer.require_readable(utterance)
        channels = ChannelSessions(self, len(utterances))
        # This generator decodes and diarizes as it is consumed, so `errors` and the list of sessions are
        # complete only after scoring. An utterance may get a session for each channel, and for the mix.
        windows = self._run_sessions(utterances, channels, errors)
        max_session_count = len(utterances) * (MAX_CHANNELS + 1 if self.scorer.graph.takes == "audio" else 1)
        scores = self.scorer.score_windows(windows, max_session_count).take(np.arange(len(channels.sessions)))
        for index, decision in enumerate(self.rule.decide_languages(scores)):
            channels.sessions[index].diarizer.add_window_scores(decision, scores.take(np.array([index])))
        for index, utterance in enumerate(utterances):
            result = (
                Identification(None, error=errors[index]) if index in errors else channels.build_result(index)
            )
            yield replace(
                result,
                seconds=max(channels.get_audio_end(index) - utterance.start, 0.0),
                channel=None if utterance.channel == "mix" else utterance.channel,
                track=utterance.track,
                wrong_tag=is_tag_wrong(result, self.scorer.fusion.languages_, self.rule.languages),
            )

    def _run_sessions(
        self, utterances: list[Utterance], channels: ChannelSessions, errors: dict[int, str]
    ) -> Iterator[Rows]:
        """Decode each recording once into its sessions, and yield the windows that they need scored whole."""
        for indices in group_by_recording(utterances):
            if isinstance(utterances[indices[0]], InvalidInput):
                continue
            recording, kind = [utterances[index] for index in indices], self.scorer.graph.takes
            if kind != "audio":  # tokens and vectors have no times to diarize
                yield from read_recording_rows(recording, indices, kind, errors)
                continue
            for window in read_channel_rows(recording, indices, errors, self.speech_detector):
                index, rate = window.utterance_index, next(iter(window.rows.values())).rate
                yield from channels.add_window(window)
                # A recording may have thousands of utterances, whose audio must not accumulate until it ends.
                if channels.get_audio_end(index) >= (utterances[index].end or math.inf) - 1 / rate:
                    yield from channels.finish_recording(index)
            for index in indices:
                yield from channels.finish_recording(index)
