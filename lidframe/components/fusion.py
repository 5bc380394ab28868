"""Calibration and fusion: raw scores of one or more backends to log-likelihoods.

    l = d / (d + τ) · Σ_i a_i s_i + b

for `d` seconds of speech, with one scale `a_i` an input and one offset in `b` a language. Until it is
calibrated, τ may grow with the scores' entropy: on little speech, only a large margin is reliable.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from lidframe.components.base import Chart, Component, Kind
from lidframe.components.options import option
from lidframe.errors import LidframeError

_QUANTILES = np.linspace(0, 1, 201)


@dataclass(frozen=True)
class BackendScores:
    """The backends' raw scores on some rows. NaN marks a row or a language that a backend didn't score."""

    language_scores: np.ndarray  # (inputs, rows, languages)
    in_set_scores: np.ndarray  # (inputs, rows), higher for the languages that a backend was trained on
    seconds: np.ndarray  # (rows,) of speech

    @classmethod
    def concatenate(cls, parts: Sequence[BackendScores]) -> BackendScores:
        return cls(
            np.concatenate([part.language_scores for part in parts], axis=1),
            np.concatenate([part.in_set_scores for part in parts], axis=1),
            np.concatenate([part.seconds for part in parts]),
        )

    def take(self, rows: np.ndarray) -> BackendScores:
        return BackendScores(self.language_scores[:, rows], self.in_set_scores[:, rows], self.seconds[rows])


class Fusion(Component):
    """Calibrate one system, or fuse several, by logistic regression on held-out speakers."""

    takes: ClassVar[Kind] = "scores"
    gives: ClassVar[Kind] = "scores"
    pretrained: ClassVar[bool] = True
    state_version: ClassVar[int] = 2

    offset_penalty: float = option(30.0, "How firmly each language's offset is held at 0.", ge=0)
    doubt: float = option(
        0.03, "Probability spread over all languages at 1 s of speech; it falls with the square.", ge=0, lt=1
    )
    half_seconds: float = option(
        1.0, "Seconds of speech at which scores count half. Training starts from this, and fits it.", gt=0
    )
    hesitation: float = option(
        0.0, "Until it is trained, half_seconds is multiplied by exp(this × the scores' entropy).", ge=0, le=5
    )
    weights: Sequence[float] | None = option(
        None, "One for each input's raw scores. Only their common scale is then learnt."
    )
    exit_weights: Sequence[Sequence[float]] = option(
        (), "Until it is trained, early exits: for each, `weights` with 0 for the inputs that it doesn't run."
    )
    exit_log_odds: Sequence[float] = option(
        (), "For each early exit, the best language's log odds at which inference stops there."
    )
    missing_scores: Sequence[float] | None = option(
        None, "For each input, its raw score for a language that it lacks. By default, its mean likelihood."
    )
    offsets: Mapping[str, float] | None = option(
        None, "Until it is trained, nats added to these languages' scores, as a prior."
    )
    enrollment_offset: float = option(
        0.0,
        "Nats added to an enrolled language's score, times 1 minus its clips' highest mean posterior.",
    )
    out_of_set_odds: float = option(
        28.0, "Answer `unknown` if another language beats all n candidates by these odds over √n.", gt=0
    )
    open_set_exponent: float = option(
        1.0,
        "Until it is trained, `open_set` r rejects a best probability under r ^ (this / n ^ decay).",
        gt=0,
    )
    open_set_decay: float = option(0.0, "That decay, for n candidate languages.", ge=0)

    def initialize_state(self, languages: Sequence[str], inputs: Sequence[str]) -> Self:
        """Initialise the state so that raw scores count as log-likelihoods, as a pretrained backend's do.

        Args:
            languages: The labels, in the order of the scores' columns.
            inputs: The names of the backends, in the order of the scores' first axis.

        Returns:
            This fusion, ready to use or to `calibrate`.
        """
        self.languages_ = list(languages)
        self.inputs_ = list(inputs)
        for weights in [*self.exit_weights, *([] if self.weights is None else [self.weights])]:
            if len(weights) != len(inputs) or min(weights) < 0 or not any(weights):
                raise LidframeError(
                    f"the weights {list(weights)} should be one number for each of {', '.join(inputs)}: "
                    "none negative, and not all 0."
                )
        if len(self.exit_log_odds) != len(self.exit_weights):
            raise LidframeError("exit_log_odds should have one number for each list in exit_weights.")
        if self.missing_scores is not None and len(self.missing_scores) != len(inputs):
            raise LidframeError(f"missing_scores should be one number for each of {', '.join(inputs)}.")
        self.is_calibrated_ = False
        self.scales_ = np.array(self.weights or [1 / len(inputs)] * len(inputs), float)
        self.offsets_ = np.array([(self.offsets or {}).get(language, 0.0) for language in languages])
        self.half_seconds_ = self.half_seconds
        self.longest_seconds_ = float(np.finfo(np.float32).max)
        self.familiarity_weights_ = np.zeros(len(inputs))
        self.familiarity_quantiles_: np.ndarray | None = None
        return self

    def add_languages(self, confusions: Mapping[str, np.ndarray]) -> None:
        """Add languages. `confusions` has the mean posteriors over `languages_` of each one's clips.

        It gets the prior of the languages that it is confused with, so that it competes with them on equal
        terms. It gets more unless it is a variety of one of them, since the user expects to meet it.
        The early exits are removed, because their thresholds don't hold for means of a few clips.
        """
        self.exit_weights = self.exit_log_odds = ()
        offsets = dict(zip(self.languages_, self.offsets_, strict=True))
        for language, posteriors in confusions.items():
            offsets[language] = posteriors @ self.offsets_ + self.enrollment_offset * (1 - posteriors.max())
        self.languages_ = sorted(offsets)
        self.offsets_ = np.array([offsets[language] for language in self.languages_])

    @property
    def is_calibrated(self) -> bool:
        """Whether `calibrate` has fitted it on held-out speech."""
        return self.is_calibrated_

    def calibrate(self, scores: BackendScores, labels: np.ndarray, is_full_length: np.ndarray) -> Self:
        """Learn the scales, the offsets and the effect of duration, after `initialize_state`.

        Args:
            scores: The backends' raw scores on rows that they weren't trained on.
            labels: (rows,) indices of the true languages.
            is_full_length: (rows,) true where a row isn't a short crop.

        Returns:
            This fusion.
        """
        from scipy.optimize import minimize

        # One scale is learnt for each row of `mixing`.
        mixing = np.array([self.weights], float) if self.weights else np.eye(len(self.inputs_))
        features = np.tensordot(mixing, self.centre_scores(scores.language_scores), 1)
        scale_count, row_count, language_count = features.shape
        deviations = np.maximum(features.std(axis=(1, 2)), 1e-12)
        features /= deviations[:, None, None]
        counts = np.bincount(labels, minlength=language_count)
        row_weights = row_count / np.count_nonzero(counts) / counts[labels]
        # Platt's soft targets keep a separable held-out set from sending the scale to infinity.
        targets = (np.eye(language_count)[labels] * row_count + 1 / language_count) / (row_count + 1)
        median_seconds = np.median(scores.seconds)

        def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            scales, offsets, log_half = parameters[:scale_count], parameters[scale_count:-1], parameters[-1]
            duration_weights = _weigh_duration(scores.seconds, np.exp(log_half))
            median_weight = _weigh_duration(median_seconds, np.exp(log_half))
            relative_weights = (duration_weights / median_weight)[:, None]
            fused = np.tensordot(scales, features, 1) * relative_weights
            log_posteriors = log_softmax(fused + offsets)
            residuals = (np.exp(log_posteriors) - targets) * row_weights[:, None]
            log_half_change = log_half - np.log(self.half_seconds)
            penalty = 0.01 * scales @ scales + self.offset_penalty * offsets @ offsets + log_half_change**2
            gradient = [
                np.einsum("inl,nl->i", features, residuals * relative_weights) + 0.01 * scales,
                residuals.sum(axis=0) + self.offset_penalty * offsets,
                [(residuals * fused).sum(axis=1) @ (duration_weights - median_weight) + log_half_change],
            ]
            loss = penalty / 2 - row_weights @ (targets * log_posteriors).sum(axis=1)
            return loss, np.concatenate(gradient)

        # A language that was never held out would only be pushed down by its offset.
        offset_bounds = (None, None) if counts.all() else (0, 0)
        bounds = [(1e-2, None)] * scale_count + [offset_bounds] * language_count + [(-5, 5)]
        initial = np.concatenate([np.ones(scale_count) / scale_count, np.zeros(language_count + 1)])
        best = minimize(
            compute_loss, initial, jac=True, bounds=bounds, options={"ftol": 1e-14, "gtol": 1e-8}
        ).x
        self.is_calibrated_ = True
        self.half_seconds_ = float(np.exp(best[-1]))
        median_weight = _weigh_duration(median_seconds, self.half_seconds_)
        self.scales_ = (best[:scale_count] / deviations) @ mixing / median_weight
        self.offsets_ = best[scale_count:-1]
        self.longest_seconds_ = float(scores.seconds.max())
        self._fit_in_set_scores(scores.take(is_full_length) if is_full_length.any() else scores)
        return self

    def compute_log_likelihoods(self, scores: BackendScores) -> np.ndarray:
        """The (rows, languages) log-likelihoods of these raw `scores`. A row without speech is flat."""
        fused = self.fuse_scores(scores)
        smoothing = np.clip(self.doubt / np.maximum(scores.seconds, 0.5)[:, None] ** 2, 1e-300, 0.5)
        smoothed = np.logaddexp(log_softmax(fused) + np.log1p(-smoothing), np.log(smoothing / fused.shape[1]))
        return np.where(scores.seconds[:, None] > 0, smoothed, 0.0)

    def fuse_scores(self, scores: BackendScores) -> np.ndarray:
        """The (rows, languages) log-likelihoods, unnormalised and before `doubt` is applied."""
        # Confidence stops growing at the longest duration that was calibrated on.
        seconds, half_seconds = np.minimum(scores.seconds, self.longest_seconds_), self.half_seconds_
        fused = np.tensordot(self.scales_, self.centre_scores(scores.language_scores), 1)
        if self.hesitation and not self.is_calibrated:
            log_posteriors = log_softmax(fused)
            entropy = -(np.exp(log_posteriors) * log_posteriors).sum(axis=1)
            half_seconds = half_seconds * np.exp(self.hesitation * entropy)
        return fused * _weigh_duration(seconds, half_seconds)[:, None] + self.offsets_

    def compute_in_set_scores(self, scores: BackendScores) -> np.ndarray:
        """For each row of `scores`, a number that is higher for the languages that were learnt.

        It fuses the backends' in-set scores. Without any, it is the log of the highest posterior.
        """
        if not self.familiarity_weights_.any():
            return self.compute_log_likelihoods(scores).max(axis=1)
        return self.familiarity_weights_ @ np.nan_to_num(scores.in_set_scores)

    def get_rejection_threshold(self, rate: float) -> float:
        """The in-set score below which the fraction `rate` of held-out speech in known languages fell."""
        if self.familiarity_quantiles_ is None:
            raise LidframeError("rejecting unknown languages needs a model trained with held-out speech.")
        return float(np.interp(rate, _QUANTILES, self.familiarity_quantiles_)) if rate else -np.inf

    def centre_scores(self, scores: np.ndarray) -> np.ndarray:
        """Fill in the languages that an input lacks. An input that scored none of a row's is flat there."""
        is_missing = np.isnan(scores)
        if is_missing.any():
            counts = (~is_missing).sum(axis=2, keepdims=True)
            if self.missing_scores is None:
                log_total = np.logaddexp.reduce(np.where(is_missing, -np.inf, scores), axis=2, keepdims=True)
                fill = log_total - np.log(np.maximum(counts, 1))
            else:
                fill = np.reshape(self.missing_scores, (-1, 1, 1))
            scores = np.where(is_missing, np.where(counts, fill, 0.0), scores)
        return scores - scores.mean(axis=2, keepdims=True)

    def charts(self) -> list[Chart]:
        if len(self.inputs_) < 2:
            return []
        return [Chart("Weight of each input's raw scores", self.inputs_, self.scales_.tolist())]

    @classmethod
    def upgrade_options(cls, options: dict[str, Any], version: int) -> dict[str, Any]:
        """Version 1 had no options for these values."""
        return {"out_of_set_odds": 28.0, "open_set_exponent": 1.5, "open_set_decay": 0.28} | options

    def upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return state | {"is_calibrated_": state["familiarity_quantiles_"] is not None}

    def _fit_in_set_scores(self, scores: BackendScores) -> None:
        deviations = np.nan_to_num(scores.in_set_scores).std(axis=1)
        self.familiarity_weights_ = np.divide(
            1, deviations, out=np.zeros_like(deviations), where=deviations > 0
        )
        self.familiarity_quantiles_ = np.quantile(self.compute_in_set_scores(scores), _QUANTILES)


def log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = scores - scores.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def _weigh_duration(seconds: np.ndarray, half_seconds: np.ndarray | float) -> np.ndarray:
    return seconds / (seconds + half_seconds)
