"""Phone n-gram models of many languages in one table, and the forward algorithm over a confusion network.

The table holds log P(phone | history, language) - log P(phone | history), so 0 is no evidence. An n-gram's id
is its phones as digits in base `1 + phone_count`, most recent last; the digit 0 is an unknown phone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

#: The table's int8 values are multiples of this many nats.
_QUANTISATION_STEP = 1 / 16
_BEAM_WIDTH = 24
_MIN_PROBABILITY = 0.02


@dataclass(frozen=True)
class NgramTable:
    """`log_ratios` is (n-grams, languages) in int8, for the sorted `ngram_ids` of every order."""

    phone_count: int
    order: int
    ngram_ids: np.ndarray
    log_ratios: np.ndarray

    def score_confusion_network(self, slots: np.ndarray) -> np.ndarray:
        """Each language's log-likelihood ratio, summed over the paths through `slots`.

        `slots` is (slots, 1 + phones): the probabilities of no phone and of each phone. The beam is pruned by
        these alone, so every language is scored on the same paths.
        """
        history_count, base = (1 + self.phone_count) ** (self.order - 1), 1 + self.phone_count
        # The last column is the background model, whose ratio is 1.
        histories, forward = np.zeros(1, int), np.ones((1, self.log_ratios.shape[1] + 1), np.float32)
        log_scale = np.zeros(forward.shape[1])
        for slot in slots.astype(np.float32):
            phones = np.flatnonzero(slot >= min(_MIN_PROBABILITY, slot.max()))
            ngrams = histories[:, None] * base + phones
            paths = forward[:, None] * slot[phones, None]
            paths[..., :-1] *= np.exp(
                self.log_ratios[self._row_of_ngram[ngrams]] * np.float32(_QUANTISATION_STEP)
            )
            successors = np.where(phones > 0, ngrams % history_count, histories[:, None]).ravel()
            paths = paths.reshape(len(successors), -1)
            histories, successor_indices = np.unique(successors, return_inverse=True)
            beam = np.argsort(-np.bincount(successor_indices, paths[:, -1]), kind="stable")[:_BEAM_WIDTH]
            histories, forward = (
                histories[beam],
                (beam[:, None] == successor_indices).astype(np.float32) @ paths,
            )
            total = forward.sum(axis=0)
            forward /= total
            log_scale += np.log(total)
        return log_scale[:-1] - log_scale[-1]

    @cached_property
    def _row_of_ngram(self) -> np.ndarray:
        """For every id, the row of its longest suffix in the table. Row 0 is the empty n-gram, of ratio 1."""
        base, rows = 1 + self.phone_count, np.zeros(1, np.int32)
        for length in range(1, self.order + 1):
            rows = np.tile(rows, base)
            first, last = np.searchsorted(self.ngram_ids, [base ** (length - 1), base**length])
            rows[self.ngram_ids[first:last]] = np.arange(first, last)
        return rows


def estimate_table(
    texts: Sequence[Sequence[Sequence[int]]],
    phone_count: int,
    *,
    order: int = 4,
    max_ngram_count: int = 30_000,
    prior_count: float = 20.0,
    background_weight: float = 0.2,
) -> NgramTable:
    """Estimate the table from each language's sentences, whose phones are numbered from 1.

    Args:
        texts: For each language, its sentences.
        phone_count: The size of the inventory.
        order: The length of the longest n-grams.
        max_ngram_count: Of each length, only the most frequent are kept. The others back off.
        prior_count: The weight of the Dirichlet prior: the background times the ratio one order lower.
        background_weight: The background's share in each language's model, for recognition errors.
    """
    base = 1 + phone_count
    streams = [np.concatenate([[0, *sentence] for sentence in sentences]) for sentences in texts]
    ids, ratios = [np.zeros(1, int)], [np.ones((1, len(texts)))]
    for length in range(1, order + 1):
        windows = (np.lib.stride_tricks.sliding_window_view(stream, length) for stream in streams)
        occurrences = [each[each.all(axis=1)] @ base ** np.arange(length)[::-1] for each in windows]
        total = sum(np.bincount(each, minlength=base**length) / len(each) for each in occurrences)
        frequencies = np.reshape(total, (-1, base))
        has_suffix = np.isin(np.arange(base**length) % base ** (length - 1), ids[-1])
        eligible = frequencies.ravel() * has_suffix
        selected_ids = np.sort(
            np.argsort(-eligible, kind="stable")[: min(max_ngram_count, np.count_nonzero(eligible))]
        )
        background = frequencies.ravel()[selected_ids] / frequencies.sum(axis=1)[selected_ids // base]
        lower_order = ratios[-1][np.searchsorted(ids[-1], selected_ids % base ** (length - 1))]
        columns = []
        for each, prior in zip(occurrences, lower_order.T, strict=True):
            counts = np.bincount(each, minlength=base**length)
            history_counts = counts.reshape(-1, base).sum(axis=1)[selected_ids // base]
            columns.append(
                (counts[selected_ids] / background + prior_count * prior) / (history_counts + prior_count)
            )
        ids.append(selected_ids)
        ratios.append(np.column_stack(columns))
    log_ratios = np.log((1 - background_weight) * np.vstack(ratios) + background_weight)
    quantised = np.clip(np.rint(log_ratios / _QUANTISATION_STEP), -127, 127).astype(np.int8)
    return NgramTable(phone_count, order, np.concatenate(ids).astype(np.int32), quantised)
