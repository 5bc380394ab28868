"""The ASGI application: routes, the page, access control, and errors as JSON."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Match, Route, WebSocketRoute
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from lidframe.errors import LidframeError
from lidframe.pages import STATIC_DIRECTORY
from lidframe.serve import openapi
from lidframe.serve.access import AccessPolicy
from lidframe.serve.limits import HttpError
from lidframe.serve.live import accept_socket
from lidframe.serve.monitoring import CLIENT_CLOSED_REQUEST, Monitor
from lidframe.serve.service import Service

_PAGE_DIRECTORY = Path(__file__).with_name("page")
_PAGE_FILES = {
    file.name: file for directory in (STATIC_DIRECTORY, _PAGE_DIRECTORY) for file in directory.glob("*.*")
}
#: The page's files are the same on every server, and the page asks for the token.
_PAGE_ENDPOINTS = ("/", "/page/{name}")
#: It reveals nothing, and a load balancer may ask under any host name, so no access rule applies.
_HEALTH_ENDPOINT = "/health"
#: Stated, since Python asks the system, and Windows often calls JavaScript plain text.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_ERROR_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    503: {"Retry-After": "1"},
}


def build_app(service: Service, access: AccessPolicy) -> Starlette:
    description = openapi.build_description(access.needs_token)

    async def get_description(request: Request) -> Response:
        return JSONResponse(description | {"servers": [{"url": request.scope.get("root_path") or "/"}]})

    routes: list[Route | WebSocketRoute] = [
        Route("/identify", service.identify, methods=["POST"]),
        Route("/detect-language", service.detect_language, methods=["POST"]),
        WebSocketRoute("/stream", service.serve_stream),
        Route(_HEALTH_ENDPOINT, service.check_health),
        Route("/status", service.get_status),
        Route("/metrics", service.monitor.get_metrics),
        Route("/openapi.json", get_description),
        *(Route(path, _serve_page_file) for path in _PAGE_ENDPOINTS),
    ]
    handlers: Any = dict.fromkeys([HttpError, LidframeError, HTTPException, ClientDisconnect], _handle_error)
    middleware = [Middleware(_RequestMiddleware, routes, access, service.monitor)]
    return Starlette(routes=routes, middleware=middleware, exception_handlers=handlers)


class _RequestMiddleware:
    """Records every request, and rejects one by its headers before any route sees it."""

    def __init__(
        self, app: ASGIApp, routes: list[Route | WebSocketRoute], access: AccessPolicy, monitor: Monitor
    ) -> None:
        self._app, self._routes, self._access, self._monitor = app, routes, access, monitor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "lifespan":
            return await app(scope, receive, send)
        matches = (route.path for route in self._routes if route.matches(scope)[0] is not Match.NONE)
        endpoint, headers = next(matches, "other"), Headers(scope=scope)
        try:
            if endpoint != _HEALTH_ENDPOINT:
                self._access.check_connection(headers, (scope.get("server") or [""])[0])
                if endpoint not in _PAGE_ENDPOINTS:
                    self._access.check_token(headers, scope.get("subprotocols", []))
        except HttpError as error:
            app = _build_error_response(error)
        await self._monitor.observe_request(endpoint, app, scope, receive, send)


async def _serve_page_file(request: Request) -> Response:
    if not (file := _PAGE_FILES.get(request.path_params.get("name", "index.html"))):
        raise HTTPException(404)
    return FileResponse(file, headers=_PAGE_HEADERS, media_type=_MEDIA_TYPES[file.suffix])


async def _handle_error(connection: HTTPConnection, error: Exception) -> Response | None:
    if isinstance(connection, WebSocket) and not isinstance(error, HttpError):
        # A browser hides why a handshake failed, so the cause of a bad option comes as a message.
        with suppress(WebSocketDisconnect):
            await accept_socket(connection)
            await connection.send_json({"error": str(error)})
            await connection.close(WS_1008_POLICY_VIOLATION)
        return None
    return _build_error_response(error)


def _build_error_response(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, ClientDisconnect):
        return Response(status_code=CLIENT_CLOSED_REQUEST)
    status = error.status if isinstance(error, HttpError) else 422
    return JSONResponse({"error": str(error)}, status, _ERROR_HEADERS.get(status))
