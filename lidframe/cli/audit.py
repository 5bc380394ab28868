"""The `audit` command."""

from pathlib import Path
from typing import Annotated

import typer

from lidframe.cli import arguments
from lidframe.cli.arguments import AllowCommands, Device, Jobs, Plugins, Scheduler, Settings, Transcripts

_MAX_PRINTED_ROWS = 10


def audit(
    data: Annotated[
        list[Path], typer.Argument(help="A labelled corpus, or its shards. It is never changed.")
    ],
    output: Annotated[
        Path,
        typer.Option(metavar="FILE.tsv", help="Every row, by probability of error. FILE.html corrects them."),
    ],
    recipe: Annotated[
        str, typer.Option(metavar="NAME", help="The recipe that scores the labels.")
    ] = "neural",
    embed_audio: Annotated[
        bool, typer.Option("--embed-audio", help="Put the audio inside the page, instead of links.")
    ] = False,
    settings: Settings = None,
    seed: Annotated[int, typer.Option(metavar="N", help="For folds and augmented copies.")] = 0,
    jobs: Jobs = None,
    device: Device = None,
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, exp/RECIPE/cache, which `run` uses too.")
    ] = None,
    scheduler: Scheduler = None,
    plugins: Plugins = None,
    allow_commands: AllowCommands = False,
    transcripts: Transcripts = False,
) -> None:
    """Find wrong labels, mixed recordings, duplicates and rows without speech."""
    arguments.configure_runtime(jobs, device)
    from lidframe.cli.console import ProgressBars, print_table
    from lidframe.cli.terminal import print_to_stderr
    from lidframe.corpus.languages import describe_language
    from lidframe.curation import auditing
    from lidframe.curation.findings import format_probability

    with ProgressBars(quiet=True) as progress:
        result = auditing.audit(
            data if len(data) > 1 else data[0],
            recipe,
            output=output,
            embed_audio=embed_audio,
            options=arguments.parse_settings(settings),
            seed=seed,
            jobs=jobs,
            cache=cache or Path("exp", Path(recipe).stem, "cache"),
            scheduler=scheduler,
            plugins=plugins or [],
            allow_commands=allow_commands,
            transcripts=transcripts,
            progress=progress,
        )
    rows = [
        [
            finding.utterance.id,
            *(describe_language(name or "") for name in (finding.utterance.language, finding.suggested)),
            ", ".join(finding.problems),
            format_probability(finding.wrong_label_probability),
        ]
        for finding in result.findings
        if finding.problems
    ]
    if rows:
        print_table(["utt", "language", "suggested", "problems", "label wrong"], rows[:_MAX_PRINTED_ROWS], 4)
    counts = ", ".join(f"{kind} {len(findings)}" for kind, findings in result.problems.items())
    print(f"{len(rows)} of {len(result.findings)} utterances need a look" + (f": {counts}." if rows else "."))
    for speaker, findings in result.speakers.items():
        print_to_stderr(f"Most of speaker {speaker}'s labels look wrong ({len(findings)}).")
    print_to_stderr(f"Table: {output}\nListen and correct: {output.with_suffix('.html')}")
