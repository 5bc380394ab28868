"""The `export` command."""

import math
from pathlib import Path
from typing import Annotated

import typer

from lidframe.cli import arguments
from lidframe.cli.arguments import AllowCommands, Languages


def export(
    answers: Annotated[Path, typer.Argument(help="A table from `identify --output`.")],
    to: Annotated[
        str, typer.Option(metavar="FORMAT", help="textgrid, eaf, audacity, rttm, kaldi, lhotse or clips.")
    ],
    output: Annotated[Path, typer.Option(metavar="DIR", help="No existing file is replaced.")],
    languages: Languages = None,
    min_confidence: Annotated[float, typer.Option(metavar="P", help="A segment's minimum confidence.")] = 0.0,
    min_seconds: Annotated[float, typer.Option(metavar="S", help="A segment's minimum duration.")] = 0.0,
    max_seconds: Annotated[float, typer.Option(metavar="S", help="A segment's maximum duration.")] = math.inf,
    allow_commands: AllowCommands = False,
) -> None:
    """Turn answers into annotations or a corpus. Exits with 1 if a recording is unreadable or changed."""
    from lidframe.cli.console import ProgressBars, print_table, print_warning
    from lidframe.cli.terminal import print_to_stderr
    from lidframe.corpus.languages import describe_language
    from lidframe.curation import exporting

    with ProgressBars(quiet=True) as progress:
        result = exporting.export(
            answers,
            to,
            output,
            languages=arguments.parse_list(languages, str, "--languages"),
            min_confidence=min_confidence,
            min_seconds=min_seconds,
            max_seconds=max_seconds,
            allow_commands=allow_commands,
            progress=progress,
        )
    for caveat in result.caveats:
        print_warning(caveat)
    for path, error in result.failures.items():
        print_to_stderr(f"error: {path}: {error}")
    if result.seconds:
        rows = (
            [describe_language(language), f"{seconds / 60:.1f}"]
            for language, seconds in result.seconds.items()
        )
        print_table(["language", "minutes"], rows, first_numeric_column=1)
    print_to_stderr(f"{len(result.files)} file(s) in {output}")
    if result.failures:
        raise typer.Exit(1)
