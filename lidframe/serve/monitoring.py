"""What operators see: Prometheus metrics, and one log line a request.

Neither holds anything that a client chose, such as a path, a query or a file's name.
"""

import logging
import time
from collections.abc import Iterable
from http import HTTPMethod

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector
from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lidframe import __version__
from lidframe.inference.result import Identification
from lidframe.serve.limits import Quota

logger = logging.getLogger("lidframe.serve")

#: The status of a request whose client disconnected first, as in nginx's logs.
CLIENT_CLOSED_REQUEST = 499
_LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


class Monitor:
    """It has its own registry, so that one process can serve several models beside its own metrics."""

    def __init__(self, fingerprint: str, uploads: Quota, streams: Quota) -> None:
        self._fingerprint = fingerprint
        registry = self._registry = CollectorRegistry()
        self._requests = Counter(
            "lidframe_requests", "Finished requests.", ["endpoint", "status"], registry=registry
        )
        self._durations = Histogram(
            "lidframe_request_duration_seconds",
            "The time from a request's headers to the end of its response or stream.",
            ["endpoint"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self._results = Counter(
            "lidframe_results", "Results, by language or reason for none.", ["language"], registry=registry
        )
        self._audio_seconds = Counter("lidframe_audio_seconds", "Audio with a result.", registry=registry)
        Gauge("lidframe_open_uploads", "Uploads in progress.", registry=registry).set_function(
            lambda: uploads.used
        )
        Gauge("lidframe_open_streams", "Live streams.", registry=registry).set_function(lambda: streams.used)
        Info("lidframe_model", "The model that is served.", registry=registry).info(
            {"fingerprint": fingerprint, "version": __version__}
        )
        ProcessCollector(registry=registry)

    async def get_metrics(self, request: Request) -> Response:
        """Counters and latency histograms, in Prometheus's text format."""
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(self._registry), headers={"Content-Type": content_type})

    def record_results(self, results: Iterable[Identification]) -> None:
        for result in results:
            self._results.labels(result.language or result.reason).inc()
            self._audio_seconds.inc(result.seconds)

    async def observe_request(
        self, endpoint: str, app: ASGIApp, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Run `app`, and record the request under `endpoint`. An accepted WebSocket has the status 101."""
        start_time, status = time.perf_counter(), CLIENT_CLOSED_REQUEST

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            if message["type"] == "websocket.accept":
                status = 101
            status = message.get("status", status)
            await send(message)

        try:
            await app(scope, receive, send_and_record_status)
        except Exception:
            status = 500
            raise
        finally:
            seconds, method = time.perf_counter() - start_time, scope.get("method", "GET")
            self._requests.labels(endpoint, status).inc()
            self._durations.labels(endpoint).observe(seconds)
            logger.info(
                "method=%s endpoint=%s status=%d seconds=%.3f model=%s",
                method if method in HTTPMethod else "other",
                endpoint,
                status,
                seconds,
                self._fingerprint,
            )
