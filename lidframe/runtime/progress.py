"""Progress reporting. The library is silent; the command line draws bars."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class Progress:
    """Reports nothing. To receive events, subclass it, and pass one as `progress`."""

    def track[T](self, items: Iterable[T], total: int, label: str) -> Iterator[T]:
        """Yield each of `items`, of which there are `total`, as the work called `label` finishes it."""
        yield from items

    @contextmanager
    def step(self, label: str) -> Iterator[None]:
        """A context around the work called `label`, which can't be counted."""
        yield

    def caveat(self, text: str) -> None:
        """Receive a warning about the results."""
