"""The `bundle` command."""

from pathlib import Path
from typing import Annotated

import typer

from lidframe.cli import arguments
from lidframe.cli.identify import ModelFile
from lidframe.errors import LidframeError


def bundle(
    output: Annotated[Path, typer.Argument(metavar="OUT.lid", help="The file to write.")],
    model: ModelFile = None,
    settings: arguments.Settings = None,
    plugins: arguments.Plugins = None,
) -> None:
    """Write a model with its encoder's weights, for machines without a network."""
    from lidframe.identification.models import resolve_model
    from lidframe.storage.files import check_output, stage_output
    from lidframe.storage.text import escape_control_characters

    # Two writer names, so that the default model never replaces the bundle of a trained one.
    writer = "bundle" if model is None else "bundle --model"
    try:
        check_output(output, writer)
    except LidframeError as error:
        raise LidframeError(
            f"{error} To bundle a model, run `lidframe bundle --model MODEL OUT.lid`."
        ) from None
    pipeline = resolve_model(model, arguments.parse_settings(settings), plugins or [])
    with stage_output(output, writer) as staged_path:
        pipeline.save(staged_path, bundle=True)
    print(f"Wrote {escape_control_characters(str(output))}, {output.stat().st_size / 1e6:,.0f} MB.")
