"""Pooling: the weighted mean, and its use on backends' scores."""

from collections.abc import Sequence

import numpy as np

from lidframe.components.fusion import BackendScores
from lidframe.engine.rows import Rows


class WeightedMean:
    """The running weighted mean of the rows in each of `group_count` groups.

    `column_count` is needed only if `compute` may be called before any `add`.
    """

    def __init__(self, group_count: int = 1, column_count: int = 0) -> None:
        #: Each group's total weight.
        self.weights = np.zeros(group_count)
        self._sums = np.zeros((group_count, column_count))

    def add(self, values: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> None:
        """Add (rows, columns) `values`, with a weight and a group index for each row."""
        if not self._sums.size:
            self._sums = np.zeros((len(self.weights), values.shape[1]))
        np.add.at(self._sums, groups, values * weights[:, None])
        np.add.at(self.weights, groups, weights)

    def compute(self) -> np.ndarray:
        """The (groups, columns) means. A group without weight has NaN."""
        return self._sums / np.where(self.weights > 0, self.weights, np.nan)[:, None]


def compute_mean(values: Sequence[np.ndarray] | Sequence[float], weights: Sequence[float]) -> np.ndarray:
    """The weighted mean of a few vectors or numbers, as a vector."""
    mean = WeightedMean()
    mean.add(np.reshape(values, (len(weights), -1)), np.asarray(weights), np.zeros(len(weights), int))
    return mean.compute()[0]


class ScorePool:
    """The mean of each backend's scores over each group's windows, weighted by seconds of speech."""

    def __init__(self, backends: Sequence[str], language_count: int, group_count: int = 1) -> None:
        # The last column is the in-set score.
        self._means = {name: WeightedMean(group_count, language_count + 1) for name in backends}

    def add(self, outputs: dict[str, Rows], groups: np.ndarray | None = None) -> None:
        """Add each backend's rows to `groups`; by default, to their utterances."""
        for name, rows in outputs.items():
            if len(rows):
                values = np.column_stack([rows.values, rows.in_set_scores])
                self._means[name].add(values, rows.seconds, rows.utterances if groups is None else groups)

    def compute_scores(self) -> BackendScores:
        means = list(self._means.values())
        return _collect_scores(means, np.max([mean.weights for mean in means], axis=0))


def pool_scores(
    scores: BackendScores, groups: np.ndarray, seconds: np.ndarray, weights: np.ndarray | float = 1
) -> BackendScores:
    """The weighted mean of each group's rows. Rows may overlap, so a group lasts at most its `seconds`."""
    all_values = np.dstack([scores.language_scores, scores.in_set_scores])
    means = [WeightedMean(len(seconds), all_values.shape[2]) for _ in all_values]
    for mean, values in zip(means, all_values, strict=True):
        is_scored = ~np.isnan(values[:, :-1]).all(axis=1)  # a backend may find no speech in a row
        mean.add(values[is_scored], (weights * is_scored)[is_scored], groups[is_scored])
    return _collect_scores(means, np.minimum(seconds, np.bincount(groups, scores.seconds)))


def _collect_scores(means: list[WeightedMean], seconds: np.ndarray) -> BackendScores:
    values = np.array([mean.compute() for mean in means])
    return BackendScores(values[:, :, :-1], values[:, :, -1], seconds)
