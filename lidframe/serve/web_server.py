"""uvicorn, with what it lacks: limits on a request's headers, and a last result for streams."""

import asyncio
import signal
import socket
from types import FrameType

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from lidframe.serve.access import AccessPolicy
from lidframe.serve.app import build_app
from lidframe.serve.live import MAX_BUFFERED_BYTES
from lidframe.serve.service import Service

_TIMEOUT_RESPONSE = b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
_MAX_HEADER_BYTES = 1 << 16
_MAX_PIPELINED_REQUESTS = 32


class WebServer(uvicorn.Server):
    def __init__(self, service: Service, access: AccessPolicy, idle_seconds: float) -> None:
        class Connection(_Connection):
            idle_timeout = idle_seconds

        self._service, self._is_forced_exit = service, False
        config = uvicorn.Config(
            build_app(service, access),
            http=Connection,
            ws="websockets-sansio",
            ws_max_size=MAX_BUFFERED_BYTES,
            ws_per_message_deflate=False,  # audio hardly compresses
            ws_ping_interval=None,  # the idle timeout also catches a lost connection
            lifespan="off",
            log_config=None,  # logging is the embedding program's to arrange
            access_log=False,  # URLs name users' files
            proxy_headers=False,
            server_header=False,
        )
        super().__init__(config)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn would raise the signal again afterwards, and a clean stop would look like a failure."""
        self._is_forced_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for listener in self.servers:
            listener.close()
        abort_task = asyncio.create_task(self._abort_connections_on_forced_exit())
        await self._service.close_streams()
        await super().shutdown(sockets)
        abort_task.cancel()

    async def _abort_connections_on_forced_exit(self) -> None:
        while not self._is_forced_exit:
            await asyncio.sleep(0.1)
        for connection in list(self.server_state.connections):
            connection.transport.abort()


class _Connection(HttpToolsProtocol):
    """Closed once it has been `idle_timeout` seconds without a request in progress.

    That covers headers that never end, and the rest of a body that was refused. httptools takes a fraction
    of h11's CPU time, but would buffer headers, trailers and pipelined requests without limit.
    """

    idle_timeout: float
    _timer: asyncio.TimerHandle | None = None
    #: The bytes since the end of the last headers or the last chunk of a body.
    _header_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._restart_idle_timer()

    def data_received(self, data: bytes | memoryview) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"the headers are over the limit of {_MAX_HEADER_BYTES} bytes.")
        elif len(self.pipeline) > _MAX_PIPELINED_REQUESTS:
            self.transport.abort()

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._restart_idle_timer()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._timer:
            self._timer.cancel()

    def _restart_idle_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(self.idle_timeout, self._close_if_idle)

    def _close_if_idle(self) -> None:
        has_request = self.cycle is not None and not self.cycle.response_complete
        if self in self.connections and not has_request:  # a WebSocket has left `connections`
            if self.cycle is None:
                self.transport.write(_TIMEOUT_RESPONSE)
            self.transport.close()
