"""What `fit` receives for audio, frames or tokens: a corpus that needn't fit in memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from lidframe.runtime.workers import Workers

Loader = Callable[[], list[Any]]


class Sharded(Sequence[Any]):
    """A sequence of utterances, kept in fixed shards that workers load for themselves.

    The core creates it. For a list of your own, use `Sharded.of`.
    """

    def __init__(self, loaders: Sequence[Loader], lengths: Sequence[np.ndarray], workers: Workers) -> None:
        self._loaders, self._workers = loaders, workers
        self._starts = np.cumsum([0, *map(len, lengths)])
        #: Each utterance's number of samples, frames or tokens.
        self.lengths: np.ndarray = np.concatenate([np.empty(0, int), *lengths])
        self._cached_shard: tuple[int, list[Any]] = (-1, [])

    @classmethod
    def of(cls, utterances: Sequence[Any]) -> Sharded:
        """Wrap `utterances`, so that a component's `fit` can take a plain list too."""
        if isinstance(utterances, Sharded):
            return utterances
        return cls([partial(list, utterances)], [np.array([len(x) for x in utterances])], Workers())

    def map[T](self, function: Callable[..., T], *args: Any) -> Iterator[T]:
        """`function(utterances, *args)` for each shard, in order."""
        return self._workers.map(_load_and_call, self._loaders, function, args)

    def map_sum(self, function: Callable[..., Any], *args: Any) -> Any:
        """The sum of `map(function, *args)`, added in shard order so that it is deterministic."""
        results = self.map(function, *args)
        total = next(results)
        for result in results:
            total = (
                tuple(map(np.add, total, result, strict=False))
                if isinstance(total, tuple)
                else total + result
            )
        return total

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: Any) -> Any:
        position = range(len(self))[index]
        if isinstance(position, range):
            return [self[item_index] for item_index in position]
        shard = int(np.searchsorted(self._starts, position, side="right")) - 1
        if self._cached_shard[0] != shard:
            self._cached_shard = shard, self._loaders[shard]()
        return self._cached_shard[1][position - self._starts[shard]]


def _load_and_call[T](loader: Loader, function: Callable[..., T], args: tuple[Any, ...]) -> T:
    return function(loader(), *args)
