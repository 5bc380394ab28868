"""The `lidframe` command. Commands import their dependencies lazily, so that `--help` is fast."""

import atexit
import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

from lidframe import __version__
from lidframe.cli import (
    arguments,
    audit,
    bundle,
    catalogue,
    check,
    embed,
    enroll,
    evaluate,
    export,
    identify,
    run,
    serve,
    sweep,
    tokens,
)
from lidframe.errors import LidframeError

app = typer.Typer(
    cls=arguments.StrictGroup,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    suggest_commands=False,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "identify": identify.identify,
    "enroll": enroll.enroll,
    "run": run.run,
    "serve": serve.serve,
    "bundle": bundle.bundle,
    "evaluate": evaluate.evaluate,
    "check": check.check,
    "audit": audit.audit,
    "export": export.export,
    "embed": embed.embed,
    "tokens": tokens.tokens,
    "sweep": sweep.sweep,
    "plugins": catalogue.list_plugins,
    "recipes": catalogue.list_recipes,
    "new-plugin": catalogue.create_plugin,
    "clean": run.clean,
}
for name, command in _COMMANDS.items():
    app.command(name, cls=arguments.StrictCommand)(command)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"lidframe {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
    max_recording_hours: Annotated[
        float | None,
        typer.Option(metavar="H", help="Refuse longer recordings. The default is 48; inf removes the limit."),
    ] = None,
) -> None:
    """Spoken language identification from plugins and recipes. Start with: lidframe identify FILE"""
    if max_recording_hours is not None:
        from lidframe.runtime.settings import configure

        configure(max_recording_hours=max_recording_hours)


def _print_to_stderr(message: str) -> None:
    from lidframe.cli.terminal import print_to_stderr

    print_to_stderr(message)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        _print_to_stderr(prefix + record.getMessage())


def _exit_with_error(message: object) -> NoReturn:
    _print_to_stderr(f"error: {message}")
    sys.exit(1)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # idle threads would spin on the workers' cores
    # joblib mistakes a loaded encoder for a memory leak, and restarts the worker without losing results.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    warnings.showwarning = lambda message, *_, **__: _print_to_stderr(f"warning: {message}")
    logger = logging.getLogger("lidframe")
    logger.addHandler(_StderrHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False  # a plugin may configure the root logger
    gc.set_threshold(200_000)  # importing the numerical libraries would trigger hundreds of collections
    # So would exiting. Triton, which torch may import, reports whatever is left uncollected as a leak.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())
    bytes(30 << 20)  # freeing this raises glibc's mmap threshold, so that clip buffers are reused
    try:
        app(prog_name="lidframe")
    except LidframeError as error:
        _exit_with_error(error)
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        _exit_with_error(
            f"{location}{error.strerror or error}. Finished work is kept: fix this and run again."
        )
    except MemoryError:
        _exit_with_error("out of memory. Try fewer --jobs, or see docs/scaling.md.")
