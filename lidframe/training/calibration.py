"""Fitting a system's calibration on rows that its backends were not fitted on."""

from collections.abc import Mapping

import numpy as np

from lidframe.components.fusion import Fusion
from lidframe.corpus.utterance import TARGET
from lidframe.engine.pooling import ScorePool
from lidframe.engine.rows import ORIGINAL, Rows


def fit_calibration(fusion: Fusion, held_out: Mapping[str, Rows], labels: Mapping[str, np.ndarray]) -> None:
    """Fit an initialized `fusion` on each backend's held-out scores. `labels` are indexed by utterance."""
    ids = np.unique(np.concatenate([rows.ids for rows in held_out.values()]))
    pool = ScorePool(list(held_out), len(fusion.languages_), len(ids))
    for backend, rows in held_out.items():
        pool.add({backend: rows}, np.searchsorted(ids, rows.ids))
    true_labels = np.searchsorted(fusion.languages_, labels["y"][ids["utterance"]])
    is_selected = labels["domains"][ids["utterance"]] == TARGET
    if len(np.unique(true_labels[is_selected])) < len(np.unique(true_labels)):
        is_selected[:] = True  # there is no target domain, or it lacks a language
    fusion.calibrate(
        pool.compute_scores().take(is_selected),
        true_labels[is_selected],
        ids["variant"][is_selected] == ORIGINAL,
    )
