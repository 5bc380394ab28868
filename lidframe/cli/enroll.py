"""The `enroll` command."""

from pathlib import Path
from typing import Annotated

import typer

from lidframe.cli import arguments
from lidframe.cli.arguments import AllowCommands, Device, Jobs, Plugins
from lidframe.cli.identify import ModelFile

_MAX_CONFUSION_COUNT = 4


def enroll(
    data: Annotated[
        list[Path], typer.Argument(help="Any labelled corpus, or its shards. One language is enough.")
    ],
    output: Annotated[Path, typer.Option(metavar="FILE.lid", help="The model to write.")],
    model: ModelFile = None,
    jobs: Jobs = None,
    device: Device = None,
    plugins: Plugins = None,
    allow_commands: AllowCommands = False,
) -> None:
    """Add languages, dialects or accents to a model from a few clips, or adapt those that it has."""
    arguments.configure_runtime(jobs, device)
    from lidframe.cli.console import ProgressBars, print_table
    from lidframe.cli.terminal import print_to_stderr
    from lidframe.corpus.languages import describe_language
    from lidframe.identification.enroll import enroll as enroll_data

    with ProgressBars(quiet=True) as progress:
        pipeline = enroll_data(
            data, model, output=output, jobs=jobs, plugins=plugins or [], allow_commands=allow_commands,
            progress=progress,
        )  # fmt: skip
    assert pipeline.enrollment is not None
    rows = [
        [
            describe_language(result.language),
            "added" if result.is_new else "adapted",
            ", ".join(
                f"{name} {count}" for name, count in list(result.confusions.items())[:_MAX_CONFUSION_COUNT]
            ),
            str(result.clip_count),
            str(result.speaker_count or "?"),
            "?" if result.error is None else f"{result.error:.0%}",
        ]
        for result in pipeline.enrollment.languages
    ]
    header = ["language", "change", "confused with", "clips", "speakers", "cross-validated error"]
    print_table(header, rows, first_numeric_column=3)
    print_to_stderr(f"Wrote {output}, which has {len(pipeline.languages)} languages.")
