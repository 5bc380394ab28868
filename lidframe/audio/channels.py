"""The default rule for channels: which of a window's channels to read, alone or mixed.

1. A surround track's dialogue is in its centre channel, if that has speech. LFE is never read.
2. Channels that all carry the same speech, as in ordinary stereo, are mixed.
3. Otherwise each channel that has speech of its own is read alone, with the others' crosstalk muted.
   Of several channels with the same speech, the best is read.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lidframe.audio.crosstalk import (
    DOMINANCE_RATIO,
    HOP_SECONDS,
    ChannelSpectra,
    Comparison,
    compare_channels,
    find_repeated_frames,
)
from lidframe.audio.layouts import Surround, find_surround
from lidframe.audio.mixing import mix_noisy_copies, mix_ordinary_stereo

#: From mono samples and their rate to the (intervals, 2) start and end of the speech, in seconds.
DetectSpeech = Callable[[np.ndarray, int], np.ndarray]

#: Less speech than this in a window may be a false alarm, unless the channel has been read before.
_MIN_SPEECH_SECONDS = 1.0
#: After a window with this much speech in the centre, speech elsewhere is background, such as a song.
_MIN_DIALOGUE_SECONDS = 3.0
#: Below this fraction of the loudest channel's power the centre is unused, as in a stereo advertisement.
_MIN_CENTRE_POWER = 1e-4
#: A channel has speech of its own if this fraction of its speech's power is.
_MIN_OWN_FRACTION = 0.35
#: The two channels of a stereo mix differ in power by less than this factor.
_MAX_STEREO_IMBALANCE = 2.5
#: Centred speech has at least this fraction of their power, and their difference keeps at most this of it.
_MIN_CENTRED_FRACTION, _MAX_UNCANCELLED_FRACTION = 0.1, 0.25
#: Of two copies, one is better if its signal-to-noise ratio is this many times the other's.
_BETTER_SIGNAL_TO_NOISE = 6.0


class Signal(NamedTuple):
    """Mono samples. `channel` None is the mix of all channels, or the only channel."""

    channel: int | None
    samples: np.ndarray


class ChannelSelector:
    """Applies the rule to the consecutive windows of one utterance or stream. A shallow copy is independent.

    Without `detect_speech`, any sound that stands out from its channel's noise floor counts as speech.
    """

    def __init__(self, detect_speech: DetectSpeech | None = None) -> None:
        self._detect_speech = detect_speech
        self._selected_before: frozenset[int | None] = frozenset()
        self._has_centre_dialogue = False

    def select_signals(
        self, blocks: Sequence[np.ndarray], rate: int, layout: tuple[str, ...] = ()
    ) -> list[Signal]:
        """Return at least one signal from a window of consecutive (time, channels) `blocks`."""
        if blocks[0].shape[1] == 1:
            return [Signal(None, np.concatenate(blocks)[:, 0])]
        surround = find_surround(blocks, rate, layout)
        if not surround and (mix := mix_ordinary_stereo(blocks, rate, DOMINANCE_RATIO)) is not None:
            self._selected_before |= {None}
            return [Signal(None, mix)]
        window = _Window(blocks, rate, self._detect_speech)
        channels = self._select_surround(window, surround) if surround else self._select_discrete(window)
        if channels:
            return window.separate_channels(channels)
        return [Signal(None, mix_noisy_copies(blocks))]

    def _select_surround(self, window: _Window, surround: Surround) -> list[int]:
        channels = [channel for channel in range(window.channel_count) if channel not in surround.lfe]
        if (centre := surround.centre) is not None:
            powers = [window.get_samples(channel).var() for channel in (centre, *channels[:2])]
            if self._has_centre_dialogue and powers[0] >= _MIN_CENTRE_POWER * max(powers):
                return [centre]
            if (seconds := window.measure_speech_seconds(centre)) >= _MIN_SPEECH_SECONDS:
                self._has_centre_dialogue |= seconds >= _MIN_DIALOGUE_SECONDS
                return [centre]
        selected = self._select_sources(window, channels)
        self._selected_before |= set(selected)
        return selected or [channels[0] if centre is None else centre]

    def _select_discrete(self, window: _Window) -> list[int]:
        """An empty list selects the mix."""
        channels = [channel for channel in range(window.channel_count) if not window.is_silent(channel)]
        if not channels:
            return []
        if len(channels) == 1:
            selected = channels
        elif not (selected := self._select_sources(window, channels)):
            return []
        elif window.is_on_all_channels(selected[0]) or window.has_centred_speech():
            selected = []
        self._selected_before = self._selected_before | ({*selected} if selected else {None})
        return selected

    def _select_sources(self, window: _Window, channels: list[int]) -> list[int]:
        """One of `channels` for each different speech. Those that were read before win ties."""
        seconds = {channel: window.measure_speech_seconds(channel) for channel in channels}
        candidates = [channel for channel in channels if seconds[channel]]
        confirmed = [c for c in candidates if seconds[c] >= _MIN_SPEECH_SECONDS or c in self._selected_before]
        if not confirmed and None not in self._selected_before:
            confirmed = candidates
        selected: list[int] = []
        for channel in sorted(confirmed, key=lambda channel: channel not in self._selected_before):
            if not any(window.is_redundant(channel, other, wins_ties=False) for other in selected):
                selected = [
                    other for other in selected if not window.is_redundant(other, channel, wins_ties=True)
                ]
                selected.append(channel)
        return sorted(selected)


class _Window:
    """The channels of one window. Each analysis is done once, and only if the rule needs it."""

    def __init__(self, blocks: Sequence[np.ndarray], rate: int, detect_speech: DetectSpeech | None) -> None:
        self._blocks, self._rate, self._detect_speech = blocks, rate, detect_speech
        self.channel_count = blocks[0].shape[1]
        self._samples: dict[int, np.ndarray] = {}
        self._spectra: dict[int, ChannelSpectra] = {}
        self._speech_masks: dict[int, np.ndarray] = {}
        self._comparisons: dict[tuple[int, int], Comparison] = {}

    def get_samples(self, channel: int) -> np.ndarray:
        if channel not in self._samples:
            self._samples[channel] = np.concatenate([block[:, channel] for block in self._blocks])
        return self._samples[channel]

    def is_silent(self, channel: int) -> bool:
        return not np.ptp(self.get_samples(channel))

    def find_speech(self, channel: int) -> np.ndarray:
        """Return a (frames,) mask."""
        if channel not in self._speech_masks:
            mask = self._get_spectra(channel).is_active
            if self._detect_speech:
                edges = self._detect_speech(self.get_samples(channel), self._rate).ravel()
                mask = edges.searchsorted(np.arange(len(mask)) * HOP_SECONDS, "right") % 2 == 1
            self._speech_masks[channel] = mask
        return self._speech_masks[channel]

    def measure_speech_seconds(self, channel: int) -> float:
        return 0.0 if self.is_silent(channel) else float(self.find_speech(channel).sum() * HOP_SECONDS)

    def is_on_all_channels(self, channel: int) -> bool:
        """Whether every channel has an equally good copy of `channel`'s speech."""
        mask = self.find_speech(channel)
        return not any(
            self._has_own_sound(first, second, mask) or self._is_cleaner(first, second)
            for other in range(self.channel_count)
            if other != channel
            for first, second in ((channel, other), (other, channel))
        )

    def is_redundant(self, channel: int, other: int, *, wins_ties: bool) -> bool:
        """Whether `other` has `channel`'s speech, and is the better of the two to read."""
        has_own, other_has_own = (
            self._has_own_sound(first, second, self.find_speech(first))
            for first, second in ((channel, other), (other, channel))
        )
        if has_own == other_has_own:
            is_worse = self._is_cleaner(other, channel) if wins_ties else not self._is_cleaner(channel, other)
            return not has_own and is_worse
        if other_has_own:
            return self._is_crosstalk(channel, other)
        # This channel has the other's speech, and louder sounds. They are noise, unless it speaks alone too.
        alone_seconds = (self.find_speech(channel) & ~self.find_speech(other)).sum() * HOP_SECONDS
        return not self._is_crosstalk(other, channel) and alone_seconds < _MIN_SPEECH_SECONDS

    def has_centred_speech(self) -> bool:
        """Whether the speech of two channels cancels in their difference, as it does amid wide music."""
        if self.channel_count != 2 or not self._detect_speech:
            return False
        left, right = self.get_samples(0), self.get_samples(1)
        (left_power, covariance), (_, right_power) = np.cov(left, right, dtype=np.float32)
        seconds = min(self.measure_speech_seconds(0), self.measure_speech_seconds(1))
        if (
            not seconds
            or max(left_power, right_power) > _MAX_STEREO_IMBALANCE * min(left_power, right_power)
            or abs(covariance) < _MIN_CENTRED_FRACTION * left_power
        ):
            return False
        intervals = self._detect_speech(left - np.sign(covariance) * right, self._rate)
        return bool(np.diff(intervals).sum() < _MAX_UNCANCELLED_FRACTION * seconds)

    def separate_channels(self, channels: list[int]) -> list[Signal]:
        """Return each of `channels`, muted wherever it only repeats another of them."""
        signals = []
        for position, channel in enumerate(channels):
            samples = self.get_samples(channel)
            if comparisons := [self._compare(channel, other) for other in channels if other != channel]:
                mask = find_repeated_frames(self._get_spectra(channel), comparisons, position)
                edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)) * HOP_SECONDS * self._rate
                offset = samples.mean()
                for start, end in edges.astype(int).reshape(-1, 2):
                    samples[start:end] = offset
            signals.append(Signal(channel, samples))
        return signals

    def _get_spectra(self, channel: int) -> ChannelSpectra:
        if channel not in self._spectra:
            self._spectra[channel] = ChannelSpectra(self.get_samples(channel), self._rate)
        return self._spectra[channel]

    def _compare(self, channel: int, other: int) -> Comparison:
        if (channel, other) not in self._comparisons:
            pair = compare_channels(self._get_spectra(channel), self._get_spectra(other))
            self._comparisons[channel, other], self._comparisons[other, channel] = pair
        return self._comparisons[channel, other]

    def _has_own_sound(self, channel: int, other: int, mask: np.ndarray) -> bool:
        power = self._get_spectra(channel).power * mask
        return bool(power @ self._compare(channel, other).is_own > _MIN_OWN_FRACTION * power.sum())

    def _is_crosstalk(self, channel: int, other: int) -> bool:
        power = self._get_spectra(channel).power * self.find_speech(channel)
        return bool(power @ self._compare(channel, other).is_crosstalk > power.sum() / 2)

    def _is_cleaner(self, channel: int, other: int) -> bool:
        ratios = [self._get_spectra(each).signal_to_noise for each in (channel, other)]
        return bool(ratios[0] > _BETTER_SIGNAL_TO_NOISE * ratios[1])
