"""Hyperparameter selection for projections, by a classifier's error on held-out speakers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import lidframe
from lidframe_plugins.backends.svm import Svm

#: Cross-validation stops once this many vectors have been held out.
_MIN_HELD_OUT_VECTORS = 1500
_MAX_VECTORS = 3000
#: A decision within about this margin of the boundary counts as a fractional error.
_SOFT_ERROR_MARGIN = 0.1


class ProjectedSplit(NamedTuple):
    """Training and held-out vectors under one candidate projection."""

    Y: np.ndarray
    labels: np.ndarray
    Y_dev: np.ndarray
    labels_dev: np.ndarray


def score_candidates(
    fit_candidates: Callable[[Any, np.ndarray], Iterable[np.ndarray]],
    metrics: Sequence[Callable[[ProjectedSplit], float]],
    splits: Iterable[tuple[Any, np.ndarray, Any, np.ndarray]],
) -> np.ndarray:
    """Return (metrics, candidates) scores averaged over `splits`. `fit_candidates` yields each one's axes."""
    scores = []
    for X, labels, X_dev, labels_dev in splits:
        train_indices, dev_indices = (
            subsample_by_class(labels, _MAX_VECTORS),
            subsample_by_class(labels_dev, _MAX_VECTORS),
        )
        X_train, X_held_out = X[train_indices], X_dev[dev_indices]
        projections = (
            ProjectedSplit(X_train @ W.T, labels[train_indices], X_held_out @ W.T, labels_dev[dev_indices])
            for W in fit_candidates(X, labels)
        )
        scores.append([[metric(projection) for metric in metrics] for projection in projections])
    return np.mean(scores, axis=0).T


def iter_tuning_splits(
    X: Any, labels: np.ndarray, classes: np.ndarray, speakers: Any, dev: Any, seed: int
) -> Iterator[tuple[Any, np.ndarray, Any, np.ndarray]]:
    """Yield training and held-out vectors and labels: `dev` if given, else each third of the speakers."""
    if dev is not None:
        yield X, labels, dev[0], np.searchsorted(classes, dev[1])
        return
    folds, held_out_count = lidframe.assign_folds(labels, speakers, seed=seed).row_folds, 0
    for fold in range(folds.max() + 1):
        if held_out_count < _MIN_HELD_OUT_VECTORS and (is_held_out := folds == fold).any():
            yield X[~is_held_out], labels[~is_held_out], X[is_held_out], labels[is_held_out]
            held_out_count += is_held_out.sum()
    if not held_out_count:
        yield X, labels, X, labels


def subsample_by_class(labels: np.ndarray, max_rows: int) -> np.ndarray:
    """Return the indices of about `max_rows` rows: equally many per language, evenly spaced."""
    if len(labels) <= max_rows:
        return np.arange(len(labels))
    groups = [np.flatnonzero(labels == k) for k in np.unique(labels)]
    rows_per_class = max(max_rows // len(groups), 2)
    return np.sort(np.concatenate([rows[:: -(-len(rows) // rows_per_class)] for rows in groups]))


def compute_soft_error(projected: ProjectedSplit) -> float:
    """Return an RBF SVM's held-out error, smoothed near the boundary to reduce variance and break ties."""
    Y, labels, Y_dev, labels_dev = projected
    if not Y.shape[1]:
        return 1.0
    scores = Svm(kernel="rbf").fit(Y, labels).language_scores(Y_dev)
    is_target = labels_dev[:, None] == np.arange(scores.shape[1])
    margins = scores[is_target] - np.where(is_target, -np.inf, scores).max(axis=1)
    errors = (1 - np.tanh(margins / _SOFT_ERROR_MARGIN)) / 2
    return float(np.mean([errors[labels_dev == k].mean() for k in np.unique(labels_dev)]))
