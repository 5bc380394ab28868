"""What a long `fit` receives to report its progress, and to resume after an interruption."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from lidframe.cache.store import MemoryStore, Store
from lidframe.runtime.progress import Progress


@dataclass(frozen=True)
class FitContext:
    """The core passes one to a `fit` that names `context`. `FitContext()` is silent, and writes no file."""

    store: Store = field(default_factory=MemoryStore)
    #: The checkpoint's cache key. It covers the stage's code, options and data, so none is ever stale.
    key: str = ""
    progress: Progress = field(default_factory=Progress)
    label: str = ""

    def track[T](self, items: Sequence[T]) -> Iterator[T]:
        """Yield each of `items`, and advance a progress bar."""
        return self.progress.track(items, len(items), self.label)

    def save_checkpoint(self, state: Any) -> None:
        """Atomically replace the checkpoint with `state`: arrays and JSON values, which may nest."""
        self.store.put(self.key, state)

    def load_checkpoint(self) -> Any:
        """Return the last `state` that an interrupted run of this fit saved, or None."""
        return self.store.get(self.key)
