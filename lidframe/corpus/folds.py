"""Assigning rows to speaker-disjoint folds, as far as the data allow."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from lidframe.corpus.corpus import Corpus
from lidframe.errors import LidframeError, format_list

NEVER_HELD_OUT = -1
_SEGMENT_SECONDS = 30


class Folds(NamedTuple):
    """Each row's fold, and the languages whose folds may share a speaker."""

    row_folds: np.ndarray
    speaker_overlap_languages: list[Any]


def assign_folds(
    languages: Sequence[Any] | np.ndarray,
    speakers: Sequence[Any] | np.ndarray | None = None,
    recordings: Sequence[Any] | np.ndarray | None = None,
    *,
    n_folds: int = 3,
    seed: int = 0,
) -> Folds:
    """Assign folds balanced by language, so that every language has training rows outside each fold.

    A language is divided by speaker; if it has one speaker, by recording; and if it has one recording,
    into contiguous ranges of rows.

    Args:
        languages: Each row's language.
        speakers: Each row's speaker. A blank one is unknown.
        recordings: For each row, a value that is equal for the rows of one recording.
        n_folds: The number of folds.
        seed: Breaks ties between speakers with equal row counts.

    Returns:
        Each row's fold, or -1 if it is never held out; and the languages whose folds may share a speaker.
    """
    names, labels = np.unique(np.asarray(languages), return_inverse=True)
    speaker_ids = [""] * len(labels) if speakers is None else list(speakers)
    recording_ids = list(range(len(labels)) if recordings is None else recordings)
    groups, overlapping_languages = defaultdict(list), []
    for index, name in enumerate(names.tolist()):
        rows = np.flatnonzero(labels == index).tolist()
        keys = [
            ("speaker", speaker_ids[row]) if speaker_ids[row] != "" else ("recording", recording_ids[row])
            for row in rows
        ]
        if len(set(keys)) < 2 or sum(kind == "recording" for kind, _ in keys) > len(keys) / 2:
            overlapping_languages.append(name)
        if len(set(keys)) < 2:
            keys = [("recording", recording_ids[row]) for row in rows]
        if len(set(keys)) < 2:
            keys = [("range", (index, rank * n_folds // len(rows))) for rank in range(len(rows))]
        for key, row in zip(keys, rows, strict=True):
            groups[key].append(row)

    row_folds = np.empty(len(labels), int)
    fold_counts = np.zeros((n_folds, len(names)))
    members = list(groups.values())
    shuffled = [members[index] for index in np.random.default_rng(seed).permutation(len(members))]
    for rows in sorted(shuffled, key=len, reverse=True):
        counts = np.bincount(labels[rows], minlength=len(names))
        fold = np.lexsort((fold_counts.sum(axis=1), fold_counts @ counts))[0]
        fold_counts[fold] += counts
        row_folds[rows] = fold
    is_single_fold = np.count_nonzero(fold_counts, axis=0) == 1
    row_folds[is_single_fold[labels]] = NEVER_HELD_OUT
    return Folds(row_folds, overlapping_languages)


def format_speaker_overlap_warning(languages: Sequence[str]) -> str:
    return (
        f"For {format_list(languages, 12)}, held-out speech may come from the speakers that were trained on: "
        "there is one speaker, or no speaker ids. The system may be recognising voices, not languages, "
        "so expect more errors on new speakers than these figures and probabilities suggest."
    )


def split_train_test(corpus: Corpus, *, n_folds: int = 5, seed: int = 0) -> tuple[Corpus, Corpus]:
    """Return (train, test). About 1/`n_folds` of each language's speakers are held out."""
    labelled = [u for u in corpus if u.language]
    counts = Counter(u.language for u in labelled)
    singletons = Corpus(u for u in labelled if counts[u.language] < 2)
    rows = [u for u in labelled if counts[u.language] >= 2] + list(
        singletons.split_into_segments(_SEGMENT_SECONDS)
    )
    languages = np.array([u.language for u in rows])
    folds = assign_folds(
        languages, [u.speaker for u in rows], [u.recording for u in rows], n_folds=n_folds, seed=seed
    ).row_folds
    is_test = folds == 0
    for language in np.unique(languages):
        # With fewer speakers than folds, a language may have none in the first.
        in_language = languages == language
        if not is_test[in_language].any() and folds[in_language].max() > 0:
            is_test |= in_language & (folds == folds[in_language].max())
    if not is_test.any():
        raise LidframeError(f"{corpus.name} is too small to hold anything out. Add recordings, or test data.")
    train = [*compress(rows, ~is_test), *(u for u in corpus if not u.language)]
    return Corpus(train, corpus.name), Corpus(compress(rows, is_test), "held-out")
