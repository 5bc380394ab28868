"""Limiting BLAS to one thread while an encoder or other workers use the cores.

After each product its other threads spin for some milliseconds, which halves the speed of an encoder.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """The limit is process-wide, so only one thread at a time sets it, and that thread restores it."""
    with ExitStack() as stack:
        if _lock.acquire(blocking=False):
            stack.callback(_lock.release)
            stack.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        yield


@cache
def _get_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
