"""One stream on a WebSocket: audio in, and a result out for each second of it."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any

from starlette import status
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from lidframe.inference.result import Identification
from lidframe.inference.stream import Stream
from lidframe.serve.access import SUBPROTOCOL
from lidframe.serve.options import StreamOptions
from lidframe.serve.scheduler import Scheduler

#: The largest message, and the most audio that is read ahead of the model.
MAX_BUFFERED_BYTES = 32 << 20


async def accept_socket(socket: WebSocket) -> None:
    if socket.application_state is WebSocketState.CONNECTING:
        await socket.accept(SUBPROTOCOL if SUBPROTOCOL in socket.scope.get("subprotocols", []) else None)


class StreamSession:
    """Reading runs ahead of scoring, so that a fast sender's pings and disconnect are handled promptly."""

    def __init__(
        self,
        socket: WebSocket,
        stream: Stream,
        options: StreamOptions,
        scheduler: Scheduler,
        idle_seconds: float,
    ) -> None:
        self._socket, self._stream, self._scheduler, self._top = socket, stream, scheduler, options.top
        self._idle_seconds = idle_seconds
        self._bytes_per_second = options.sample_rate * (2 if options.encoding == "s16le" else 1)
        self._buffer = bytearray()
        self._has_work, self._has_capacity = asyncio.Event(), asyncio.Event()
        #: Once known: the code to close with, and the error to add to the last result.
        self._close_status: tuple[int, str | None] | None = None
        #: The latest result.
        self.result: Identification | None = None

    async def run(self) -> None:
        receiver = asyncio.create_task(self._receive_audio())
        sender = asyncio.create_task(self._send_results())
        try:
            done, _ = await asyncio.wait([receiver, sender], return_when=asyncio.FIRST_COMPLETED)
            with suppress(WebSocketDisconnect, TimeoutError):
                await asyncio.gather(*done)
        finally:
            receiver.cancel()
            sender.cancel()

    def request_close(self, code: int = status.WS_1000_NORMAL_CLOSURE, error: str | None = None) -> None:
        """Send the result for the buffered audio, and close."""
        self._close_status = self._close_status or (code, error)
        self._has_work.set()

    async def _receive_audio(self) -> None:
        """Returns when the client disconnects."""
        while True:
            try:
                async with asyncio.timeout(None if self._close_status else self._idle_seconds):
                    message = await self._socket.receive()
            except TimeoutError:
                self.request_close(
                    status.WS_1008_POLICY_VIOLATION, f"no message arrived for {self._idle_seconds:g} s."
                )
                continue
            if message["type"] == "websocket.disconnect":
                return
            if message.get("bytes") is not None:
                await self._buffer_chunk(message["bytes"])
            elif message["text"].strip() == "end":
                self.request_close()
            else:
                self.request_close(
                    status.WS_1003_UNSUPPORTED_DATA, "send audio as binary, and then the text `end`."
                )

    async def _buffer_chunk(self, chunk: bytes) -> None:
        if not self._close_status:
            self._buffer += chunk
        if len(self._buffer) >= self._bytes_per_second:
            self._has_work.set()
        while len(self._buffer) > MAX_BUFFERED_BYTES:
            self._has_capacity.clear()
            await self._has_capacity.wait()

    async def _send_results(self) -> None:
        while True:
            if len(self._buffer) >= self._bytes_per_second:
                chunk = self._buffer[: self._bytes_per_second]
                del self._buffer[: self._bytes_per_second]
                self._has_capacity.set()
                message = await self._scheduler.run_stream_job(self._score_audio, chunk, False)
                await self._send_message(message)
            elif self._close_status:
                code, error = self._close_status
                message = await self._scheduler.run_stream_job(self._score_audio, self._buffer, True)
                await self._send_message(message | {"error": error} if error else message)
                return await self._socket.close(code)
            else:
                self._has_work.clear()
                await self._has_work.wait()

    def _score_audio(self, audio: bytearray, is_last: bool) -> dict[str, Any]:
        result = self._stream.feed(audio)
        if is_last:
            result = self._stream.result()
        self.result = replace(result, seconds=self._stream.seconds)
        return result.as_dict(self._top) | {"seconds": self._stream.seconds, "now": self._stream.now}

    async def _send_message(self, message: dict[str, Any]) -> None:
        async with asyncio.timeout(self._idle_seconds):  # a client that reads nothing is idle too
            await self._socket.send_json(message)
