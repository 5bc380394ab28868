"""The `identify` command."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lidframe.cli import arguments
from lidframe.cli.arguments import (
    AllowCommands,
    Device,
    Jobs,
    Languages,
    Plugins,
    Scheduler,
    Settings,
    Transcripts,
)

if TYPE_CHECKING:
    from lidframe.inference.result import Identification

ModelFile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE|NAME",
        help="A model file, or a recipe that needs no training. By default, `pretrained`.",
    ),
]


def identify(
    paths: Annotated[
        list[str],
        typer.Argument(help="Audio files, shards, directories, lists, tables, or - for standard input."),
    ],
    model: ModelFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON line a file.")] = False,
    top: Annotated[
        int | None, typer.Option(metavar="K", min=1, help="Show the K likeliest languages.")
    ] = None,
    languages: Languages = None,
    priors: Annotated[
        str | None, typer.Option(metavar="A=P,B=P", help="Languages left out share the rest.")
    ] = None,
    min_confidence: Annotated[
        float | None, typer.Option(metavar="P", help="Below this, answer `unsure`.")
    ] = None,
    open_set: Annotated[
        float | None,
        typer.Option(
            metavar="RATE", help="Answer `unknown`, wrongly for this share of known speech; 0, never."
        ),
    ] = None,
    budget: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", help="How much of a recording's speech an encoder reads; inf for all."
        ),
    ] = None,
    channel: Annotated[
        str | None, typer.Option(metavar="mix|each|N", help="From 0. By default, those that have speech.")
    ] = None,
    track: Annotated[
        str | None, typer.Option(metavar="each|N", help="A video's audio tracks count from 0.")
    ] = None,
    wrong_tags: Annotated[
        bool, typer.Option("--wrong-tags", help="Print only the tracks whose tag contradicts their speech.")
    ] = False,
    timeline: Annotated[bool, typer.Option("--timeline", help="Which language is spoken when.")] = False,
    rttm: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the timeline as RTTM.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE.tsv", help="Write a table; run again to resume.")
    ] = None,
    settings: Settings = None,
    jobs: Jobs = None,
    device: Device = None,
    scheduler: Scheduler = None,
    plugins: Plugins = None,
    allow_commands: AllowCommands = False,
    transcripts: Transcripts = False,
) -> None:
    """Name the language of each recording. Exits with 1 if any can't be read."""
    arguments.configure_runtime(jobs, device)
    from lidframe.cli.terminal import print_json, print_to_stderr
    from lidframe.identification import identify as identification
    from lidframe.identification.priors import parse_priors

    has_error = False

    def print_result(result: Identification) -> None:
        nonlocal has_error
        has_error |= bool(result.error)
        if wrong_tags and not (result.wrong_tag or result.error):
            return
        if as_json:
            print_json(json.dumps(result.as_dict(top), ensure_ascii=False))
        elif result.error:
            print_to_stderr(format_text(result))
        elif wrong_tags or not output:
            print(format_text(result, top), flush=True)

    if output:
        from lidframe.cli.console import ProgressBars  # slow to import, and printed results show progress

    with ProgressBars(quiet=True) if output else nullcontext() as progress:
        identification.identify(
            paths,
            model,
            channel=channel,
            track="each" if wrong_tags and track is None else track,
            timeline=timeline,
            output=output,
            top=top,
            rttm=rttm,
            on_answer=print_result,
            options=arguments.parse_settings(settings),
            jobs=jobs,
            scheduler=scheduler,
            plugins=plugins or [],
            allow_commands=allow_commands,
            transcripts=transcripts,
            progress=progress,
            languages=arguments.parse_list(languages, str, "--languages"),
            priors=parse_priors(priors),
            open_set=open_set,
            min_confidence=min_confidence,
            budget=budget,
        )
    if has_error:
        raise typer.Exit(1)


def format_text(result: Identification, top: int | None = None) -> str:
    """One line with the `top` most probable languages, or one; then a line for each segment."""
    from lidframe.corpus.languages import describe_language
    from lidframe.storage.text import escape_control_characters

    if result.error:
        return escape_control_characters(f"error: {result.path}: {result.error}")
    track_language = None if result.track is None else result.track_language
    tags = {"track": result.track, "tagged": track_language, "channel": result.channel}
    tag_text = ", ".join(f"{name} {value}" for name, value in tags.items() if value is not None)
    ranked = sorted(result.probabilities.items(), key=lambda item: item[0] != result.language)[: top or 1]
    decision = "  ".join(f"{describe_language(language)} {min(p, 0.999):.1%}" for language, p in ranked)
    if not result.language:
        decision = f"{result.reason}; likeliest: {decision}" if ranked else f"{result.reason}"
    cells = [
        f"{result.path if result.shard else result.utt or result.path}"
        + (f" [{tag_text}]" if tag_text else ""),
        decision,
    ]
    if len(result.shares) > 1:
        shares = (f"{share:.0%} {describe_language(language)}" for language, share in result.shares.items())
        cells.append(f"mixed: {', '.join(shares)}")
        if len(result.channel_shares) > 1:
            channels = (f"{channel} {'+'.join(shares)}" for channel, shares in result.channel_shares.items())
            cells.append(f"channels: {', '.join(channels)}")
    if result.wrong_tag:
        cells.append(f"wrong tag: {result.track_language}")
    segment_lines = (
        f"  {s.start:8.1f} {s.end:8.1f}  {describe_language(s.language) if s.language else 'unknown'}"
        + ("" if s.channel is None else f"  [channel {s.channel}]")
        for s in result.segments or []
    )
    return "\n".join(
        ["\t".join(map(escape_control_characters, cells)), *map(escape_control_characters, segment_lines)]
    )
