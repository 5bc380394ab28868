"""From backend scores to a language: candidates, priors, open-set rejection and minimum confidence."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict

import numpy as np

from lidframe.components.fusion import BackendScores, Fusion, log_softmax
from lidframe.corpus.languages import find_language, match_language
from lidframe.diarization.interfaces import LanguageDecision
from lidframe.engine.pooling import compute_mean
from lidframe.errors import LidframeError
from lidframe.inference.result import UNKNOWN, Identification


class Choices(TypedDict, total=False):
    """How to decide. Every way of identifying takes these keywords."""

    #: The candidate languages. Probabilities are renormalised over them.
    languages: Sequence[str] | None
    #: Prior probabilities. The candidates that are left out share the remainder.
    priors: Mapping[str, float] | None
    #: Answer "unknown", at the cost of rejecting this fraction of speech in known languages.
    open_set: float | None
    #: Answer "unsure" below this probability.
    min_confidence: float | None
    #: The seconds of speech that are sampled from a long recording; `math.inf` for all. Not for streams.
    budget: float | None


class DecisionRule:
    """Validates the choices once, and applies them to any scores. It is the diarizer's `Classifier`."""

    def __init__(
        self,
        fusion: Fusion,
        languages: Sequence[str] | None = None,
        priors: Mapping[str, float] | None = None,
        open_set: float | None = None,
        min_confidence: float | None = None,
    ) -> None:
        self.fusion, labels = fusion, fusion.languages_
        names = languages.split(",") if isinstance(languages, str) else languages
        #: The candidates.
        self.languages = list(dict.fromkeys(match_language(name, labels) for name in names or []) or labels)
        self._columns = [labels.index(language) for language in self.languages]
        self._is_out_of_set = np.ones(len(labels), bool)
        self._is_out_of_set[self._columns] = False
        self._log_priors = _compute_log_priors(priors or {}, self.languages, labels)
        self._min_confidence = validate_fraction("the minimum confidence", min_confidence or 0)
        self._rejection_rate = validate_fraction("the open-set rate", open_set or 0)
        # Speech is out of set if a non-candidate beats all the candidates by these odds.
        odds = np.inf if open_set == 0 else fusion.out_of_set_odds / len(self.languages) ** 0.5
        self._out_of_set_margin = np.log(odds)

    def compute_log_scores(self, scores: BackendScores) -> np.ndarray:
        """(rows, the model's languages) log-likelihoods plus log priors. Non-candidates get a penalty."""
        offsets = np.full(len(self._is_out_of_set), -min(self._out_of_set_margin / 2, 1e3))
        offsets[self._columns] = self._log_priors - self._log_priors.max()
        return self.fusion.compute_log_likelihoods(scores) + offsets

    def decide_languages(self, scores: BackendScores) -> list[LanguageDecision]:
        """One decision for each row."""
        log_likelihoods = self.fusion.compute_log_likelihoods(scores)
        posteriors = self._compute_posteriors(log_likelihoods)
        rejections = self._detect_out_of_set(log_likelihoods, scores)
        return [
            LanguageDecision(None if is_rejected else self.languages[row.argmax()], seconds, row)
            for row, seconds, is_rejected in zip(posteriors, scores.seconds.tolist(), rejections, strict=True)
        ]

    def compute_confidences(self, scores: BackendScores, languages: Sequence[str | None]) -> list[float]:
        """The probability of each row's language. For None, that of any language but the best candidate."""
        log_likelihoods = self.fusion.compute_log_likelihoods(scores)
        posteriors = self._compute_posteriors(log_likelihoods)
        out_of_set = 1 - np.exp(log_likelihoods[:, self._columns].max(axis=1))
        return [
            float(out_of_set[row] if language is None else posteriors[row, self.languages.index(language)])
            for row, language in enumerate(languages)
        ]

    def build_result(self, decisions: Iterable[LanguageDecision]) -> Identification:
        """The result for a recording whose speech consists of these `decisions`."""
        totals = sorted(merge_decisions(decisions), key=lambda total: -total.seconds)
        if not totals:
            return Identification(None, reason="no speech")
        seconds, language = sum(total.seconds for total in totals), totals[0].language
        shares = {total.language or UNKNOWN: total.seconds / seconds for total in totals}
        means = compute_mean([total.probabilities for total in totals], list(shares.values()))
        probabilities = {
            self.languages[index]: float(means[index]) for index in (-means).argsort(stable=True)
        }
        if language is None:
            return Identification(None, probabilities, "unknown", seconds, shares=shares)
        if probabilities[language] < self._min_confidence:
            return Identification(None, probabilities, "unsure", seconds, shares=shares)
        return Identification(language, probabilities, None, seconds, shares=shares)

    def _compute_posteriors(self, log_likelihoods: np.ndarray) -> np.ndarray:
        return np.exp(log_softmax(log_likelihoods[:, self._columns] + self._log_priors))

    def _detect_out_of_set(self, log_likelihoods: np.ndarray, scores: BackendScores) -> np.ndarray:
        fusion, rate, candidates = self.fusion, self._rejection_rate, log_likelihoods[:, self._columns]
        if rate and not fusion.is_calibrated:
            exponent = fusion.open_set_exponent / len(self.languages) ** fusion.open_set_decay
            return candidates.max(axis=1) < exponent * np.log(rate)
        best_other = log_likelihoods[:, self._is_out_of_set].max(axis=1, initial=-np.inf)
        is_rejected = best_other - np.logaddexp.reduce(candidates, axis=1) > self._out_of_set_margin
        if rate:
            is_rejected |= fusion.compute_in_set_scores(scores) < fusion.get_rejection_threshold(rate)
        return is_rejected


def merge_decisions(decisions: Iterable[LanguageDecision]) -> list[LanguageDecision]:
    """One decision for each language, with its total duration and its mean probabilities over time."""
    groups = defaultdict(list)
    for decision in decisions:
        if decision.seconds > 0:
            groups[decision.language].append(decision)
    merged = []
    for language, group in groups.items():
        _, durations, probabilities = zip(*group, strict=True)
        merged.append(LanguageDecision(language, sum(durations), compute_mean(probabilities, durations)))
    return merged


def validate_fraction(description: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise LidframeError(f"{description} is {value:g}; it should be a fraction from 0 to 1, such as 0.05.")
    return value


def _compute_log_priors(priors: Mapping[str, float], candidates: list[str], labels: list[str]) -> np.ndarray:
    by_label: dict[str, float] = {}
    for name, prior in priors.items():
        if (label := find_language(name, candidates) or match_language(name, labels)) in by_label:
            raise LidframeError(f"the priors name {label} twice.")
        by_label[label] = prior
    weights = np.array([by_label.get(language, np.nan) for language in candidates], float)
    is_missing = np.array([language not in by_label for language in candidates])
    if is_missing.any():
        weights[is_missing] = (1 - weights[~is_missing].sum()) / is_missing.sum()
    if not (np.isfinite(weights).all() and weights.min() > -1e-9 and weights.sum() > 0):
        raise LidframeError(
            "priors can't be negative, or add up to more than 1 unless every language has one."
        )
    return np.log(np.maximum(weights, 1e-300))
