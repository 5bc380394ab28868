"""Error, EER, Cavg, Cprimary and Cllr, from log-likelihoods. docs/metrics.md has the definitions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lidframe.components.fusion import log_softmax
from lidframe.corpus.corpus import Corpus
from lidframe.corpus.utterance import Utterance
from lidframe.errors import LidframeError

OUT_OF_SET = -1
#: A constant row's ratios are 0 up to rounding, and must not be accepted.
_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Trials:
    """One system's scores on one test set. An utterance that couldn't be scored has a constant row."""

    corpus: Corpus
    languages: list[str]
    scores: np.ndarray  # (utterances, languages)
    seconds: np.ndarray | None = None
    in_set_scores: np.ndarray | None = None
    #: Below this in-set score, the answer is "unknown".
    threshold: float = -np.inf
    #: If False, only each row's highest score means something, so `error` is the only metric.
    has_scores: bool = True

    @cached_property
    def truth(self) -> np.ndarray:
        language_indices = {language: index for index, language in enumerate(self.languages)}
        return np.array([language_indices.get(u.language, OUT_OF_SET) for u in self.corpus], int)

    @cached_property
    def in_set(self) -> Trials:
        return self if (self.truth != OUT_OF_SET).all() else self.take(self.truth != OUT_OF_SET)

    @cached_property
    def is_target(self) -> np.ndarray:
        return np.equal(self.truth[:, None], np.arange(len(self.languages)))

    @cached_property
    def llrs(self) -> np.ndarray:
        """Detection log-likelihood ratios: each language against the mean of the others."""
        padded = np.pad(self.scores, [(0, 0), (1, 1)], constant_values=-np.inf)
        before = np.logaddexp.accumulate(padded, axis=1)[:, :-2]
        after = np.logaddexp.accumulate(padded[:, ::-1], axis=1)[:, ::-1][:, 2:]
        return np.asarray(self.scores - np.logaddexp(before, after) + np.log(len(self.languages) - 1))

    @property
    def unscored(self) -> np.ndarray:
        return np.equal(np.ptp(self.scores, axis=1), 0)

    def take(self, mask: np.ndarray) -> Trials:
        corpus = Corpus((self.corpus[index] for index in np.flatnonzero(mask).tolist()), self.corpus.name)
        seconds, in_set_scores = (None if a is None else a[mask] for a in (self.seconds, self.in_set_scores))
        return replace(
            self, corpus=corpus, scores=self.scores[mask], seconds=seconds, in_set_scores=in_set_scores
        )


def evaluate(scores: Any, truth: Sequence[str], languages: Sequence[str]) -> dict[str, Any]:
    """Measure any system's scores.

    Args:
        scores: (utterances, languages) log-likelihoods.
        truth: Each utterance's true language.
        languages: The labels of the columns.

    Returns:
        The metrics by name, as in results.json: `error`, `eer`, `cavg`, `cllr` and others. Rates are
        fractions.

    Example:
        >>> evaluate([[2, 0], [0, 1], [1, 0]], ["en", "es", "es"], ["en", "es"])["error"]
        0.25
    """
    scores = np.asarray(scores, float)
    if scores.shape != (len(truth), len(languages)) or not np.isfinite(scores).all():
        raise LidframeError(f"scores must be finite, and of shape {(len(truth), len(languages))}.")
    corpus = Corpus(Utterance(str(index), language) for index, language in enumerate(truth))
    return compute_metrics(Trials(corpus, list(languages), scores))


def compute_metrics(trials: Trials) -> dict[str, Any]:
    """Rates are fractions. Languages outside the set count only in `open_set_*`. An undefined one is None."""
    known = trials.in_set
    if not len(known.corpus) or len(known.languages) < 2:
        raise LidframeError(
            f"{trials.corpus.name}: scoring needs two languages, and an utterance in one of them."
        )
    present_languages = np.unique(known.truth)
    per_language = [
        compute_eer(known.llrs[:, k], known.is_target[:, k])
        for k in present_languages
        if len(present_languages) > 1
    ]
    values = {name: compute_balanced_mean(cost, known.truth) for name, cost in compute_costs(known).items()}
    error = values.pop("error")
    score_metrics = {
        "eer": compute_eer(known.llrs, known.is_target),
        **values,
        "mean_language_eer": float(np.mean(per_language)) if per_language else None,
        **(_compute_open_set_metrics(trials) if known is not trials else {}),
    }
    return {
        "error": error,
        **(score_metrics if trials.has_scores else dict.fromkeys(score_metrics)),
        "utterances": len(trials.corpus),
        "unscored": int(trials.unscored.sum()),
    }


def compute_costs(trials: Trials) -> dict[str, np.ndarray]:
    """Each in-set utterance's cost under the metrics that are averaged over languages."""
    true_scores = trials.scores[trials.is_target]
    best_nontarget_scores = np.where(trials.is_target, -np.inf, trials.scores).max(axis=1)
    miss, false_alarms = _compute_detection_errors(trials, trials.llrs > _TOLERANCE)
    miss_9, false_alarms_9 = _compute_detection_errors(trials, trials.llrs > np.log(9))
    return {
        "error": (true_scores <= best_nontarget_scores).astype(float),
        "cavg": (miss + false_alarms) / 2,
        "cprimary": (miss + false_alarms + miss_9 + 9 * false_alarms_9) / 2,
        "cllr": -log_softmax(trials.scores)[trials.is_target] / np.log(2),
    }


