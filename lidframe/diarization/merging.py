"""Merging the decoded languages that the scores don't separate.

Similar languages win alternate chunks, and a weak model makes the same error on all of one speaker. Neither
should appear as a second language.
"""

from collections.abc import Collection

import numpy as np

from lidframe.components.fusion import BackendScores
from lidframe.diarization.config import DiarizationConfig
from lidframe.diarization.interfaces import Classifier, IntervalScorer, LanguageDecision


def merge_similar_languages(
    scores: BackendScores,
    seconds: np.ndarray,
    chunk_count: int,
    confirmed: Collection[int],
    scorer: IntervalScorer,
    classifier: Classifier,
    config: DiarizationConfig,
) -> list[LanguageDecision]:
    """Cluster the rows of `scores` agglomeratively, and return the decision on each row's cluster.

    Args:
        scores, seconds: The scores and the duration of each decoded language's speech.
        chunk_count: The number of chunks that were decoded. More chunks make a false language likelier.
        confirmed: The columns of languages that need only `merge_min_contrast`.
        scorer, classifier, config: As for `LanguageDiarizer`.
    """
    effective_count = min(chunk_count, seconds.sum() / config.chunk_seconds, config.merge_max_chunk_count)
    min_gain = config.merge_gain_per_doubling * np.log2(2 + 2 * effective_count)
    clusters = np.arange(len(seconds))
    while True:
        pooled = scorer.pool_scores(scores, clusters, np.bincount(clusters, seconds), seconds)
        if not clusters.any():
            break
        log_scores = classifier.compute_log_scores(pooled)
        log_likelihoods = classifier.fusion.compute_log_likelihoods(pooled)
        best_columns = log_scores.argmax(axis=1)
        # margins[i, j]: on the speech of cluster i, its own language's margin over that of cluster j.
        margins = log_scores.max(axis=1, keepdims=True) - log_scores[:, best_columns]
        min_margins = np.maximum(min_gain * config.chunk_seconds / pooled.seconds, config.merge_min_margin)
        min_margins[np.isin(best_columns, list(confirmed))] = 0
        score_ranges = log_likelihoods.max(axis=1) - np.median(log_likelihoods, axis=1)
        thresholds = np.maximum(config.merge_min_contrast * score_ranges, min_margins) + 1e-9
        separations = np.where(np.eye(len(margins)), np.inf, margins / thresholds[:, None])
        if separations.min() >= 1:
            break
        source, target = np.unravel_index(separations.argmin(), separations.shape)
        clusters = np.unique(np.where(clusters == source, target, clusters), return_inverse=True)[1]
    decisions = classifier.decide_languages(pooled)
    return [decisions[cluster] for cluster in clusters]
