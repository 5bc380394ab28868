"""Fine-tuning examples: ordinary mixtures, and mixtures in adverse conditions."""

import numpy as np
from channels import simulate_channel
from degradations import (
    add_low_frequency_noise,
    generate_low_frequency_noise,
    remove_voicing,
    simulate_distance,
    simulate_narrow_band,
)
from mixtures import (
    BACKGROUND_WEIGHTS,
    IGNORE,
    LENGTH,
    NON_SPEECH_WEIGHTS,
    SPEECH,
    STEPS,
    Mixer,
    db_to_amplitude,
    normalise_power,
)
from scipy.ndimage import maximum_filter1d
from signals import draw_log_uniform, generate_coloured_noise
from sources import RATE

from lidframe_plugins.frontends.vad.features import compute_features, compute_power
from lidframe_plugins.frontends.vad.rumble import estimate_power_gains

ORDINARY = "ordinary"
CONDITION_WEIGHTS = {ORDINARY: 0.34, "whisper": 0.17, "distance": 0.19, "rumble": 0.1, "narrow band": 0.2}
#: The probability of each other condition on top of the drawn one.
_COMBINATION_PROBABILITY = 0.06
#: A song without voicing is whispered speech, so it can't be an example of non-speech.
_SOUND_WEIGHTS = NON_SPEECH_WEIGHTS | {"song": 0, "everyday": 0.3}


class AdverseMixer(Mixer):
    """Applies each condition to non-speech too, so that the condition itself is no cue."""

    def draw_in_condition(self, condition: str) -> tuple[np.ndarray, np.ndarray]:
        """Return features as `vad` computes them, and a label for each step."""
        rng = self.rng
        x, labels = self.draw_mixture() if condition == ORDINARY else self.draw_adverse_mixture(condition)
        if condition == ORDINARY or rng.random() < 0.3:
            x = simulate_channel(x, rng)
        elif rng.random() < 0.6:
            step = np.abs(x).max() / draw_log_uniform(rng, 500, 32_000) + 1e-12
            x = np.round(x / step) * step
        if not x.any():
            return self.draw_in_condition(condition)
        power = compute_power(x, RATE)
        gains = estimate_power_gains(power)
        return compute_features(power if gains is None else power * gains), labels

    def draw_adverse_mixture(self, condition: str) -> tuple[np.ndarray, np.ndarray]:
        rng = self.rng
        conditions = {
            condition,
            *(name for name in CONDITION_WEIGHTS if rng.random() < _COMBINATION_PROBABILITY),
        }
        has_speech = rng.random() < 0.58
        if has_speech:
            x, labels = self.draw_conversation() if condition == "distance" else self.draw_speaker()
        elif condition == "rumble" and rng.random() < 0.4:
            x, labels = normalise_power(generate_low_frequency_noise(LENGTH, rng)), np.zeros(STEPS, np.int8)
        else:
            x = self.draw_non_speech(_SOUND_WEIGHTS if "whisper" in conditions else NON_SPEECH_WEIGHTS)
            labels = np.zeros(STEPS, np.int8)
        if "whisper" in conditions and (has_speech or rng.random() < 0.5):
            voiced_gain = db_to_amplitude(rng.uniform(-20, -3)) * (rng.random() < 0.1)
            x = normalise_power(remove_voicing(x, rng)) + voiced_gain * x
        if "distance" in conditions:
            x = normalise_power(simulate_distance(x, rng))
            is_in_tail = maximum_filter1d(labels == SPEECH, 7, origin=3)
            labels = np.where(is_in_tail & (labels == 0), IGNORE, labels)
        if rng.random() < 0.25:
            x += db_to_amplitude(rng.uniform(-30, -3)) * self.draw_non_speech(BACKGROUND_WEIGHTS)
        if rng.random() < (0.9 if "distance" in conditions else 0.4):
            noise_db = rng.uniform(-35, -3) if "distance" in conditions else rng.uniform(-50, -8)
            x += db_to_amplitude(noise_db) * normalise_power(generate_coloured_noise(LENGTH, rng))
        if "rumble" in conditions:
            x = add_low_frequency_noise(x, rng)
        return simulate_narrow_band(x, rng) if "narrow band" in conditions else x, labels

    def draw_speaker(self) -> tuple[np.ndarray, np.ndarray]:
        return self.draw_word() if self.rng.random() < 0.12 else self.draw_utterances()

    def draw_conversation(self) -> tuple[np.ndarray, np.ndarray]:
        """Return one speaker, or two who take turns or overlap, at levels up to 20 dB apart."""
        rng = self.rng
        x, labels = self.draw_speaker()
        if rng.random() < 0.55:
            return x, labels
        second, second_labels = self.draw_speaker()
        if rng.random() < 0.7:
            is_first_turn = np.roll(np.arange(STEPS) < rng.integers(30, STEPS - 30), rng.integers(STEPS))
            sample_mask = np.convolve(is_first_turn.repeat(LENGTH // STEPS), np.full(40, 1 / 40), "same")
            x, second = x * sample_mask, second * (1 - sample_mask)
            labels, second_labels = labels * is_first_turn, second_labels * ~is_first_turn
        x = normalise_power(x + db_to_amplitude(rng.uniform(-20, 0)) * second)
        return x, np.where((second_labels == SPEECH) | (labels == 0), second_labels, labels)