def compute_balanced_mean(values: np.ndarray, truth: np.ndarray) -> float:
    counts = np.bincount(truth)
    return float(np.mean(np.bincount(truth, values)[counts > 0] / counts[counts > 0]))


def compute_det_curve(scores: np.ndarray, is_target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Miss and false-alarm rates as the threshold rises through every distinct score."""
    values, levels = np.unique(np.round(scores.ravel(), 9), return_inverse=True)
    targets = np.bincount(levels, is_target.ravel(), len(values))
    return compute_error_rates(targets, np.bincount(levels) - targets)


def compute_error_rates(targets: np.ndarray, nontargets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the counts of each kind of trial at ascending scores, along the last axis."""
    below = [np.cumsum(np.insert(counts, 0, 0, axis=-1), axis=-1) for counts in (targets, nontargets)]
    miss, rejected = (counts / np.maximum(counts[..., -1:], 1e-300) for counts in below)
    return miss, 1 - rejected


def interpolate_eer(miss: np.ndarray, false_alarm: np.ndarray) -> float:
    return float(np.interp(0, miss - false_alarm, miss))


def compute_eer(scores: np.ndarray, is_target: np.ndarray) -> float:
    return interpolate_eer(*compute_det_curve(scores, is_target))


def _compute_detection_errors(trials: Trials, accepted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each utterance is missed, and the share of the test's other languages that accept it."""
    present_languages = trials.is_target.any(axis=0)
    false_alarms = (accepted & ~trials.is_target)[:, present_languages].sum(axis=1) / max(
        present_languages.sum() - 1, 1
    )
    return 1.0 - (accepted & trials.is_target).any(axis=1), false_alarms


def _compute_open_set_metrics(trials: Trials) -> dict[str, float]:
    known = trials.truth != OUT_OF_SET
    in_set_scores = (
        log_softmax(trials.scores).max(axis=1) if trials.in_set_scores is None else trials.in_set_scores
    )
    is_accepted_in_set = in_set_scores >= trials.threshold
    accepted = (trials.llrs > _TOLERANCE) & is_accepted_in_set[:, None]
    miss, false_alarms = _compute_detection_errors(trials, accepted)
    in_set_cost = compute_balanced_mean((0.5 * miss + 0.3 * false_alarms)[known], trials.truth[known])
    return {
        "open_set_cavg": in_set_cost + 0.2 * float(accepted[~known][:, trials.is_target.any(axis=0)].mean()),
        "open_set_eer": compute_eer(in_set_scores, known),
        "known_rejected": float(1 - is_accepted_in_set[known].mean()),
        "unknown_accepted": float(is_accepted_in_set[~known].mean()),
    }
