"""A language for each chunk, by Viterbi decoding of the chunks' scores."""

from collections.abc import Collection

import numpy as np

from lidframe.diarization.config import DiarizationConfig


def decode_languages(
    log_scores: np.ndarray, centres: np.ndarray, config: DiarizationConfig, confirmed: Collection[int] = ()
) -> np.ndarray:
    """A column of the (chunks, languages) `log_scores` for each chunk. `centres` are the chunks' times.

    The language with the least margin is removed and the path decoded again, until every language that isn't
    `confirmed` has a margin of at least the entry penalty.
    """
    log_scores = clip_scores(log_scores, config.max_chunk_penalty)
    gaps = np.diff(centres, prepend=-np.inf, append=np.inf)
    # Speech that two chunks share must count once.
    coverage = np.minimum(gaps / config.chunk_seconds, 1)
    weights = (coverage[:-1] + coverage[1:]) / 2
    weighted = log_scores * weights[:, None]
    penalties = config.transition_penalty / np.sqrt(np.maximum(gaps[:-1] / config.hop_seconds, 1))
    entry_penalty = config.entry_penalty + config.entry_penalty_per_doubling * np.log2(weights.sum())
    candidates = np.unique([*log_scores.argmax(axis=1), weighted.sum(axis=0).argmax(), *confirmed])
    while len(candidates) > 1:
        path = candidates[decode_viterbi(weighted[:, candidates], penalties)]
        candidates = np.unique(path)
        totals = np.array([weighted[path == column][:, candidates].sum(axis=0) for column in candidates])
        margins = totals.diagonal() - np.where(np.eye(len(candidates)), -np.inf, totals).max(axis=1)
        margins[np.isin(candidates, list(confirmed))] = np.inf
        if margins.min() >= entry_penalty:
            return path
        candidates = np.delete(candidates, margins.argmin())
    return np.full(len(log_scores), candidates[0])


def clip_scores(log_scores: np.ndarray, max_penalty: float) -> np.ndarray:
    """Each row minus its maximum, floored at `-max_penalty`, since even a confident chunk may be wrong."""
    return np.maximum(log_scores - log_scores.max(axis=-1, keepdims=True), -max_penalty)


def compute_margins(log_scores: np.ndarray) -> np.ndarray:
    """For each row, the log odds of its best language against all the others."""
    ordered = np.sort(log_scores, axis=1)
    return ordered[:, -1] - np.logaddexp.reduce(ordered[:, :-1], axis=1)


def decode_viterbi(scores: np.ndarray, transition_penalties: np.ndarray) -> np.ndarray:
    """The path that maximises the sum of (time, state) `scores` minus the penalty of each state change."""
    backpointers = np.empty(scores.shape, np.int32)
    totals, states = np.zeros(scores.shape[1]), np.arange(scores.shape[1])
    for time, (row, penalty) in enumerate(zip(scores, transition_penalties, strict=True)):
        best_state = totals.argmax()
        transition_total = totals[best_state] - penalty
        backpointers[time] = np.where(totals >= transition_total, states, best_state)
        totals = np.maximum(totals, transition_total) + row
    path = [totals.argmax()]
    for previous_states in backpointers[:0:-1]:
        path.append(previous_states[path[-1]])
    return np.array(path[::-1])
