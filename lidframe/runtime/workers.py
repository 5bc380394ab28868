"""Distributing work over processes, threads or a Dask cluster. Results are returned in order."""

import signal
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from lidframe.errors import LidframeError
from lidframe.runtime.blas import limit_blas_threads
from lidframe.runtime.cluster import Cluster, connect_cluster
from lidframe.runtime.resources import get_available_memory, get_cpu_count
from lidframe.runtime.settings import Settings, settings, use_worker_settings

#: The approximate resident memory of a worker process, without and with a pretrained encoder.
WORKER_BYTES, ENCODER_WORKER_BYTES = 0.3e9, 1e9


def resolve_job_count(jobs: int | None, worker_bytes: float = WORKER_BYTES) -> int:
    """None and -1 mean one worker per usable CPU, limited to those of `worker_bytes` that fit in memory."""
    if jobs is None or jobs == -1:
        return max(min(get_cpu_count(), int(get_available_memory() // worker_bytes)), 1)
    if jobs < 1:
        raise LidframeError(f"the number of jobs is {jobs}; it should be 1 or more, or -1 for every core.")
    return jobs


@dataclass(frozen=True)
class Workers:
    """`threads` keeps the work in this process, for data that exist only in its memory."""

    jobs: int = 1
    threads: bool = False
    cluster: Cluster | None = None

    def map[T](self, function: Callable[..., T], items: Iterable[Any], *args: Any) -> Iterator[T]:
        """Yield `function(item, *args)` for each item, in order. `items` is consumed lazily."""
        items = iter(items)
        first_items = list(islice(items, 2 if self.jobs > 1 else 0))
        items, caller_settings = chain(first_items, items), settings()
        tasks = (
            _Task(function, item, args, caller_settings, limit_blas=bool(self.cluster)) for item in items
        )
        if self.cluster:
            yield from self.cluster.run(tasks)
        elif len(first_items) < 2:
            yield from (function(item, *args) for item in items)
        else:
            yield from self._run_locally(tasks)

    def _run_locally(self, tasks: Iterable[_Task]) -> Iterator[Any]:
        import joblib

        process_config = {"backend": "loky", "inner_max_num_threads": 1, "initializer": _ignore_interrupts}
        with joblib.parallel_config(**{"backend": "threading"} if self.threads else process_config):
            parallel = joblib.Parallel(self.jobs, return_as="generator", batch_size=1)
        try:
            with limit_blas_threads() if self.threads else nullcontext():
                yield from parallel(joblib.delayed(task)() for task in tasks)
        except BrokenExecutor:
            raise LidframeError(
                "a worker process died, perhaps for lack of memory. Finished work is kept: run the same "
                "command again, with fewer --jobs if it recurs."
            ) from None


@contextmanager
def open_workers(
    jobs: int | None,
    scheduler: str | None = None,
    *,
    threads: bool = False,
    worker_bytes: float = WORKER_BYTES,
) -> Iterator[Workers]:
    count = resolve_job_count(jobs, worker_bytes)
    with nullcontext() if scheduler is None else connect_cluster(scheduler) as cluster:
        yield Workers(count, threads, cluster)


@dataclass(frozen=True, eq=False, repr=False)
class _Task:
    """A call with its arguments bound, since Dask would look inside them for tasks of its own."""

    function: Callable[..., Any]
    item: Any
    args: tuple[Any, ...]
    settings: Settings
    limit_blas: bool

    def __call__(self) -> Any:
        with use_worker_settings(self.settings), limit_blas_threads() if self.limit_blas else nullcontext():
            return self.function(self.item, *self.args)


def _ignore_interrupts() -> None:
    """Ctrl-C reaches every process. The main one stops the workers, which would each print a traceback."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
