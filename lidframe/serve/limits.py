"""A server's limits, and the HTTP errors for requests beyond them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from lidframe.errors import LidframeError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a `Server` accepts. The defaults admit a film's soundtrack.

    Args:
        max_megabytes: The largest upload, in millions of bytes. A larger one gets 413.
        max_seconds: The longest recording, once decoded. A longer one gets 413.
        idle_seconds: How long a client may send nothing. Then it gets 408, or its stream is closed.
        max_requests: Uploads in progress: arriving, waiting or being scored. One more gets 503.
        max_streams: Live streams at once. One more gets 503.
    """

    max_megabytes: float = 4000
    max_seconds: float = 6 * 3600
    idle_seconds: float = 30
    max_requests: int = 256
    max_streams: int = 64

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 < value < float("inf"):
                raise LidframeError(f"the limit {name} is {value:g}; it should be a number above 0.")

    @property
    def max_bytes(self) -> int:
        """`max_megabytes` in bytes."""
        return round(self.max_megabytes * 1e6)


class HttpError(Exception):
    """A request that gets this HTTP status, with the message as its `error`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Quota:
    """A shared resource that gives 503 instead of queueing. Use it only from the event loop."""

    def __init__(self, capacity: int, description: str) -> None:
        self.used, self._capacity, self._description = 0, capacity, description

    def reserve(self, amount: int) -> None:
        if self.used + amount > self._capacity:
            raise HttpError(
                503, f"the server is busy: it has its limit of {self._description}. Try again shortly."
            )
        self.used += amount

    @contextmanager
    def reserve_one(self) -> Iterator[None]:
        self.reserve(1)
        try:
            yield
        finally:
            self.used -= 1
