"""The service from Python: as an ASGI application, or with its own web server."""

import os
import socket
from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from threadpoolctl import threadpool_limits

from lidframe.errors import LidframeError
from lidframe.inference.decision import Choices
from lidframe.pipeline import Pipeline
from lidframe.runtime.requirements import require_extra
from lidframe.runtime.resources import get_cpu_count
from lidframe.runtime.workers import resolve_job_count
from lidframe.serve.access import AccessPolicy, find_token
from lidframe.serve.limits import Limits

if TYPE_CHECKING:
    from starlette.applications import Starlette

    from lidframe.serve.service import Service

_APP_MODULES = ("starlette", "python_multipart", "prometheus_client")


def create_app(
    model: Pipeline,
    *,
    token_file: str | os.PathLike[str] | None = None,
    no_token: bool = False,
    allow_hosts: Iterable[str] = (),
    limits: Limits | None = None,
    jobs: int | None = None,
    **choices: Unpack[Choices],
) -> Starlette:
    """The service as an ASGI application, to run or to mount under any prefix. It needs the extra `serve`.

    It loads the model now, needs no lifespan events, and starts no processes.

    Args:
        model, token_file, allow_hosts, limits, jobs, choices: As for `Server`.
        no_token: Serve any address with no token. Otherwise, with no token, only loopback is served.

    Returns:
        A Starlette application with the endpoints, page and limits of `lidframe serve`.

    Example:
        >>> app.mount("/language", lidframe.create_app(lidframe.load()))      # doctest: +SKIP
    """
    require_extra("serve", *_APP_MODULES)
    from lidframe.serve.app import build_app

    access = AccessPolicy(None, find_token(token_file), no_token, _list_host_names(allow_hosts))
    service = _create_service(model, choices, limits or Limits(), jobs)
    service.log_start()
    return build_app(service, access)


class Server:
    """A model behind HTTP and a WebSocket. It needs the extra `serve`.

    Constructing one binds the port and loads the model; `run` then answers until it is stopped.

    >>> lidframe.Server(lidframe.load("model.lid"), port=9000).run()      # doctest: +SKIP

    Args:
        model: Any pipeline that can identify audio.
        host: The address to listen on. Any but loopback needs a token, or `no_token`.
        port: 0 takes any free one; `url` then tells which.
        token_file: Holds the token that clients must send. By default it is $LIDFRAME_TOKEN, if that is set.
        no_token: Let in anyone who can reach an address other than loopback, if there is no token.
        allow_hosts: Names, besides `localhost` and IP addresses, for a server that has no token.
        limits: What it accepts; by default, `Limits()`.
        jobs: Clips scored at once; by default, one for each core. A model with no encoder gets
            a process for each.
        choices: As for `Pipeline.identify`. They hold where a request doesn't say otherwise.

    Attributes:
        url: Where it listens, such as `http://127.0.0.1:9000`.
    """

    def __init__(
        self,
        model: Pipeline,
        host: str = "127.0.0.1",
        port: int = 9000,
        *,
        token_file: str | os.PathLike[str] | None = None,
        no_token: bool = False,
        allow_hosts: Iterable[str] = (),
        limits: Limits | None = None,
        jobs: int | None = None,
        **choices: Unpack[Choices],
    ) -> None:
        require_extra("serve", *_APP_MODULES, "uvicorn", "httptools", "websockets")
        from lidframe.serve.web_server import WebServer

        family, address = _resolve_address(host, port)
        host_names = [host, *_list_host_names(allow_hosts)]
        access = AccessPolicy(address[0], find_token(token_file), no_token, host_names)
        limits = limits or Limits()
        self._socket = _open_listener(family, address)
        url_host = f"[{address[0]}]" if family == socket.AF_INET6 else address[0]
        self.url = f"http://{url_host}:{self._socket.getsockname()[1]}"
        try:
            self._service = _create_service(model, choices, limits, jobs)
            self._web_server = WebServer(self._service, access, limits.idle_seconds)
            self._service.scheduler.start_processes()
        except BaseException:
            self._socket.close()
            raise

    def run(self) -> None:
        """Answer until `stop`, SIGTERM or Ctrl-C; finish the requests in progress; and return."""
        self._service.log_start()
        try:
            with self._socket, threadpool_limits(1):
                self._web_server.run([self._socket])
        finally:
            self._service.scheduler.close()

    def stop(self) -> None:
        """Ask `run` to finish, from any thread."""
        self._web_server.should_exit = True


def _create_service(model: Pipeline, choices: Choices, limits: Limits, jobs: int | None) -> Service:
    from lidframe.serve.service import Service

    if not isinstance(model, Pipeline):
        raise LidframeError(f"the model is {model!r}; it should be a Pipeline, as lidframe.load returns.")
    # Threads share an encoder, so memory doesn't limit their number.
    uses_every_core = jobs in (None, -1) and model.scorer.graph.has_encoder
    return Service(model, choices, limits, get_cpu_count() if uses_every_core else resolve_job_count(jobs))


def _list_host_names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _resolve_address(host: str, port: int) -> tuple[socket.AddressFamily, tuple]:
    if not 0 <= port < 2**16:
        raise LidframeError(f"the port is {port}; it should be from 0 to 65535.")
    try:
        # IPv4 first, so that `localhost` is 127.0.0.1.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except OSError, UnicodeError:
        raise LidframeError(f"the host {host!r} is unknown. Give an address, such as 127.0.0.1.") from None
    return family, address


def _open_listener(family: socket.AddressFamily, address: tuple) -> socket.socket:
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise LidframeError(
            f"can't listen on {address[0]}, port {address[1]}: {os.strerror(error.errno or 0)}. "
            "Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms for an ACK
    return listener
