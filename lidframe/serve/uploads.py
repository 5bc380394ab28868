"""Receiving an upload within the limits. It is held in memory or in a file with no name, and then dropped."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request
from starlette.types import Message, Receive

from lidframe.serve.limits import HttpError, Limits, Quota

AUDIO_FIELD = "audio_file"
#: The total size of the uploads in progress, as a multiple of the largest allowed.
_TOTAL_SIZE_FACTOR = 4
#: A client that sends less counts as idle.
_MIN_BYTES_PER_SECOND = 500
#: A form's own headers don't count against the size of its file.
_FORM_BYTES = 2000


class Uploads:
    """The uploads in progress on a server."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.requests = Quota(limits.max_requests, f"{limits.max_requests} requests")
        self._byte_quota = Quota(
            _TOTAL_SIZE_FACTOR * (limits.max_bytes + _FORM_BYTES),
            f"{_TOTAL_SIZE_FACTOR * limits.max_megabytes:g} MB of uploads",
        )

    @asynccontextmanager
    async def receive(self, request: Request) -> AsyncIterator[UploadFile]:
        """The request's audio. If Content-Length is over the limit, it is rejected before any is read."""
        body = _BodyReader(request.receive, self._limits, self._byte_quota)
        body.check_size(int(request.headers.get("content-length", 0)))
        form = FormData()
        with self.requests.reserve_one():
            try:
                try:
                    form = await Request(request.scope, body.receive).form(max_files=1, max_fields=4)
                except OSError as error:
                    raise HttpError(503, f"the server can't hold the upload: {error.strerror}.") from None
                yield _get_audio_field(form)
            finally:
                self._byte_quota.used -= body.size
                await form.close()


class _BodyReader:
    """A request's body, counted and timed as it arrives."""

    def __init__(self, receive: Receive, limits: Limits, byte_quota: Quota) -> None:
        self._receive, self._limits, self._byte_quota = receive, limits, byte_quota
        self._timeout = limits.idle_seconds
        self.size = 0

    def check_size(self, size: int) -> None:
        if size > self._limits.max_bytes + _FORM_BYTES:
            raise HttpError(413, f"the upload is larger than the limit of {self._limits.max_megabytes:g} MB.")

    async def receive(self) -> Message:
        started, idle_seconds = time.monotonic(), self._limits.idle_seconds
        try:
            async with asyncio.timeout(self._timeout):
                message = await self._receive()
        except TimeoutError:
            raise HttpError(
                408, f"the upload stalled: almost no data arrived for {idle_seconds:g} s."
            ) from None
        size = len(message.get("body", b""))
        elapsed = time.monotonic() - started
        self._timeout = min(self._timeout - elapsed + size / _MIN_BYTES_PER_SECOND, idle_seconds)
        self.check_size(self.size + size)
        self._byte_quota.reserve(size)
        self.size += size
        return message


def _get_audio_field(form: FormData) -> UploadFile:
    upload = form.get(AUDIO_FIELD)
    if not isinstance(upload, UploadFile):
        raise HttpError(
            422,
            f"send the audio itself, not a path or a URL, as the multipart file {AUDIO_FIELD}: "
            f"curl -F {AUDIO_FIELD}=@call.wav",
        )
    if len(form.multi_items()) > 1:
        raise HttpError(
            422, f"the form should hold only {AUDIO_FIELD}. Options go in the URL: ?languages=en,fr"
        )
    return upload
