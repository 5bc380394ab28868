"""Processing many utterances, in order, on several workers."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from time import monotonic
from typing import Any

from lidframe.audio.sources import OpenFile, Samples, count_bytes, make_absolute
from lidframe.audio.windows import Span
from lidframe.corpus.utterance import Utterance
from lidframe.runtime.workers import Workers

#: Starting workers costs about as much as reading this many files.
MIN_FILES_FOR_WORKERS = 1000
_MAX_BATCH_SIZE = 64
_BATCHES_PER_WORKER = 8
#: A batch from an iterator also ends once its audio fills this much memory, or it has waited this long.
_MAX_BATCH_BYTES, _MAX_WAIT_SECONDS = 16 * 10**6, 0.2


def map_in_batches[T](
    function: Callable[..., list[T]], utterances: Iterable[Utterance], workers: Workers, *args: Any
) -> Iterator[T]:
    """The concatenated results of `function(batch, *args)`.

    An iterator is consumed on the caller's thread, a bounded distance ahead. If it raises, the results of
    its earlier items come first.
    """
    errors: list[Exception] = []
    batches = _group_into_batches(utterances, workers.jobs, errors)
    if workers.jobs == 1 or workers.cluster or isinstance(utterances, Sequence):
        batch_results = workers.map(function, batches, *args)
    else:
        batch_results = _map_with_backpressure(function, batches, workers, args)
    for results in batch_results:
        yield from results
    if errors:
        raise errors[0]


def _map_with_backpressure[T](
    function: Callable[..., T], items: Iterator[Any], workers: Workers, args: tuple[Any, ...]
) -> Iterator[T]:
    """joblib takes items on its own thread as fast as workers finish, even if nobody takes the results."""
    queue = deque(islice(items, _BATCHES_PER_WORKER * workers.jobs))

    def drain_queue() -> Iterator[Any]:
        while queue:
            yield queue.popleft()

    while queue:
        for result in workers.map(function, drain_queue(), *args):
            yield result
            queue.extend(islice(items, 1))


def _group_into_batches(
    utterances: Iterable[Utterance], worker_count: int, errors: list[Exception]
) -> Iterator[list[Utterance]]:
    """An iterator's batches grow with the count so far, so that the first result comes early."""
    total = len(utterances) if isinstance(utterances, Sequence) else 0
    batch, batch_bytes, start_time, is_full = list[Utterance](), 0, monotonic(), False
    try:
        for count, utterance in enumerate(utterances, 1):
            if utterance.audio is not None:
                utterance = replace(utterance, audio=make_absolute(utterance.audio))
            if is_full and not _shares_decoding(batch[-1], utterance):
                yield batch
                batch, batch_bytes, start_time = [], 0, monotonic()
            batch.append(utterance)
            size = min(max(total, count) // (_BATCHES_PER_WORKER * worker_count), _MAX_BATCH_SIZE)
            is_full = len(batch) >= size
            if not total:
                if isinstance(utterance.audio, bytes | OpenFile | Samples):
                    batch_bytes += count_bytes(utterance.audio)
                is_full |= batch_bytes > _MAX_BATCH_BYTES or monotonic() - start_time > _MAX_WAIT_SECONDS
                if is_full and utterance.span == Span():  # a whole recording need not await the next item
                    yield batch
                    batch, batch_bytes, start_time, is_full = [], 0, monotonic(), False
    except Exception as error:
        errors.append(error)
    if batch:
        yield batch


def _shares_decoding(first: Utterance, second: Utterance) -> bool:
    """Different intervals or channels of one recording stay in one batch, so that it is decoded once."""
    return first.recording == second.recording and first.span != second.span
