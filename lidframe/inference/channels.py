"""A session for each channel that the default rule reads alone, and their results combined into one."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from lidframe.diarization.config import DiarizationConfig
from lidframe.diarization.diarizer import LanguageDiarizer
from lidframe.diarization.interfaces import LanguageDecision
from lidframe.engine.rows import Rows
from lidframe.engine.source import ChannelRows
from lidframe.inference.result import UNKNOWN, Identification
from lidframe.inference.session import Session

if TYPE_CHECKING:
    from lidframe.inference.identifier import Identifier

#: Results by channel. The key None is the mix, or the one channel that was selected.
ChannelResults = Mapping[int | None, Identification]
#: Under one chunk of speech doesn't establish a language, if another channel has this many times as much.
_MINOR_CHANNEL_RATIO = 4


class ChannelSessions:
    """The sessions of a batch of utterances.

    `sessions` starts with one for each utterance, and grows when one has speech on a further channel.
    The rows that the methods return for scoring are numbered by their session's index.
    """

    def __init__(self, identifier: Identifier, utterance_count: int) -> None:
        self._identifier = identifier
        self.sessions = [Session(identifier, LanguageDiarizer) for _ in range(utterance_count)]
        self._session_indices: list[dict[int | None, int]] = [{} for _ in range(utterance_count)]
        self._track_languages: dict[int, str | None] = {}

    def add_window(self, window: ChannelRows) -> list[Rows]:
        """`Session.add_window`, for each of the window's channels."""
        indices, rows = self._session_indices[window.utterance_index], []
        self._track_languages[window.utterance_index] = window.track_language
        for channel, row in window.rows.items():
            if not indices:
                indices[channel] = window.utterance_index
            elif channel not in indices:
                indices[channel] = len(self.sessions)
                self.sessions.append(Session(self._identifier, LanguageDiarizer))
            row.ids["utterance"] = indices[channel]
            rows += self.sessions[indices[channel]].add_window(row)
        return rows

    def finish_recording(self, index: int) -> list[Rows]:
        """`Session.finish_recording`, for each channel of the utterance `index`."""
        return [rows for session in self._get_sessions(index).values() for rows in session.finish_recording()]

    def get_audio_end(self, index: int) -> float:
        return max(session.audio_end for session in self._get_sessions(index).values())

    def build_result(self, index: int) -> Identification:
        results = {channel: session.build_result() for channel, session in self._get_sessions(index).items()}
        result = combine_results(results, self._identifier)
        return replace(result, track_language=self._track_languages.get(index))

    def _get_sessions(self, index: int) -> dict[int | None, Session[LanguageDiarizer]]:
        indices = self._session_indices[index] or {None: index}
        return {channel: self.sessions[session_index] for channel, session_index in indices.items()}


def combine_results(results: ChannelResults, identifier: Identifier) -> Identification:
    """One result for the speech of all channels, in which segments and `channel_shares` name the channels."""
    spoken = {channel: result for channel, result in results.items() if result.shares}
    if not spoken or list(spoken) == [None]:
        return next(iter((spoken or results).values()))
    spoken = _merge_languages(spoken, identifier.scorer.graph.diarization)
    rule, decisions, segments = identifier.rule, [], []
    total_seconds = sum(result.speech_seconds for result in spoken.values())
    channel_shares: dict[int, dict[str, float]] = defaultdict(dict)
    for channel, result in spoken.items():
        probabilities = np.array([result.probabilities[language] for language in rule.languages])
        for language, share in result.shares.items():
            seconds = share * result.speech_seconds
            decisions.append(
                LanguageDecision(None if language == UNKNOWN else language, seconds, probabilities)
            )
            if channel is not None:
                channel_shares[channel][language] = seconds / total_seconds
        segments += [replace(segment, channel=channel) for segment in result.segments or []]
    segments.sort(key=lambda segment: (segment.start, segment.channel or 0))
    return replace(
        rule.build_result(decisions),
        segments=segments if any(result.segments is not None for result in spoken.values()) else None,
        channel_shares=dict(sorted(channel_shares.items())),
    )


def _merge_languages(results: ChannelResults, config: DiarizationConfig) -> dict[int | None, Identification]:
    """Relabel each monolingual channel whose language can't be told from another channel's.

    As within one channel, a model's confusion would otherwise make a monolingual call look bilingual.
    """
    merged = dict(results)
    # The least certain channel yields first.
    for channel in sorted(results, key=lambda channel: max(results[channel].probabilities.values())):
        other_seconds: Counter[str] = Counter()
        for other in (result for key, result in merged.items() if key != channel):
            other_seconds.update({name: share * other.speech_seconds for name, share in other.shares.items()})
        if language := _find_merge_target(result := merged[channel], other_seconds, config):
            confidence = round(result.probabilities[language], 4)
            segments = result.segments and [
                replace(segment, language=language, confidence=confidence) for segment in result.segments
            ]
            merged[channel] = replace(result, shares={language: 1.0}, segments=segments)
    return merged


def _find_merge_target(
    result: Identification, other_seconds: Mapping[str, float], config: DiarizationConfig
) -> str | None:
    """The language of other channels that should replace that of `result`, if any."""
    (language, *other_languages), seconds = result.shares, result.speech_seconds
    targets = [name for name in other_seconds if name != UNKNOWN]
    if other_languages or not targets or language in other_seconds:
        return None
    target = max(targets, key=lambda name: result.probabilities[name] * other_seconds[name])
    duration_ratio = other_seconds[target] / seconds
    if seconds < config.chunk_seconds and duration_ratio > _MINOR_CHANNEL_RATIO:
        return target
    # The smaller a channel's share, the more evidence its own language needs.
    min_odds = math.exp(config.merge_min_margin) * max(duration_ratio, 1)
    is_confusable = result.probabilities.get(language, math.inf) < min_odds * result.probabilities[target]
    return target if is_confusable else None
