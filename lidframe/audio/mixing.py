"""Downmixing to mono."""

from collections.abc import Sequence

import numpy as np

from lidframe.audio.limits import Channel
from lidframe.errors import AudioError

#: Channels whose absolute correlation exceeds this carry the same signal.
_MIN_CORRELATION = 0.5
#: Above this, the channels of a window have too little of their own to be worth separating.
_MIN_STEREO_CORRELATION = 0.85
#: Channels with equal envelopes have opposite polarities if their correlation is below minus this.
_MIN_INVERTED_CORRELATION = 0.2
#: The decay of the running covariance. One live chunk is too short for an estimate.
_HALF_LIFE_SECONDS = 2.0
#: Differences over this lag keep speech, and suppress DC offset and hum, which channels may share.
_LAG_SECONDS = 0.0009
#: Envelopes have frames of this many differences, or 0.2 s. With few frames they may agree by chance.
_ENVELOPE_SAMPLES, _MIN_ENVELOPE_FRAMES = 222, 10
#: Equal envelopes deviate from their mean by less than this fraction of its variance over time.
_MAX_ENVELOPE_DEVIATION = 0.07
#: Of the frames with at least this fraction of the peak power, at most this fraction may be unequal,
#: which is to have this many times the power on one channel.
_MIN_AUDIBLE_POWER, _MAX_UNEQUAL_FRACTION, _UNEQUAL_RATIO = 0.01, 0.1, 4.0


class Mixer:
    """Selects one channel or averages all. A channel of inverted polarity is negated, or it would cancel."""

    def __init__(self, rate: int, channel: Channel = "mix") -> None:
        self._rate, self._channel = rate, None if channel == "mix" else channel
        self._covariance = np.zeros((0, 0))

    def downmix(self, block: np.ndarray) -> np.ndarray:
        """Convert the next (time, channels) block to (time,)."""
        channel_count = block.shape[1]
        if self._channel is not None and self._channel >= channel_count:
            raise AudioError(f"there is no channel {self._channel}: it has {channel_count}, counted from 0.")
        if self._channel is not None or channel_count == 1 or not len(block):
            return block[:, self._channel or 0]
        polarities = self._estimate_polarities(block)
        mixed: np.ndarray = block @ (polarities / channel_count)
        if (polarities < 0).any():  # keep the DC offset of the plain mean, so that it is continuous
            mixed += block.mean(axis=0, dtype=float).astype(np.float32) @ ((1 - polarities) / channel_count)
        return mixed

    def _estimate_polarities(self, block: np.ndarray) -> np.ndarray:
        """Give each channel the polarity of the earlier channel that it correlates with most."""
        differences = _compute_differences(block, self._rate)
        covariance = differences.T @ differences
        if self._covariance.shape == covariance.shape:
            covariance += self._covariance * 0.5 ** (len(block) / self._rate / _HALF_LIFE_SECONDS)
        self._covariance = covariance
        scale = np.sqrt(covariance.diagonal()) + 1e-30
        correlation = covariance / scale / scale[:, None]
        polarities = np.ones(len(scale), np.float32)
        for channel in range(1, len(polarities)):
            nearest = np.abs(correlation[channel, :channel]).argmax()
            if abs(correlation[channel, nearest]) > _MIN_CORRELATION:
                polarities[channel] = polarities[nearest] * np.sign(correlation[channel, nearest])
        return polarities


def mix_ordinary_stereo(blocks: Sequence[np.ndarray], rate: int, max_power_ratio: float) -> np.ndarray | None:
    """Return the mix of (time, channels) `blocks` if the channels plainly carry one sound, or else None.

    It costs about as much as `Mixer`, and spares the common case the spectra and the speech detector.
    """
    differences = np.concatenate([_compute_differences(block, rate) for block in blocks])
    covariance = differences.T @ differences
    powers = covariance.diagonal()
    if not 0 < powers.max() <= max_power_ratio * powers.min():
        return None
    correlations = covariance[0] / np.sqrt(powers[0] * powers)
    frame_count = len(differences) // _ENVELOPE_SAMPLES
    frames = differences[: frame_count * _ENVELOPE_SAMPLES].reshape(
        frame_count, _ENVELOPE_SAMPLES, len(powers)
    )
    envelopes = np.sqrt(np.einsum("fsc,fsc->cf", frames, frames) / powers[:, None])
    is_correlated = np.abs(correlations).min() > _MIN_STEREO_CORRELATION
    if not (is_correlated or _are_equal(envelopes)) or _are_often_unequal(envelopes):
        return None
    is_inverted = correlations < -_MIN_INVERTED_CORRELATION
    if not is_correlated:  # the polarity may change within the window, as between spliced recordings
        return np.concatenate([_mix_block(block, rate, is_inverted) for block in blocks])
    return _mix_with_polarities(blocks, is_inverted)


def mix_noisy_copies(blocks: Sequence[np.ndarray]) -> np.ndarray:
    """Return the mix of (time, channels) `blocks` whose shared speech may be far below their noise.

    The correlation is then weak, so its sign alone decides the polarities.
    """
    differences = (np.diff(block, axis=0) for block in blocks)
    covariances = np.sum([each[:, 0] @ each for each in differences], axis=0)
    return _mix_with_polarities(blocks, covariances < 0)


def _mix_block(block: np.ndarray, rate: int, is_inverted: np.ndarray) -> np.ndarray:
    """A strong correlation within `block` overrides `is_inverted`."""
    differences = _compute_differences(block, rate)
    covariance = differences.T @ differences
    is_strong = covariance[0] ** 2 > _MIN_CORRELATION**2 * covariance[0, 0] * covariance.diagonal()
    return _mix_with_polarities([block], np.where(is_strong, covariance[0] < 0, is_inverted))


def _mix_with_polarities(blocks: Sequence[np.ndarray], is_inverted: np.ndarray) -> np.ndarray:
    weights = (np.where(is_inverted, -1, 1) / len(is_inverted)).astype(np.float32)
    return np.concatenate([block @ weights for block in blocks])


def _are_equal(envelopes: np.ndarray) -> bool:
    """Whether (channels, frames) `envelopes` rise and fall together, as those of spaced microphones do."""
    if envelopes.shape[1] < _MIN_ENVELOPE_FRAMES:
        return False
    return bool(envelopes.var(axis=0).mean() < _MAX_ENVELOPE_DEVIATION * envelopes.mean(axis=0).var())


def _are_often_unequal(envelopes: np.ndarray) -> bool:
    """Counts frames, since a loud sound on all channels, such as a jingle, dominates any sum of powers."""
    loudest, quietest = envelopes.max(axis=0) ** 2, envelopes.min(axis=0) ** 2
    is_audible = loudest > _MIN_AUDIBLE_POWER * loudest.max(initial=0)
    return bool(
        (loudest > _UNEQUAL_RATIO * quietest)[is_audible].sum() > _MAX_UNEQUAL_FRACTION * is_audible.sum()
    )


def _compute_differences(block: np.ndarray, rate: int) -> np.ndarray:
    return np.diff(block[:: round(rate * _LAG_SECONDS)].astype(float), axis=0)
