"""The `tokens` command."""

from pathlib import Path
from typing import Annotated

import typer

from lidframe.cli import arguments
from lidframe.cli.arguments import Device, Plugins, Settings


def tokens(
    path: Annotated[Path, typer.Argument(help="A recording.")],
    recipe: Annotated[str, typer.Option(metavar="NAME", help="Whose stages make the tokens.")] = "dfe",
    settings: Settings = None,
    device: Device = None,
    plugins: Plugins = None,
) -> None:
    """Print a recording's phones and their attributes, one line a stream."""
    arguments.configure_runtime(None, device)
    from lidframe.cli.terminal import print_to_stderr
    from lidframe.inference.tokens import tokens as recognise_tokens
    from lidframe.storage.text import escape_control_characters

    streams_by_stage = recognise_tokens(
        path, recipe, arguments.parse_settings(settings), plugins=plugins or []
    )
    for stage, streams in streams_by_stage.items():
        for stream in streams:
            print(f"{stage}\t{escape_control_characters(' '.join(stream))}")
    if not any(streams_by_stage.values()):
        print_to_stderr("No speech was found.")
