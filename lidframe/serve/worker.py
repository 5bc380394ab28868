"""The main module of a worker process. `process_pool.py` is its parent.

They exchange pickles over the worker's standard input and output, and strictly take turns:

    parent                               worker
    the scorer and the settings          [] once it is ready
    a list of jobs                       their outcomes; or None, to ask which jobs are cancelled
    a flag for each job, if asked        the same
"""

import gc
import os
import pickle
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

from lidframe.errors import LidframeError
from lidframe.inference.result import Identification
from lidframe.inference.scoring import Scorer
from lidframe.runtime.cancellation import Cancelled
from lidframe.runtime.settings import use_worker_settings
from lidframe.serve.jobs import DurationExceededError, Job, run_jobs, warm_up_scorer

type Outcome = list[Identification] | BaseException

_CANCELLATION_POLL_SECONDS = 0.1


class Channel:
    """Pickled messages over a pair of pipes. If the other process has exited, it raises EOFError."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self._reader, self._writer = reader, writer

    def exchange(self, message: Any) -> Any:
        return self.exchange_pickle(pickle.dumps(message))

    def exchange_pickle(self, message: bytes) -> Any:
        try:
            self._writer.write(message)
            self._writer.flush()
            return pickle.load(self._reader)
        except OSError, pickle.UnpicklingError:
            raise EOFError from None


class _Batch:
    """Jobs that are scored together, unless one fails or is cancelled."""

    def __init__(self, scorer: Scorer, jobs: list[Job], parent: Channel) -> None:
        self._scorer, self._jobs, self._parent = scorer, jobs, parent
        self._cancelled_flags, self._poll_time = [False] * len(jobs), time.monotonic()

    def run(self, indices: Sequence[int]) -> list[Outcome]:
        jobs = [self._jobs[index] for index in indices]
        try:
            return [*run_jobs(self._scorer, jobs, lambda: self._is_any_cancelled(indices))]
        except (Exception, Cancelled) as error:
            if len(indices) > 1:
                return [outcome for index in indices for outcome in self.run([index])]
            if isinstance(error, Cancelled | DurationExceededError):
                return [error]
            # A plugin's own exception class may not survive pickling.
            is_input_error = isinstance(error, LidframeError)
            return [LidframeError(str(error)) if is_input_error else RuntimeError(traceback.format_exc())]

    def _is_any_cancelled(self, indices: Sequence[int]) -> bool:
        if time.monotonic() > self._poll_time + _CANCELLATION_POLL_SECONDS:
            self._cancelled_flags, self._poll_time = self._parent.exchange(None), time.monotonic()
        return any(self._cancelled_flags[index] for index in indices)


def main() -> None:
    # A supervisor may signal every process. The parent finishes its requests, and then closes the pipes.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    output_descriptor = os.dup(1)
    os.dup2(2, 1)  # a plugin may print
    bytes(30 << 20)  # freeing this raises glibc's mmap threshold, so that clip buffers are reused
    with suppress(EOFError, BrokenPipeError), os.fdopen(output_descriptor, "wb") as output:
        parent = Channel(sys.stdin.buffer, output)
        scorer, parent_settings = pickle.load(sys.stdin.buffer)
        with use_worker_settings(parent_settings):
            warm_up_scorer(scorer)
            gc.freeze()
            jobs = parent.exchange([])
            while True:
                jobs = parent.exchange(_Batch(scorer, jobs, parent).run(range(len(jobs))))


if __name__ == "__main__":
    main()
