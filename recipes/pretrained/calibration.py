"""Fitting the options of the default model's `fusion` on held-out scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from langcodes import Language
from scipy.optimize import minimize

from lidframe import Fusion
from lidframe.components.fusion import BackendScores
from lidframe.diarization.decoding import compute_margins

BACKENDS = ["whisper-head", "phone-lm", "lda-cosine", "frame-cosine", "shallow-cosine"]
#: The indices of the backends that each early exit fuses, and of those that the full depth does.
_EXIT_INPUTS, _FULL_INPUTS = ([4], [1, 3, 4]), [0, 1, 2]
#: An exit's threshold is the lowest at which it adds an error to at most this fraction of the trials.
_MAX_EXIT_ERROR_RATE = 0.003
#: Each threshold's floor, for what the trials lack: languages for which only Whisper's own classifier has
#: evidence, and non-native speech, which the first exit may take for the speaker's native language.
_MIN_EXIT_LOG_ODDS = 5.5, 2.0
#: The prior: nats for each tenfold of speakers above ten million, and more for English, which most of its
#: speakers speak with the accent of another language.
_NATS_PER_DECADE, _ENGLISH_NATS = 0.4, 1.0
#: As many nats are subtracted for each tenfold below this count: constructed and ancient languages are rare.
_MIN_SPEAKER_COUNT = 100_000
#: The fraction of the learnt backends' scores that are masked, so that the fusion also suits a language
#: without text or without clips.
_MASKED_FRACTION = 0.1


def compute_offsets(languages: Sequence[str]) -> dict[str, float]:
    offsets = {}
    for language in languages:
        speaker_count = Language.get(language).speaking_population() or _MIN_SPEAKER_COUNT  # 0 is unknown
        decades = np.log10(speaker_count / np.clip(speaker_count, _MIN_SPEAKER_COUNT, 1e7))
        offset = _NATS_PER_DECADE * decades + _ENGLISH_NATS * (language == "en")
        if abs(offset) >= 0.15:
            offsets[language] = round(float(offset), 1)
    return offsets


def compute_log_posteriors(
    options: dict[str, Any], scores: BackendScores, languages: Sequence[str]
) -> np.ndarray:
    return Fusion(**options).initialize_state(languages, BACKENDS).compute_log_likelihoods(scores)


def fit_fusion_options(
    scores: BackendScores, labels: np.ndarray, trial_weights: np.ndarray, languages: Sequence[str]
) -> dict[str, Any]:
    """The options that minimise the weighted cross-entropy of the true `labels`, which index `languages`."""
    offsets = compute_offsets(languages)
    masked = scores.language_scores.copy()
    lacks_text, lacks_clips = np.random.default_rng(0).random(masked[:2].shape) < _MASKED_FRACTION
    masked[1, lacks_text], masked[2:, lacks_clips] = np.nan, np.nan
    # A language that a backend lacks, and that has no trials, would only lower its missing score.
    is_unscored = np.isnan(scores.language_scores).all(axis=1).any(axis=0)
    columns = np.union1d(np.flatnonzero(~is_unscored), labels)
    masked_scores = BackendScores(masked[:, :, columns], scores.in_set_scores, scores.seconds)
    candidates, true_columns = [languages[column] for column in columns], np.searchsorted(columns, labels)

    def fit_weights(inputs: list[int], fixed: dict[str, Any]) -> dict[str, Any]:
        """The weights of `inputs` and, if none is `fixed`, the other options, scaled for equal effect."""

        def build_options(parameters: np.ndarray) -> dict[str, Any]:
            weights = np.zeros(len(BACKENDS))
            weights[inputs] = np.exp(parameters[: len(inputs)])
            if fixed:
                return fixed | {"weights": weights.tolist()}
            half_seconds, doubt = np.exp(parameters[-2:]).tolist()
            return {
                "weights": weights.tolist(),
                # The three cosines share a scale.
                "missing_scores": (parameters[-5:-2] * [3, 4, 0.2])[[0, 1, 2, 2, 2]].tolist(),
                "half_seconds": half_seconds,
                "doubt": doubt,
                "offsets": offsets,
            }

        def compute_loss(parameters: np.ndarray) -> float:
            log_posteriors = compute_log_posteriors(build_options(parameters), masked_scores, candidates)
            return -np.average(log_posteriors[np.arange(len(labels)), true_columns], weights=trial_weights)

        initial = [[-0.7, -1, 2, 2, 2][index] for index in inputs] + ([] if fixed else [-1, -1, 1, -1, -3])
        bounds = [(-5, 5)] * (len(initial) - 1) + [(-5, 5) if fixed else (-6, -1)]
        return build_options(minimize(compute_loss, initial, bounds=bounds, options={"ftol": 1e-5}).x)

    options = fit_weights(_FULL_INPUTS, {})
    log_posteriors = compute_log_posteriors(options, scores, languages)
    is_correct, exit_weights, thresholds = log_posteriors.argmax(axis=1) == labels, [], []
    for inputs, threshold in zip(_EXIT_INPUTS, _MIN_EXIT_LOG_ODDS, strict=True):
        exit_options = fit_weights(inputs, options)
        fused = Fusion(**exit_options).initialize_state(languages, BACKENDS).fuse_scores(scores)
        margins, is_new_error = compute_margins(fused), is_correct & (fused.argmax(axis=1) != labels)
        while np.average(is_new_error & (margins >= threshold), weights=trial_weights) > _MAX_EXIT_ERROR_RATE:
            threshold += 0.25
        exit_weights.append(exit_options["weights"])
        thresholds.append(threshold)
    exits = {"exit_weights": exit_weights, "exit_log_odds": thresholds}
    return options | _fit_open_set_curve(log_posteriors, labels) | exits


def _fit_open_set_curve(log_posteriors: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Fit the quantiles of the best posterior among random candidates that include the true language."""
    rng, rates, points = np.random.default_rng(0), np.array([0.02, 0.05, 0.1]), []
    for candidate_count in (2, 5, 12, 30):
        is_candidate = rng.random(log_posteriors.shape) < (candidate_count - 1) / log_posteriors.shape[1]
        is_candidate[np.arange(len(labels)), labels] = True
        best = np.where(is_candidate, log_posteriors, -np.inf).max(axis=1)
        points.append((candidate_count, np.mean(np.quantile(best, rates) / np.log(rates))))
    slope, intercept = np.polyfit(*np.log(points).T, 1).tolist()
    return {"open_set_exponent": float(np.exp(intercept)), "open_set_decay": max(-slope, 0.0)}
