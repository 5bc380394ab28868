"""The endpoints. Each checks its options, takes the one inference path, and returns the result as JSON."""

import asyncio
from dataclasses import asdict, replace
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.status import WS_1012_SERVICE_RESTART
from starlette.websockets import WebSocket

from lidframe import __version__
from lidframe.corpus.languages import language_name
from lidframe.errors import AudioError
from lidframe.inference.decision import Choices
from lidframe.inference.identifier import Identifier
from lidframe.inference.result import Identification
from lidframe.pipeline import Pipeline
from lidframe.serve.fingerprint import fingerprint_model
from lidframe.serve.jobs import warm_up_scorer
from lidframe.serve.limits import HttpError, Limits, Quota
from lidframe.serve.live import StreamSession, accept_socket
from lidframe.serve.monitoring import Monitor, logger
from lidframe.serve.options import DetectOptions, IdentifyOptions, Options, StreamOptions
from lidframe.serve.scheduler import Scheduler, run_single_threaded
from lidframe.serve.uploads import Uploads
from lidframe.serve.whisper_names import get_whisper_name_and_code

#: The name that tells the decoder that a file is headerless 16-bit PCM at 16 kHz.
_RAW_PCM_NAME = "audio.sln16"


class Service:
    """Constructing one loads the model. `defaults` hold for requests that don't choose otherwise."""

    def __init__(self, model: Pipeline, defaults: Choices, limits: Limits, jobs: int) -> None:
        self._model, self._defaults, self._limits = model, defaults, limits
        model.scorer.require_audio("a server")
        self._default_languages = Identifier(model.scorer, **defaults).rule.languages
        run_single_threaded(warm_up_scorer, model.scorer)
        self._fingerprint = fingerprint_model(model.scorer.graph)
        self._language_names = {label: language_name(label) or label for label in model.languages}
        self._uploads = Uploads(limits)
        self._streams = Quota(limits.max_streams, f"{limits.max_streams} live streams")
        self._sessions: set[StreamSession] = set()
        self._is_stopping = False
        self.scheduler = Scheduler(model.scorer, jobs, limits.max_seconds)
        self.monitor = Monitor(self._fingerprint, self._uploads.requests, self._streams)

    def log_start(self) -> None:
        language_count = len(self._language_names)
        logger.info(
            "serving model=%s languages=%d version=%s", self._fingerprint, language_count, __version__
        )

    async def check_health(self, request: Request) -> JSONResponse:
        """Whether the service is up. It needs no token."""
        return JSONResponse({"status": "ok"})

    async def get_status(self, request: Request) -> JSONResponse:
        """The version, the model's fingerprint and languages, the load and the limits."""
        status = {
            "version": __version__,
            "fingerprint": self._fingerprint,
            "languages": list(self._language_names),
            "language_names": self._language_names,
            "default_languages": self._default_languages,
            "limits": asdict(self._limits),
            "requests": self._uploads.requests.used,
            "streams": self._streams.used,
        }
        return JSONResponse(status)

    async def identify(self, request: Request) -> JSONResponse:
        """The language of a recording. With `each` channel or track, a list of results."""
        options = IdentifyOptions.parse_query(request.query_params)
        keywords = options.model_dump(include={"channel", "track", "timeline"})
        results = await self._identify_upload(request, keywords | await self._resolve_choices(options))
        entries = [result.as_dict(options.top) for result in results]
        return JSONResponse(entries if "each" in (options.channel, options.track) else entries[0])

    async def detect_language(self, request: Request) -> JSONResponse:
        """The language of a recording, in the form that clients of whisper-asr-webservice expect."""
        options = DetectOptions.parse_query(request.query_params)
        keywords = dict(await self._resolve_choices(options))
        (result,) = await self._identify_upload(request, keywords, None if options.encode else _RAW_PCM_NAME)
        if result.language is None:
            return JSONResponse({})  # some of those clients fail on `und`, or on any other key
        name, code = get_whisper_name_and_code(result.language)
        confidence = result.probabilities[result.language]
        return JSONResponse({"detected_language": name, "language_code": code, "confidence": confidence})

    async def serve_stream(self, socket: WebSocket) -> None:
        options = StreamOptions.parse_query(socket.query_params)
        if self._is_stopping:
            raise HttpError(503, "the server is stopping.")
        with self._streams.reserve_one():
            choices = await self._resolve_choices(options)
            choices["budget"] = None  # the server's default applies only to uploads
            stream = await asyncio.to_thread(
                self._model.stream, options.sample_rate, encoding=options.encoding, **choices
            )
            await accept_socket(socket)
            session = StreamSession(socket, stream, options, self.scheduler, self._limits.idle_seconds)
            self._sessions.add(session)
            try:
                await session.run()
            finally:
                self._sessions.remove(session)
            if session.result:
                self.monitor.record_results([session.result])

    async def close_streams(self) -> None:
        """Send each stream its last result, and accept no new ones."""
        self._is_stopping = True
        while self._streams.used:
            for session in self._sessions:
                session.request_close(WS_1012_SERVICE_RESTART, "the server is stopping.")
            await asyncio.sleep(0.02)

    async def _resolve_choices(self, options: Options) -> Choices:
        """Validated at once, so that an error doesn't wait for a long upload."""
        choices = self._defaults | (overrides := options.get_choices())
        if overrides:
            await asyncio.to_thread(Identifier, self._model.scorer, **choices)
        return choices

    async def _identify_upload(
        self, request: Request, keywords: dict[str, Any], name: str | None = None
    ) -> list[Identification]:
        async with self._uploads.receive(request) as upload:
            name = name or upload.filename or "audio"
            results = await self.scheduler.identify_upload(
                upload.file, name, keywords, _wait_for_disconnect(request)
            )
        if all(result.error for result in results):
            raise AudioError(f"{name}: {results[0].error}")
        self.monitor.record_results(result for result in results if not result.error)
        return [replace(result, path=name) for result in results]


async def _wait_for_disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
