"""The `embed` command."""

from pathlib import Path
from typing import Annotated

import typer

from lidframe.cli import arguments
from lidframe.cli.arguments import AllowCommands, Device, Jobs, Plugins, Scheduler, Settings, Transcripts
from lidframe.cli.identify import ModelFile


def embed(
    data: Annotated[
        list[Path],
        typer.Argument(help="Any corpus or its shards, or a directory or list of unlabelled audio."),
    ],
    output: Annotated[Path, typer.Option(metavar="FILE.npz", help="`run` takes this file as data.")],
    model: ModelFile = None,
    stage: Annotated[
        str | None,
        typer.Option(metavar="S", help="The stage to output; by default, the last backend's input."),
    ] = None,
    settings: Settings = None,
    jobs: Jobs = None,
    device: Device = None,
    cache: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For an encoder's outputs; by default, any beside --model."),
    ] = None,
    scheduler: Scheduler = None,
    plugins: Plugins = None,
    allow_commands: AllowCommands = False,
    transcripts: Transcripts = False,
) -> None:
    """Write one vector an utterance. Exits with 1 if any recording can't be read."""
    arguments.configure_runtime(jobs, device)
    from lidframe.cli.console import ProgressBars, print_warning
    from lidframe.cli.terminal import print_to_stderr
    from lidframe.curation import embedding
    from lidframe.errors import format_list

    if cache is None and model is not None and model.is_file() and (model.parent / "cache").is_dir():
        cache = model.parent / "cache"
    with ProgressBars(quiet=True) as progress:
        result = embedding.embed(
            data,
            model,
            output=output,
            stage=stage,
            options=arguments.parse_settings(settings),
            jobs=jobs,
            cache=cache,
            scheduler=scheduler,
            plugins=plugins or [],
            allow_commands=allow_commands,
            transcripts=transcripts,
            progress=progress,
        )
    if silent_ids := [utt for utt in result.skipped if utt not in result.failures]:
        print_warning(
            f"{len(silent_ids)} utterance(s) have no speech, and so no vector: {format_list(silent_ids, 3)}."
        )
    for utt, error in result.failures.items():
        print_to_stderr(f"error: {utt}: {error}")
    print_to_stderr(f"{len(result.vectors)} vectors of {result.vectors.shape[1]} dimensions in {output}")
    if result.failures:
        raise typer.Exit(1)
