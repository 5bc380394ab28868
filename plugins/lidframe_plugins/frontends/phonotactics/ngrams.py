"""N-gram counts of phones or attributes, or their expected counts where the tokens are uncertain."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import scipy  # its submodules load on first use

import lidframe

_MAX_FEATURES = 20_000_000
#: N-gram occurrences with a lower probability are pruned.
_MIN_PROBABILITY = 1e-3
_BATCH_SIZE = 32


class Ngrams(lidframe.Frontend):
    """Count n-grams of orders 1 to `order`, separately for each stream, as one sparse vector.

    A token is a symbol, or a list with one symbol per stream. A symbol may be replaced by a dict of
    alternatives and their probabilities; 1 minus their sum is the probability that the slot is empty.
    """

    takes: ClassVar = "tokens"
    gives: ClassVar = "vectors"
    batched: ClassVar = True

    order: int = lidframe.option(3, "Longest n-gram.", ge=1, le=12)
    weighting: Literal["sqrt", "tfllr", "relative", "counts"] = lidframe.option(
        "sqrt", "Root of relative frequency; frequency over the root of its mean; frequency; or count."
    )

    def fit(self, X: Sequence[Any], y: Any = None) -> Self:
        utterances = lidframe.Sharded.of(X)
        shard_symbols = list(utterances.map(_collect_symbols))
        self.symbols_ = [sorted(set().union(*stream)) for stream in zip(*shard_symbols, strict=True)]
        self.n_features_ = sum(
            len(symbols) ** n for symbols in self.symbols_ for n in range(1, self.order + 1)
        )
        if self.n_features_ > _MAX_FEATURES:
            raise lidframe.LidframeError(
                f"order {self.order} makes {self.n_features_:,} features, over {_MAX_FEATURES:,}. Lower it."
            )
        if self.weighting == "tfllr":
            mean = utterances.map_sum(self._sum_frequencies) / len(utterances)
            self.background_ = scipy.sparse.csr_array(mean)
        return self

    def transform_one(self, x: Sequence[Any]) -> Any:
        return self.transform([x])[0]

    def transform(self, X: Sequence[Any]) -> list[Any]:
        vectors = list(self._iter_frequencies(X))
        if self.weighting == "tfllr":
            scales = self.background_.power(-0.5)
            return [scipy.sparse.csr_array(vector.multiply(scales)) for vector in vectors]
        if self.weighting == "sqrt":
            for vector in vectors:
                np.sqrt(vector.data, out=vector.data)
        return vectors

    def _iter_frequencies(self, utterances: Sequence[Any]) -> Iterator[Any]:
        for start in range(0, len(utterances), _BATCH_SIZE):
            batch = utterances[start : start + _BATCH_SIZE]
            flat_indices, values = self._count_ngrams(batch)
            row_bounds = np.searchsorted(flat_indices, self.n_features_ * np.arange(len(batch) + 1)).tolist()
            columns = (flat_indices % self.n_features_).astype(np.int32)
            for first, last in pairwise(row_bounds):
                csr_arrays = values[first:last], columns[first:last], np.array([0, last - first], np.int32)
                yield scipy.sparse.csr_array(csr_arrays, shape=(1, self.n_features_))

    def _count_ngrams(self, batch: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Return the non-zeros of the batch's count matrix: ascending row-major flat indices, and values."""
        slot_rows = np.repeat(np.arange(len(batch)), [len(tokens) + 1 for tokens in batch])
        flat_indices, values, offset = [], [], 0
        streams = zip(*(_split_streams(tokens, len(self.symbols_)) for tokens in batch), strict=True)
        for stream, symbols in zip(streams, self.symbols_, strict=True):
            for n, occurrences in enumerate(_iter_occurrences(stream, symbols, self.order), 1):
                rows, counts = slot_rows[occurrences.slots], occurrences.probabilities
                flat_indices.append(rows * self.n_features_ + offset + occurrences.codes)
                values.append(
                    counts if self.weighting == "counts" else counts / np.bincount(rows, counts)[rows]
                )
                offset += len(symbols) ** n
        unique_indices, inverse = np.unique(np.concatenate(flat_indices), return_inverse=True)
        return unique_indices, np.bincount(inverse, np.concatenate(values)).astype(np.float32)

    def _sum_frequencies(self, utterances: Sequence[Any]) -> Any:
        return sum(self._iter_frequencies(utterances))


