"""Running the model off the event loop: the queues, their workers, and cancellation."""

import asyncio
import io
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

from starlette.requests import ClientDisconnect

from lidframe.audio.decode import measure_duration
from lidframe.inference.result import Identification
from lidframe.inference.scoring import Scorer
from lidframe.runtime.blas import limit_blas_threads
from lidframe.runtime.cancellation import Cancelled
from lidframe.runtime.settings import settings, use_worker_settings
from lidframe.serve.jobs import DurationExceededError, Job, run_jobs
from lidframe.serve.limits import HttpError
from lidframe.serve.monitoring import logger
from lidframe.serve.process_pool import ProcessPool

_CLIP_SECONDS = 60
#: A larger upload is not copied to a worker process. This holds a clip of 16-bit stereo at 48 kHz.
_MAX_COPIED_BYTES = 12_000_000


class Scheduler:
    """Clips, long recordings and streams each have `jobs` workers, so that a film delays no clip."""

    def __init__(self, scorer: Scorer, jobs: int, max_seconds: float) -> None:
        self._scorer, self._jobs, self._max_seconds = scorer, jobs, max_seconds
        self._clips, self._recordings, self._streams = (ThreadPoolExecutor(jobs) for _ in range(3))
        self._processes: ProcessPool | None = None

    def start_processes(self) -> None:
        """Score clips in processes where that is faster. An encoder releases the lock, and is large."""
        if self._jobs > 1 and not self._scorer.graph.has_encoder:
            try:
                self._processes = ProcessPool(self._scorer, self._jobs)
            except Exception as error:
                logger.warning("worker processes can't load the model (%r), so it runs on threads.", error)

    async def run_stream_job[T](self, function: Callable[..., T], *args: Any) -> T:
        return await asyncio.wrap_future(self._streams.submit(run_single_threaded, function, *args))

    async def identify_upload(
        self, file: BinaryIO, name: str, keywords: dict[str, Any], disconnect: Awaitable[None]
    ) -> list[Identification]:
        """The results for the audio in `file`. The work is cancelled if `disconnect` finishes first."""
        disconnected = asyncio.ensure_future(disconnect)
        job = Job(file, name, keywords, min(_CLIP_SECONDS, self._max_seconds))
        try:
            with suppress(DurationExceededError):
                return await _wait_for_job(job, self._submit_clip(job), disconnected)
            job = replace(job, max_seconds=self._max_seconds)
            seconds = await asyncio.to_thread(measure_duration, job.open_audio(), max_seconds=job.max_seconds)
            if seconds <= job.max_seconds:
                with suppress(DurationExceededError):  # the header may have understated the duration
                    future = self._recordings.submit(run_single_threaded, self._run_job, job)
                    return await _wait_for_job(job, future, disconnected)
            raise HttpError(413, f"the recording is longer than the limit of {self._max_seconds:g} s.")
        finally:
            disconnected.cancel()

    def close(self) -> None:
        for pool in (self._clips, self._recordings, self._streams):
            pool.shutdown(cancel_futures=True)
        if self._processes:
            self._processes.close()

    def _submit_clip(self, job: Job) -> Future[list[Identification]]:
        if self._processes and job.file.seek(0, io.SEEK_END) <= _MAX_COPIED_BYTES:
            return self._processes.submit(job)
        return self._clips.submit(run_single_threaded, self._run_job, job)

    def _run_job(self, job: Job) -> list[Identification]:
        return run_jobs(self._scorer, [job], job.cancelled.is_set)[0]


async def _wait_for_job[T](job: Job, future: Future[T], disconnected: asyncio.Future[None]) -> T:
    outcome = asyncio.wrap_future(future)

    def cancel_job(_: object = None) -> None:
        job.cancelled.set()
        future.cancel()  # it has no effect once the job is running

    disconnected.add_done_callback(cancel_job)
    try:
        return await outcome  # the file must stay open until its reader has stopped
    except (Cancelled, asyncio.CancelledError) as error:
        cancel_job()  # the host application may cancel this task
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        raise ClientDisconnect from error
    finally:
        disconnected.remove_done_callback(cancel_job)


def run_single_threaded[T](function: Callable[..., T], *args: Any) -> T:
    try:
        with use_worker_settings(settings()), limit_blas_threads():
            return function(*args)
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # they hold audio, until garbage collection
        raise
