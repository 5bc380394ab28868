"""The store, the workers and the log of a training run."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from lidframe.cache.store import DiskStore, MemoryStore, Store
from lidframe.engine.graph import Graph
from lidframe.errors import LidframeError
from lidframe.runtime.progress import Progress
from lidframe.runtime.workers import ENCODER_WORKER_BYTES, WORKER_BYTES, Workers, open_workers


@dataclass
class RunLog:
    """A run's timings and caveats."""

    progress: Progress
    #: Time spent in each stage, summed over workers. A stage served from the cache is absent.
    seconds: Counter[str] = field(default_factory=Counter)
    caveats: list[str] = field(default_factory=list)

    def add_caveat(self, text: str) -> None:
        if text not in self.caveats:
            self.caveats.append(text)
            self.progress.caveat(text)


@dataclass(frozen=True)
class Workspace:
    """The stages in `redo` are recomputed even if they are cached."""

    store: Store
    workers: Workers
    log: RunLog
    redo: frozenset[str] = frozenset()


@contextmanager
def open_workspace(
    cache: str | PathLike[str] | None = None,
    jobs: int | None = 1,
    scheduler: str | None = None,
    progress: Progress | None = None,
    redo: frozenset[str] = frozenset(),
    graph: Graph | None = None,
) -> Iterator[Workspace]:
    """Without a `cache` directory, everything stays in memory. `graph` determines a worker's memory."""
    if scheduler and not cache:
        raise LidframeError("a cluster needs a `cache` directory that every worker can see.")
    store = DiskStore(Path(cache)) if cache else MemoryStore()
    # Without a cache or on a GPU, the workers are threads, which share one encoder.
    threads = not cache or bool(graph and graph.uses_gpu)
    worker_bytes = ENCODER_WORKER_BYTES if not threads and graph and graph.has_encoder else WORKER_BYTES
    with open_workers(jobs, scheduler, threads=threads, worker_bytes=worker_bytes) as workers:
        yield Workspace(store, workers, RunLog(progress or Progress()), redo)
