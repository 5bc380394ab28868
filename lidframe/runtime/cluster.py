"""Running tasks on a Dask cluster, and failing with one message if it becomes unreachable."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, nullcontext, suppress
from threading import Thread
from typing import Any

from lidframe.errors import LidframeError
from lidframe.runtime.requirements import require_extra

#: The submitted tasks whose results haven't been taken: this many a thread, within these bounds.
_PENDING_TASKS_PER_THREAD, _MIN_PENDING_TASKS, _MAX_PENDING_TASKS = 16, 64, 1024
_POLL_SECONDS, _TIMEOUT_SECONDS = 2, 10
#: How long a cluster whose workers have all died has to restart them.
_GRACE_SECONDS = 20
_RESUME_HINT = "Finished work is kept: run the same command again when the cluster is back."


class Cluster:
    """A cluster that has never had a worker is waited for, since a queue may take long to start one."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._last_alive: float | None = None
        self._check_workers()

    def run(self, tasks: Iterable[Callable[[], Any]]) -> Iterator[Any]:
        pending: deque[Any] = deque()
        for task in tasks:
            with self._translate_connection_errors():
                pending.append(self._client.submit(task, pure=False))
            if time.monotonic() - self._last_check > _POLL_SECONDS:  # the cluster may have grown
                self._check_workers()
            max_pending = max(_PENDING_TASKS_PER_THREAD * self._thread_count, _MIN_PENDING_TASKS)
            while pending and (len(pending) > min(max_pending, _MAX_PENDING_TASKS) or pending[0].done()):
                yield self._wait_for_result(pending.popleft())
        while pending:
            yield self._wait_for_result(pending.popleft())

    def _wait_for_result(self, future: Any) -> Any:
        from distributed import KilledWorker

        # On a thread, since fetching blocks for ever if the only copy of a result died with its worker.
        outcome: Future[Any] = Future()
        Thread(target=_fetch_result, args=(future, outcome), daemon=True).start()
        while not wait([outcome], _POLL_SECONDS).done:
            self._check_workers()
        if isinstance(outcome.exception(), KilledWorker):
            raise LidframeError(
                f"Dask workers keep dying on one task, perhaps for lack of memory. {_RESUME_HINT}"
            )
        self._last_alive = time.monotonic()
        with nullcontext() if future.status == "error" else self._translate_connection_errors():
            return outcome.result()

    def _check_workers(self) -> None:
        with self._translate_connection_errors():
            alive = self._client.sync(self._client.scheduler.ncores, callback_timeout=_TIMEOUT_SECONDS)
        self._thread_count, self._last_check = sum(alive.values()), time.monotonic()
        if alive:
            self._last_alive = time.monotonic()
        elif self._last_alive is not None and time.monotonic() - self._last_alive > _GRACE_SECONDS:
            raise LidframeError(
                f"all the workers of the Dask cluster at {self._address} have died. {_RESUME_HINT}"
            )

    @contextmanager
    def _translate_connection_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Dask's exception type depends on how far the call got
            raise LidframeError(
                f"the Dask scheduler at {self._address} has stopped answering. {_RESUME_HINT}"
            ) from error


def _fetch_result(future: Any, outcome: Future[Any]) -> None:
    try:
        outcome.set_result(future.result())
    except Exception as error:
        outcome.set_exception(error)


@contextmanager
def connect_cluster(address: str) -> Iterator[Cluster]:
    require_extra("cluster", "distributed")
    from distributed import Client

    try:
        client = Client(address, set_as_default=False, timeout=_TIMEOUT_SECONDS)
    except OSError, ValueError:
        raise LidframeError(f"no Dask scheduler answers at {address}. Check its address.") from None
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL)  # it would print a traceback for each lost connection
    try:
        yield Cluster(client, address)
    finally:
        with suppress(Exception):
            client.close(timeout=_POLL_SECONDS)
        logger.setLevel(level)
