"""Training examples: speech, labelled by its energy before mixing, mixed with non-speech."""

from pathlib import Path

import numpy as np
import soxr
from channels import add_reverberation, simulate_channel
from scipy.ndimage import maximum_filter1d, minimum_filter1d
from signals import NOISES, TONES, Rng, draw_log_uniform, generate_coloured_noise
from sources import RATE

from lidframe_plugins.frontends.vad.features import compute_features, compute_power, get_step_length

STEPS, STEP = 160, get_step_length(RATE)
LENGTH = STEPS * STEP
SPEECH, IGNORE = 1, -1
SPEECH_WEIGHTS = {
    "speech": 0.55,
    "hurried": 0.1,
    "acted": 0.23,
    "synthesised": 0.06,
    "respoken": 0.04,
    "buzzed": 0.02,
}
NON_SPEECH_WEIGHTS = {
    "music": 0.27,
    "tunes": 0.11,
    "song": 0.07,
    "everyday": 0.18,
    "effects": 0.2,
    "tone": 0.09,
    "noise": 0.08,
}
BACKGROUND_WEIGHTS = NON_SPEECH_WEIGHTS | {"music": 0.4, "noise": 0.35, "tone": 0.05}


class Mixer:
    """Draws examples from the pools that gather.py wrote to `directory`."""

    def __init__(self, directory: Path, rng: Rng) -> None:
        self.rng, self.pools = rng, {}
        for path in directory.glob("*.npz"):
            with np.load(path) as pool:
                self.pools[path.stem] = np.split(pool["samples"], pool["ends"][:-1])

    def draw_example(self) -> tuple[np.ndarray, np.ndarray]:
        """Return features, and a label for each step: SPEECH, IGNORE or 0."""
        x, labels = self.draw_mixture()
        x = simulate_channel(x, self.rng)
        return (compute_features(compute_power(x, RATE)), labels) if x.any() else self.draw_example()

    def draw_mixture(self) -> tuple[np.ndarray, np.ndarray]:
        rng = self.rng
        if rng.random() < 0.45:
            x, labels = self.draw_non_speech(NON_SPEECH_WEIGHTS), np.zeros(STEPS, np.int8)
            if rng.random() < 0.25:
                x += db_to_amplitude(rng.uniform(-25, 0)) * self.draw_non_speech(NON_SPEECH_WEIGHTS)
            if rng.random() < 0.15:
                x = add_reverberation(x, rng)
        else:
            x, labels = self.draw_speech_mixture()
        if rng.random() < 0.4:
            x += db_to_amplitude(rng.uniform(-65, -15)) * normalise_power(
                generate_coloured_noise(LENGTH, rng)
            )
        return x, labels

    def draw_speech_mixture(self) -> tuple[np.ndarray, np.ndarray]:
        rng = self.rng
        is_single_word = rng.random() < 0.22
        x, labels = self.draw_word() if is_single_word else self.draw_utterances()
        if rng.random() < 0.08:
            second, second_labels = self.draw_utterances()
            x, labels = (
                x + db_to_amplitude(rng.uniform(-12, 0)) * second,
                np.where(second_labels == SPEECH, second_labels, labels),
            )
        if rng.random() < 0.25:
            x = normalise_power(add_reverberation(x, rng))
        random_value = rng.random()
        if random_value < (0.3 if is_single_word else 0.6):
            snr = rng.uniform(-5, 8) if rng.random() < 0.6 else rng.uniform(8, 35)
            x += db_to_amplitude(-snr) * self.draw_non_speech(BACKGROUND_WEIGHTS)
        elif random_value > 0.8:  # one after the other, as hold music or a beep comes before a caller
            boundary = rng.integers(10, STEPS - 10)
            is_replaced = np.arange(STEPS) < boundary if rng.random() < 0.6 else np.arange(STEPS) >= boundary
            gain = db_to_amplitude(rng.uniform(-10, 10) if rng.random() < 0.6 else rng.uniform(10, 45))
            x = np.where(
                np.repeat(is_replaced, STEP),
                gain * self.draw_non_speech(NON_SPEECH_WEIGHTS | {"tone": 0.3}),
                x,
            )
            labels[is_replaced] = 0
        return x, labels

    def draw_utterances(self) -> tuple[np.ndarray, np.ndarray]:
        """Return clips separated by pauses, and their labels. The first may start mid-utterance."""
        rng, category = self.rng, self.draw_category(SPEECH_WEIGHTS)
        x, labels = np.zeros(LENGTH, np.float32), np.zeros(STEPS, np.int8)
        start, max_pause = max(rng.integers(-60, 90), 0), rng.choice([3, 15, 100])
        speed = draw_log_uniform(rng, 0.82, 1.2) if rng.random() < 0.85 else rng.uniform(1.2, 1.6)  # children
        while start < STEPS:
            clip = self.draw_clip(category, speed, STEPS * 2)
            clip = np.pad(clip, (0, -len(clip) % STEP)).reshape(-1, STEP)
            clip_labels = label_steps(clip)
            first = 0 if start else rng.integers(len(clip) // 2 + 1)
            clip, clip_labels = (
                clip[first : first + STEPS - start],
                clip_labels[first : first + STEPS - start],
            )
            x[start * STEP : start * STEP + clip.size] = clip.ravel() * db_to_amplitude(rng.normal(0, 2))
            labels[start : start + len(clip_labels)] = clip_labels
            start += len(clip_labels) + rng.integers(max_pause)
        return normalise_power(x), labels

    def draw_word(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a clip without its middle. Without these, isolated words are classified as sound effects."""
        rng = self.rng
        clip = self.draw_clip(self.draw_category(SPEECH_WEIGHTS), draw_log_uniform(rng, 0.85, 1.3), STEPS * 2)
        clip = np.pad(clip, (0, -len(clip) % STEP)).reshape(-1, STEP)
        clip_labels, energy = label_steps(clip), np.square(clip).sum(axis=1)
        speech_steps = np.flatnonzero(clip_labels == SPEECH)
        if len(speech_steps) < 5:
            return self.draw_word()
        rows = np.arange(max(speech_steps[0] - 40, 0), min(speech_steps[-1] + 40, len(clip)))
        if len(speech_steps) > 28:  # cut at energy minima between syllables
            ends = speech_steps[rng.integers(3, 10) :][:5], speech_steps[: -rng.integers(3, 10)][-5:]
            first, last = (end[energy[end].argmin()] for end in ends)
            rows = rows[(rows <= first) | (rows > last)]
        rows, x, labels = rows[:STEPS], np.zeros((STEPS, STEP), np.float32), np.zeros(STEPS, np.int8)
        target_rows = slice(start := rng.integers(STEPS - len(rows) + 1), start + len(rows))
        x[target_rows], labels[target_rows] = clip[rows], clip_labels[rows]
        return normalise_power(x.ravel()), labels

    def draw_non_speech(self, weights: dict[str, float]) -> np.ndarray:
        """Return non-speech of a category drawn by `weights`, at unit power."""
        rng, category = self.rng, self.draw_category(weights)
        if category in ("tone", "noise"):
            return normalise_power(rng.choice(TONES if category == "tone" else NOISES)(LENGTH, rng))
        if category == "song":
            accompaniment = self.draw_non_speech({"music": 0.7, "tunes": 0.3}) * db_to_amplitude(
                rng.uniform(-12, 6)
            )
            return normalise_power(
                normalise_power(add_reverberation(self.fill_with_clips("sung", 1.1), rng))
                + accompaniment * (rng.random() < 0.85)
            )
        return normalise_power(
            self.fill_with_clips(category, 1.45 if category in ("music", "tunes") else 1.7)
        )

    def fill_with_clips(self, category: str, warp: float) -> np.ndarray:
        """Fill an example with clips of a pool, each at a speed between 1 / `warp` and `warp`."""
        rng, x = self.rng, np.zeros(LENGTH, np.float32)
        max_pause, repeats, start = int(draw_log_uniform(rng, 200, LENGTH)), rng.random() < 0.5, 0
        clip_index, speed = rng.integers(len(self.pools[category])), draw_log_uniform(rng, 1 / warp, warp)
        while start < LENGTH - 4000:
            clip = self.draw_clip(
                category, speed * rng.uniform(0.94, 1.06), STEPS, clip_index if repeats else None
            )
            if not start and len(clip) < LENGTH and rng.random() < 0.6:
                start = rng.integers(min(LENGTH - len(clip), 16_000))
            clip = clip[: LENGTH - start] * db_to_amplitude(rng.normal(0, 3))
            x[start : start + len(clip)] = clip[::-1] if category != "sung" and rng.random() < 0.1 else clip
            start += len(clip) + 200 + rng.integers(max_pause)
        return x

    def draw_clip(self, category: str, speed: float, steps: int, clip_index: int | None = None) -> np.ndarray:
        """Return at most `steps` steps of a clip, resampled to `speed`."""
        pool, length = self.pools[category], int(steps * STEP * speed) + 2
        clip = pool[self.rng.integers(len(pool)) if clip_index is None else clip_index]
        start = self.rng.integers(max(len(clip) - length, 0) + 1)
        clip = clip[start : start + length].astype(np.float32)
        return clip if self.rng.random() < 0.3 else soxr.resample(clip, RATE * speed, RATE, "MQ")

    def draw_category(self, weights: dict[str, float]) -> str:
        probabilities = np.array(list(weights.values()))
        return str(self.rng.choice(list(weights), p=probabilities / probabilities.sum()))


def label_steps(steps: np.ndarray) -> np.ndarray:
    """Label 0.12 s of high energy as speech, with gaps inside a phrase. Edges and clicks are ignored."""
    level = 10 * np.log10(np.square(np.diff(steps) + 0.1 * steps[:, 1:]).mean(axis=1) + 1e-3)
    floor, top = np.quantile(level, [0.1, 0.95])
    is_loud = level > np.clip(floor + 0.45 * (top - floor), top - 27, top - 8)
    speech = maximum_filter1d(minimum_filter1d(np.pad(is_loud, 4), 3), 3)
    speech = minimum_filter1d(maximum_filter1d(speech, 7), 7)[4:-4]
    is_ambiguous = maximum_filter1d(is_loud, 5) | (level > max(floor + 10, top - 35))
    return np.select([speech, is_ambiguous], [SPEECH, IGNORE], 0).astype(np.int8)


def normalise_power(x: np.ndarray) -> np.ndarray:
    """Scale `x` to a mean power of 1."""
    return (x / (np.sqrt(np.square(x).mean()) + 1e-9)).astype(np.float32, copy=False)


def db_to_amplitude(gain_db: float) -> float:
    return float(10 ** (gain_db / 20))
