"""The labels and folds of a training set's rows. A row inherits both from its window."""

from functools import cached_property, partial

import numpy as np

from lidframe.corpus.corpus import Corpus
from lidframe.corpus.folds import assign_folds
from lidframe.engine.rows import CROP, ORIGINAL

FOLD_COUNT = 3
#: The extra fold for stages that are fitted once. It overlaps the others.
HOLDOUT = FOLD_COUNT
#: It is one of this many folds, or of fewer if none of those has every language.
_MAX_HOLDOUT_FOLD_COUNT = 6


def build_label_columns(corpus: Corpus) -> dict[str, np.ndarray]:
    """The labels for `fit`, by utterance. Without a speaker id, each recording is one speaker."""
    recording_indices = _index_recordings(corpus)
    return {
        "y": np.array([u.language for u in corpus]),
        "domains": np.array([u.domain for u in corpus]),
        "speakers": np.array(
            [u.speaker or f"recording {index}" for u, index in zip(corpus, recording_indices, strict=True)]
        ),
    }


def _encode_windows(ids: np.ndarray) -> np.ndarray:
    """One integer for each window, shared by its copies and crops."""
    return ids["utterance"] << 32 | ids["window"]


class RowFolds:
    """Folds over the windows, among `ids`, that have a language."""

    def __init__(self, corpus: Corpus, ids: np.ndarray, seed: int) -> None:
        is_labelled = np.array([bool(u.language) for u in corpus])
        self.windows = np.sort(
            _encode_windows(ids[(ids["variant"] == ORIGINAL) & is_labelled[ids["utterance"]]])
        )
        #: The utterance of each of `windows`.
        self.utterances = utterances = self.windows >> 32
        self._assign_folds = partial(
            assign_folds,
            [corpus[index].language for index in utterances],
            [corpus[index].speaker for index in utterances],
            _index_recordings(corpus)[utterances].tolist(),
            seed=seed,
        )
        self._languages = np.array([corpus[index].language for index in utterances])
        self.window_folds, self.speaker_overlap_languages = self._assign_folds(n_folds=FOLD_COUNT)

    def select_held_out_rows(self, ids: np.ndarray, fold: int) -> np.ndarray:
        """The mask of rows that `fold` scores: its windows and their crops, but no augmented copies."""
        return self._is_in_fold(ids, fold) & np.isin(ids["variant"], [ORIGINAL, CROP])

    def select_training_rows(self, ids: np.ndarray, fold: int | None) -> np.ndarray:
        """The mask of rows to fit on: no crop, and nothing derived from a window of `fold`."""
        is_uncropped = ids["variant"] != CROP
        return is_uncropped if fold is None else is_uncropped & ~self._is_in_fold(ids, fold)

    @cached_property
    def _holdout_mask(self) -> np.ndarray:
        """The mask of `windows` in HOLDOUT: the first fold, from small to large, with the most languages."""
        assignments = [
            self._assign_folds(n_folds=count).row_folds
            for count in range(_MAX_HOLDOUT_FOLD_COUNT, FOLD_COUNT - 1, -1)
        ]
        masks = (folds == fold for folds in assignments for fold in range(_MAX_HOLDOUT_FOLD_COUNT))
        return max(masks, key=lambda mask: len(np.unique(self._languages[mask])))

    def _is_in_fold(self, ids: np.ndarray, fold: int) -> np.ndarray:
        mask = self._holdout_mask if fold == HOLDOUT else self.window_folds == fold
        windows = _encode_windows(ids)
        positions = np.searchsorted(self.windows, windows).clip(max=len(self.windows) - 1)
        return (self.windows[positions] == windows) & mask[positions]


def _index_recordings(corpus: Corpus) -> np.ndarray:
    recording_indices = np.empty(len(corpus), int)
    for recording_index, indices in enumerate(corpus.group_by_recording()):
        recording_indices[indices] = recording_index
    return recording_indices
