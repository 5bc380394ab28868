"""Voice activity detection with a small convolutional network."""

from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from safetensors.numpy import load_file

import lidframe
from lidframe_plugins.frontends.vad.features import compute_features, compute_power, get_step_length
from lidframe_plugins.frontends.vad.network import compute_log_odds
from lidframe_plugins.frontends.vad.rumble import apply_power_gains, estimate_power_gains

_WEIGHTS_PATH = Path(__file__).with_name("vad.safetensors")
#: The weights before fine-tuning. Models that were saved with the rule-based detector answer with these.
_BASE_WEIGHTS_PATH = Path(__file__).with_name("vad-base.safetensors")
_STEP_SECONDS = 0.04
#: Runs of speech separated by at most this pause are accepted or rejected together, as a phrase.
_PHRASE_PAUSE_SECONDS = 0.8
#: The minimum score of a phrase (seconds times log-odds) by the recording's duration in seconds. It rises
#: with the duration, because a longer recording has more opportunities for a false alarm.
_MIN_PHRASE_SCORE = {0: 0.15, 16: 1.6}
_OUTPUT_PEAK = 0.5
_RETIRED_MESSAGE = (
    "A trained detector has replaced the rules. Leave it out; to keep more or less, set `threshold`."
)


class Vad(lidframe.Frontend):
    """Remove silence, music, noise and tones, and normalise the level of the speech."""

    gives: ClassVar = "audio"
    state_version: ClassVar = 3
    retired_options: ClassVar = {"min_snr": _RETIRED_MESSAGE, "max_steadiness": _RETIRED_MESSAGE}

    sample_rate: int | None = lidframe.option(None, "Hertz; by default, the rate of later stages.", ge=8000)
    threshold: float = lidframe.option(
        0.5, "The probability at which speech starts. Lower keeps more, music and noise too.", gt=0, lt=1
    )
    hysteresis: float = lidframe.option(
        1.5, "Speech extends while its log-odds are within this of the threshold.", ge=0, le=10
    )
    margin: float = lidframe.option(0.16, "Seconds kept on each side of speech.", ge=0, le=30)
    longest_pause: float = lidframe.option(0.3, "Seconds of pause, beyond the margins, left in.", ge=0, le=30)
    suppress_rumble: bool = lidframe.option(True, "Filter out wind, engines and hum louder than the speech.")

    def prepare(self) -> None:
        self.weights_ = load_file(_WEIGHTS_PATH)  # saved with the model, so that upgrades don't change it

    @classmethod
    def upgrade_options(cls, options: dict[str, Any], version: int) -> dict[str, Any]:
        return options | {"hysteresis": 0, "suppress_rumble": False}

    def upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return {"weights_": state.get("weights_") or load_file(_BASE_WEIGHTS_PATH)}

    def cut_audio(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sample_rate = self.sample_rate or 16000
        if not len(x := _normalise_peak(x)):
            return x, np.empty((0, 2))
        power = compute_power(x, sample_rate)
        gains = estimate_power_gains(power) if self.suppress_rumble else None
        features = compute_features(power if gains is None else power * gains)
        if not len(runs := self._find_speech_runs(compute_log_odds(features, self._network))):
            return x[:0], np.empty((0, 2))
        step_length = get_step_length(sample_rate)
        sample_bounds = runs * step_length
        margin = round(self.margin * sample_rate)
        speech_intervals = _merge_intervals(
            sample_bounds + np.array([-margin, margin]), self.longest_pause * sample_rate
        ).clip(0, len(x))
        if gains is not None:
            # Estimated again without the removed audio, so that music doesn't filter clean speech after it.
            frame_bounds = 2 * speech_intervals // step_length + [0, 1]
            gains = estimate_power_gains(np.concatenate([power[start:end] for start, end in frame_bounds]))
            x = x if gains is None else apply_power_gains(x, gains, sample_rate)
        peak = max(max(x[start:end].max(), -x[start:end].min()) for start, end in sample_bounds)
        samples = np.concatenate([x[start:end] for start, end in speech_intervals])
        # Only the speech determines the gain: a louder sound in a margin is clipped.
        samples.clip(-peak, peak, out=samples)
        samples *= np.float32(_OUTPUT_PEAK / (peak or 1))
        return samples, speech_intervals / sample_rate

    def _find_speech_runs(self, logits: np.ndarray) -> np.ndarray:
        """Return the [start, end) step indices of each run of speech, with shape (n, 2)."""
        logits = logits - np.log(self.threshold / (1 - self.threshold))
        runs = _find_runs(logits > 0)
        phrases = _merge_intervals(runs, _PHRASE_PAUSE_SECONDS / _STEP_SECONDS)
        cumulative_scores = np.append(0, np.maximum(logits, 0).cumsum()) * _STEP_SECONDS
        min_score = np.interp(
            len(logits) * _STEP_SECONDS, list(_MIN_PHRASE_SCORE), list(_MIN_PHRASE_SCORE.values())
        )
        is_accepted = cumulative_scores[phrases[:, 1]] - cumulative_scores[phrases[:, 0]] >= min_score
        accepted_ends = runs[is_accepted[np.searchsorted(phrases[:, 1], runs[:, 1])], 1]
        extended_runs = _find_runs(logits > -self.hysteresis)
        has_accepted_run = np.zeros(len(extended_runs), bool)
        has_accepted_run[np.searchsorted(extended_runs[:, 1], accepted_ends)] = True
        return extended_runs[has_accepted_run]

    @cached_property
    def _network(self) -> dict[str, np.ndarray]:
        weights = vars(self).get("weights_") or load_file(_WEIGHTS_PATH)
        return {name: matrix.astype(np.float32) for name, matrix in weights.items()}


def _find_runs(mask: np.ndarray) -> np.ndarray:
    """Return the [start, end) indices of each run of True, with shape (n, 2)."""
    padded = np.concatenate([[False], mask, [False]])
    return (padded[1:] != padded[:-1]).nonzero()[0].reshape(-1, 2)


def _merge_intervals(intervals: np.ndarray, max_gap: float) -> np.ndarray:
    """Merge the sorted (n, 2) `intervals` that are at most `max_gap` apart."""
    is_edge = np.ones(intervals.shape, bool)
    is_edge[1:, 0] = is_edge[:-1, 1] = intervals[1:, 0] - intervals[:-1, 1] > max_gap
    return intervals[is_edge].reshape(-1, 2)


def _normalise_peak(x: np.ndarray) -> np.ndarray:
    """Return `x` as float32 with zero mean and a peak of 1, or an empty array if it is constant."""
    if not len(x) or (minimum := x.min()) == (maximum := x.max()):
        return np.empty(0, np.float32)
    centred = x - (mean := x.mean())
    centred /= max(maximum - mean, mean - minimum)
    return centred.astype(np.float32, copy=False)