class _Occurrences(NamedTuple):
    """N-gram occurrences: the last slot, the n-gram as a number in base len(symbols), and the probability."""

    slots: np.ndarray
    codes: np.ndarray
    probabilities: np.ndarray

    def prune_improbable(self) -> _Occurrences:
        is_kept = self.probabilities >= _MIN_PROBABILITY
        return self if is_kept.all() else _Occurrences(*(part[is_kept] for part in self))


def _iter_occurrences(
    utterances: Sequence[Sequence[Any]], symbols: list[str], order: int
) -> Iterator[_Occurrences]:
    """Yield the occurrences of each order. A separator slot, which no n-gram spans, ends each utterance."""
    unigrams, skip_probabilities = _find_unigrams(
        [token for tokens in utterances for token in (*tokens, None)], symbols
    )
    alternative_counts = np.bincount(unigrams.slots, minlength=len(skip_probabilities))
    ends = np.cumsum(alternative_counts)
    yield (occurrences := unigrams)
    for _ in range(order - 1):
        slots, codes, probabilities = occurrences
        extensions: list[_Occurrences] = []
        while not extensions or len(slots):  # advance one slot, and further while slots may be empty
            slots = slots + 1
            prefix_indices = np.repeat(np.arange(len(slots)), alternative_counts[slots])
            suffix_indices = (
                np.arange(len(prefix_indices))
                + (ends[slots] - np.cumsum(alternative_counts[slots]))[prefix_indices]
            )
            extended = _Occurrences(
                slots[prefix_indices],
                codes[prefix_indices] * len(symbols) + unigrams.codes[suffix_indices],
                probabilities[prefix_indices] * unigrams.probabilities[suffix_indices],
            )
            extensions.append(extended.prune_improbable())
            slots, codes, probabilities = _Occurrences(
                slots, codes, probabilities * skip_probabilities[slots]
            ).prune_improbable()
        yield (occurrences := _Occurrences(*map(np.concatenate, zip(*extensions, strict=True))))


def _find_unigrams(tokens: list[Any], symbols: list[str]) -> tuple[_Occurrences, np.ndarray]:
    """Return the unigrams and each slot's probability of being empty. Unknown symbols are dropped."""
    if dict in set(map(type, tokens)):
        alternatives = [token if isinstance(token, dict) else {token: 1.0} for token in tokens]
        slots = np.repeat(np.arange(len(tokens)), list(map(len, alternatives)))
        probabilities = np.fromiter(chain.from_iterable(map(dict.values, alternatives)), float)
        tokens = list(chain.from_iterable(alternatives))
    else:
        slots, probabilities = np.arange(len(tokens)), np.ones(len(tokens))
    symbol_indices = {symbol: index for index, symbol in enumerate(symbols)}
    codes = np.array([symbol_indices.get(symbol, -1) for symbol in tokens])
    return _Occurrences(slots, codes, probabilities * (codes >= 0)).prune_improbable(), 1 - np.bincount(
        slots, probabilities
    )


def _split_streams(tokens: Sequence[Any], n_streams: int = 1) -> list[Sequence[Any]]:
    if not len(tokens):
        return [()] * n_streams
    return [tokens] if isinstance(tokens[0], str | dict) else list(zip(*tokens, strict=True))


def _collect_symbols(utterances: Sequence[Any]) -> list[set[str]]:
    return [
        set(chain.from_iterable(token if isinstance(token, dict) else (token,) for token in stream))
        for stream in _split_streams(list(chain.from_iterable(utterances)))
    ]
