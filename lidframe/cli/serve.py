"""The `serve` command."""

import gc
import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from lidframe.cli import arguments
from lidframe.cli.arguments import Device, Jobs, Plugins, Settings
from lidframe.cli.identify import ModelFile
from lidframe.serve.limits import Limits


def serve(
    model: ModelFile = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token, or --no-token.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", help="0 takes any free one.")] = 9000,
    languages: Annotated[
        str | None, typer.Option(metavar="A,B", help="Only these, unless a request names others.")
    ] = None,
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The token to ask for. By default, $LIDFRAME_TOKEN.")
    ] = None,
    no_token: Annotated[
        bool, typer.Option("--no-token", help="Let in anyone who can reach the address.")
    ] = False,
    allow_hosts: Annotated[
        list[str] | None,
        typer.Option("--allow-host", metavar="NAME", help="Answer to this name with no token. Repeatable."),
    ] = None,
    max_megabytes: Annotated[
        float, typer.Option(metavar="MB", help="The largest upload.")
    ] = Limits.max_megabytes,
    max_seconds: Annotated[
        float, typer.Option(metavar="S", help="The longest recording.")
    ] = Limits.max_seconds,
    idle_seconds: Annotated[
        float, typer.Option(metavar="S", help="How long a client may send nothing.")
    ] = Limits.idle_seconds,
    max_requests: Annotated[
        int, typer.Option(metavar="N", help="Uploads in progress at once.")
    ] = Limits.max_requests,
    max_streams: Annotated[int, typer.Option(metavar="N", help="Live streams at once.")] = Limits.max_streams,
    quiet: Annotated[bool, typer.Option("--quiet", help="Log only warnings, and no requests.")] = False,
    settings: Settings = None,
    jobs: Jobs = None,
    device: Device = None,
    plugins: Plugins = None,
) -> None:
    """Answer over HTTP and a WebSocket, with a page to try it on."""
    arguments.configure_runtime(1, device)  # requests run in parallel, one thread each
    from lidframe.identification.models import resolve_model
    from lidframe.serve.server import Server

    if quiet:
        logging.getLogger("lidframe.serve").setLevel(logging.WARNING)
    limits = Limits(
        max_megabytes=max_megabytes,
        max_seconds=max_seconds,
        idle_seconds=idle_seconds,
        max_requests=max_requests,
        max_streams=max_streams,
    )
    server = Server(
        resolve_model(model, arguments.parse_settings(settings), plugins or []),
        host,
        port,
        token_file=token_file,
        no_token=no_token,
        allow_hosts=allow_hosts or [],
        limits=limits,
        jobs=jobs,
        languages=arguments.parse_list(languages, str, "--languages"),
    )
    gc.freeze()
    gc.set_threshold(2000)  # `main` defers garbage collection, which suits only short commands
    print(f"Listening on {server.url}. Press Ctrl-C to stop.", file=sys.stderr, flush=True)
    server.run()
