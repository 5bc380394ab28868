"""Worker processes for clips. On threads, a model with no encoder is bound by the global interpreter lock.

Unlike a general executor, this pool batches the jobs that are waiting, and can cancel one that is running.
"""

import math
import os
import subprocess
import sys
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue

import cloudpickle

from lidframe.inference.result import Identification
from lidframe.inference.scoring import Scorer
from lidframe.runtime.settings import settings
from lidframe.serve.jobs import Job
from lidframe.serve.limits import HttpError
from lidframe.serve.worker import Channel, Outcome

_MAX_BATCH_SIZE = 8
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

type _Entry = tuple[Job, Future[list[Identification]]]


class ProcessPool:
    """Constructing one waits until every worker has loaded `scorer`, and raises if any can't."""

    def __init__(self, scorer: Scorer, worker_count: int) -> None:
        setup = cloudpickle.dumps((scorer, settings()))
        self._workers = [_Worker(setup) for _ in range(worker_count)]
        self._idle_workers: SimpleQueue[_Worker] = SimpleQueue()
        self._pending: deque[_Entry] = deque()
        self._pending_lock = threading.Lock()
        #: Each of these threads waits for one worker at a time.
        self._dispatchers = ThreadPoolExecutor(worker_count)
        try:
            for worker in self._dispatchers.map(_Worker.start, self._workers):
                self._idle_workers.put(worker)
        except BaseException:
            self.close()
            raise

    def submit(self, job: Job) -> Future[list[Identification]]:
        future: Future[list[Identification]] = Future()
        self._pending.append((job, future))
        self._dispatchers.submit(self._run_next_batch)
        return future

    def close(self) -> None:
        self._dispatchers.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.stop()

    def _run_next_batch(self) -> None:
        if not (batch := self._take_batch()):
            return
        worker = self._idle_workers.get()
        try:
            outcomes = worker.run([job for job, _ in batch])
        except Exception as error:
            outcomes = [error] * len(batch)
        self._idle_workers.put(worker)
        for (_, future), outcome in zip(batch, outcomes, strict=True):
            if isinstance(outcome, BaseException):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)

    def _take_batch(self) -> list[_Entry]:
        """One worker's share of the waiting jobs, as far as they have the same keywords."""
        batch: list[_Entry] = []
        with self._pending_lock:
            size = min(math.ceil(len(self._pending) / len(self._workers)), _MAX_BATCH_SIZE)
            while self._pending and len(batch) < size:
                if batch and self._pending[0][0].keywords != batch[0][0].keywords:
                    break
                job, future = self._pending.popleft()
                if future.set_running_or_notify_cancel():
                    batch.append((job, future))
        return batch


class _Worker:
    """The parent's end of one process, which is started again if it has died."""

    def __init__(self, setup: bytes) -> None:
        self._setup = setup
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> _Worker:
        self.stop()
        variables = dict.fromkeys(_THREAD_VARIABLES, "1") | {"PYTHONPATH": os.pathsep.join(sys.path)}
        # Not multiprocessing, which would import the user's main module again.
        process = self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "lidframe.serve.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | variables,
        )
        assert process.stdout and process.stdin
        self._channel = Channel(process.stdout, process.stdin)
        self._channel.exchange_pickle(self._setup)
        return self

    def run(self, jobs: list[Job]) -> list[Outcome]:
        try:
            if self._process is None or self._process.poll() is not None:
                self.start()
            outcomes: list[Outcome] | None = self._channel.exchange(jobs)
            while outcomes is None:
                outcomes = self._channel.exchange([job.cancelled.is_set() for job in jobs])
        except EOFError:
            self.stop()
            raise HttpError(503, "a worker process died, perhaps for lack of memory. Try again.") from None
        return outcomes

    def stop(self) -> None:
        if self._process:
            with suppress(BrokenPipeError), self._process as process:  # closes the pipes, and waits
                process.kill()
            self._process = None
