"""The `sweep` command."""

from pathlib import Path
from typing import Annotated

import typer

from lidframe.cli import arguments
from lidframe.cli.terminal import print_text, print_to_stderr


def sweep(
    recipe: arguments.RecipeName,
    train: arguments.Train = None,
    dev: arguments.Dev = None,
    test: arguments.Tests = None,
    exp: arguments.Exp = None,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="STAGE.OPTION=A,B", help="Values to try. Repeatable.")
    ] = None,
    seeds: Annotated[str, typer.Option(metavar="0,1,2", help="Seeds to average over.")] = "0",
    ways: Annotated[str | None, typer.Option(metavar="2,3", help="Sizes of language subsets.")] = None,
    subsets: Annotated[int, typer.Option(metavar="N", help="Maximum subsets of each size.")] = 10,
    metric: Annotated[str, typer.Option(help="error, eer, cavg, cprimary or cllr.")] = "error",
    settings: arguments.Settings = None,
    languages: arguments.Languages = None,
    durations: arguments.Durations = None,
    join: Annotated[
        str | None, typer.Option(metavar="3,10,30", help="Test on clips joined into trials of these seconds.")
    ] = None,
    target_domain: arguments.TargetDomain = "target",
    jobs: arguments.Jobs = None,
    device: arguments.Device = None,
    cache: arguments.Cache = None,
    scheduler: arguments.Scheduler = None,
    plugins: arguments.Plugins = None,
    allow_commands: arguments.AllowCommands = False,
    transcripts: arguments.Transcripts = False,
) -> None:
    """Run a recipe over options, seeds and language subsets, and compare the results."""
    arguments.configure_runtime(jobs, device)
    from lidframe.cli.console import ProgressBars, print_table
    from lidframe.engine.recipe import parse_values
    from lidframe.experiment.sweep import sweep as run_sweep
    from lidframe.experiment.sweep_tables import build_paper_table, build_setting_tables, describe_choice

    exp = exp or Path("exp", f"{Path(recipe).stem}-sweep")
    assignments = arguments.parse_assignments(vary, "--vary", "STAGE.OPTION=A,B")
    with ProgressBars(quiet=True) as progress:
        results = run_sweep(
            recipe,
            train or None,
            test or [],
            dev=dev or None,
            exp=exp,
            vary={name: parse_values(text) for name, text in assignments.items()},
            seeds=arguments.parse_list(seeds, int, "--seeds") or [0],
            ways=arguments.parse_list(ways, int, "--ways"),
            subsets=subsets,
            metric=metric,
            join=arguments.parse_list(join, float, "--join"),
            options=arguments.parse_settings(settings),
            languages=arguments.parse_list(languages, str, "--languages"),
            durations=arguments.parse_list(durations, float, "--durations"),
            target_domain=target_domain,
            jobs=-1 if jobs is None else jobs,
            cache=cache,
            scheduler=scheduler,
            plugins=plugins or [],
            allow_commands=allow_commands,
            transcripts=transcripts,
            progress=progress,
        )
    for table in (build_paper_table(results), *build_setting_tables(results)):
        print_table(table.header, table.rows, first_numeric_column=table.label_count)
        print_text(f"{table.caption}\n")
    if sentences := describe_choice(results):
        print_text(" ".join(sentences))
    if results.choice:
        print_text(f"To train it:\n{results.choice.command}")
    print_to_stderr(f"Report: {exp / 'sweep.html'}, with sweep.tex, sweep.json and the tables beside it")
