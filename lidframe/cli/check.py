"""The `check` command."""

from pathlib import Path
from typing import Annotated

import typer

from lidframe.cli import arguments
from lidframe.cli.arguments import AllowCommands, Jobs, Transcripts

_HEADER = ["language", "domain", "utterances", "speakers", "hours", "shortest s", "median s", "longest s"]


def check(
    data: Annotated[
        list[Path],
        typer.Argument(help="A corpus, such as a quoted pattern of shards; or several, to find leakage."),
    ],
    jobs: Jobs = None,
    allow_commands: AllowCommands = False,
    transcripts: Transcripts = False,
) -> None:
    """Show a corpus's statistics and problems. The exit status is 1 if it has problems."""
    arguments.configure_runtime(jobs)
    import numpy as np

    from lidframe.cli.console import ProgressBars, print_table
    from lidframe.corpus import inspection
    from lidframe.corpus.languages import describe_language
    from lidframe.storage.text import escape_control_characters

    with ProgressBars(quiet=True) as bars:
        result = inspection.check(
            *data, jobs=jobs, allow_commands=allow_commands, transcripts=transcripts, progress=bars
        )
    for name, summaries in result.summaries.items():
        count, hours = sum(len(s.durations) for s in summaries), sum(s.hours for s in summaries)
        print(f"{escape_control_characters(name)}: {count} readable utterances, {hours:.2f} hours")
        rows = (
            [
                describe_language(s.language) or "(none)",
                s.domain,
                str(len(s.durations)),
                str(s.speakers or "?"),
                f"{s.hours:.3f}",
                *(f"{seconds:.1f}" for seconds in np.quantile(s.durations, [0, 0.5, 1])),
            ]
            for s in summaries
        )
        print_table(_HEADER, rows, 2)
        print()
    for heading, cases in result.problems.items():
        print(f"{heading} ({len(cases)}):", *map(escape_control_characters, cases), sep="\n  ")
    if result.problems:
        raise typer.Exit(1)
    print("No problems found.")
