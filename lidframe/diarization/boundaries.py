"""Boundary refinement: the time of a language change.

Chunk scores locate a change to about a second. People change language in a pause, and often the speaker
changes too, so both are used to refine it.
"""

from bisect import bisect_right

import numpy as np

from lidframe.diarization.config import DiarizationConfig

_FRAME_SECONDS, _BAND_COUNT = 0.04, 12
#: A boundary is searched for at this many evenly spaced times, and at every pause.
_GRID_SIZE = 250
#: What a Gaussian speaker model needs for a usable covariance.
_MIN_FRAME_COUNT, _VARIANCE_FLOOR = 30, 0.1
#: One frame's log-likelihood ratio saturates at about this many nats.
_RATIO_SCALE = 3.0


class LogFilterbank:
    """Coarse log band energies of the speech, frame by frame: 2 MB an hour."""

    def __init__(self) -> None:
        self._block_starts: list[float] = []
        self._blocks: list[np.ndarray] = []

    def add_speech(self, samples: np.ndarray, sample_rate: int, start: float) -> None:
        size = max(round(_FRAME_SECONDS * sample_rate), 2)
        frames = samples[: len(samples) // size * size].reshape(-1, size)
        power = np.abs(np.fft.rfft(frames * np.hanning(size).astype(np.float32), norm="ortho")) ** 2
        # The bands widen with frequency, much as on the mel scale.
        edges = np.geomspace(_BAND_COUNT + 1, _BAND_COUNT + power.shape[1], _BAND_COUNT, endpoint=False)
        energies = np.add.reduceat(power, (edges - _BAND_COUNT).astype(int), 1)
        self._block_starts.append(start)
        self._blocks.append(np.log(energies + 1e-11).astype(np.float16))

    def get_frames(self, start: float, end: float) -> tuple[np.ndarray, np.ndarray]:
        """The start time of each frame in this interval, and the (frames, bands) log energies."""
        indices = slice(self._find_block(start), bisect_right(self._block_starts, end))
        blocks = zip(self._block_starts[indices], self._blocks[indices], strict=True)
        times = np.concatenate([[], *(time + _FRAME_SECONDS * np.arange(len(x)) for time, x in blocks)])
        frames = np.concatenate([np.empty((0, _BAND_COUNT)), *self._blocks[indices]])
        is_inside = (start <= times) & (times <= end)
        return times[is_inside], frames[is_inside]

    def discard_before(self, time: float) -> None:
        block_count = self._find_block(time)
        del self._block_starts[:block_count], self._blocks[:block_count]

    def _find_block(self, time: float) -> int:
        return max(bisect_right(self._block_starts, time) - 1, 0)


def refine_boundary(
    centres: np.ndarray,
    margins: np.ndarray,
    pauses: tuple[np.ndarray, np.ndarray],
    filterbank: LogFilterbank,
    config: DiarizationConfig,
) -> float:
    """The time at which one language changes to another.

    Args:
        centres: The times of the chunks around the change.
        margins: In each of them, the earlier language's log score minus the later one's.
        pauses: The times and durations of the pauses that speech detection removed.
        filterbank: The speech's frames. Without any, only `margins` and `pauses` count.
        config: The weights.
    """
    # A model may be biased towards either language, so margins count from halfway between the two.
    edge_count = 2 if len(margins) > 5 else 1
    margins = margins - (margins[:edge_count].mean() + margins[-edge_count:].mean()) / 2
    margins = margins.clip(-config.boundary_max_margin, config.boundary_max_margin)
    pause_times, pause_durations = pauses
    is_inside = (centres[0] < pause_times) & (pause_times < centres[-1])
    times = np.append(np.linspace(centres[0], centres[-1], _GRID_SIZE), pause_times[is_inside])
    durations = np.append(np.zeros(_GRID_SIZE), pause_durations[is_inside])
    frame_times, frames = filterbank.get_frames(
        centres[0] - config.hop_seconds, centres[-1] + config.hop_seconds
    )
    if len(frames):
        durations += np.interp(times, frame_times, compute_pause_durations(frames, config))
    # Distant chunks say nothing about the time between them, so its middle is the best estimate.
    smoothing = max(np.diff(centres)[np.diff(margins).argmin()] / config.hop_seconds, 1)
    scores = config.boundary_margin_weight * np.tanh((times[:, None] - centres) / smoothing) @ margins
    scores += config.boundary_pause_weight * np.log1p(durations / config.boundary_pause_seconds)
    if len(frames):
        speaker_scores = score_speaker_change(frame_times, frames, times[scores.argmax()], config)
        scores += np.interp(times, frame_times, speaker_scores)
    return float(times[scores.argmax()])


def compute_pause_durations(frames: np.ndarray, config: DiarizationConfig) -> np.ndarray:
    """For each frame, the seconds of the low-energy run that contains it or ends at it; otherwise 0."""
    levels, durations = np.logaddexp.reduce(frames, axis=1), np.zeros(len(frames))
    floor, peak = np.quantile(levels, [0.05, 0.9])
    threshold = max(peak - config.pause_depth, floor + config.pause_noise_fraction * (peak - floor))
    is_pause = levels < min(threshold, peak - 1)
    for start, stop in np.flatnonzero(np.diff(is_pause, prepend=False, append=False)).reshape(-1, 2):
        durations[start : stop + 1] = (stop - start) * _FRAME_SECONDS
    return durations


def score_speaker_change(
    times: np.ndarray, frames: np.ndarray, estimate: float, config: DiarizationConfig
) -> np.ndarray:
    """For each frame, the score in nats of a speaker change there, given an `estimate` of its time.

    It is scaled by how well the two speakers are told apart under two-fold cross-validation.
    """
    before = frames[times < estimate - config.speaker_guard_seconds]
    after = frames[times > estimate + config.speaker_guard_seconds]
    if min(len(before), len(after)) < _MIN_FRAME_COUNT:
        return np.zeros(len(times))
    folds = list(zip(np.array_split(before, 2), np.array_split(after[::-1], 2), strict=True))
    contrasts = [
        _compare_speakers(test_before, *training).mean() - _compare_speakers(test_after, *training).mean()
        for training, (test_before, test_after) in zip(folds, folds[::-1], strict=True)
    ]
    ratios = _compare_speakers(frames, before, after)
    return max(np.mean(contrasts) / 2 - config.speaker_min_contrast, 0) * (ratios.cumsum() - ratios)


def _compare_speakers(frames: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each frame, from 1 if it resembles the frames `first` to -1 if it resembles `second`."""
    return np.tanh(
        (_compute_log_density(frames, first) - _compute_log_density(frames, second)) / _RATIO_SCALE
    )


def _compute_log_density(frames: np.ndarray, training_frames: np.ndarray) -> np.ndarray:
    cholesky = np.linalg.cholesky(np.cov(training_frames.T) + _VARIANCE_FLOOR * np.eye(_BAND_COUNT))
    whitened = np.linalg.solve(cholesky, (frames - training_frames.mean(axis=0)).T)
    return -np.square(whitened).sum(axis=0) / 2 - np.log(cholesky.diagonal()).sum()
