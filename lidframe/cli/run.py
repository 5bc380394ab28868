"""The `run` command, and `clean` for its cache."""

from pathlib import Path
from typing import Annotated

import typer

from lidframe.cli import arguments
from lidframe.cli.terminal import print_to_stderr
from lidframe.errors import LidframeError


def run(
    recipe: arguments.RecipeName,
    train: arguments.Train = None,
    dev: arguments.Dev = None,
    test: arguments.Tests = None,
    exp: arguments.Exp = None,
    stage: Annotated[str | None, typer.Option(metavar="S", help="Redo this stage and later ones.")] = None,
    stop_stage: Annotated[str | None, typer.Option(metavar="S", help="Stop after this stage.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only print what is cached and what would be done.")
    ] = False,
    embed_audio: Annotated[
        bool, typer.Option("--embed-audio", help="Put the worst errors' audio inside the report.")
    ] = False,
    settings: arguments.Settings = None,
    languages: arguments.Languages = None,
    durations: arguments.Durations = None,
    open_set: Annotated[
        float | None, typer.Option(metavar="RATE", help="Allow unknown test languages; reject at this rate.")
    ] = None,
    target_domain: arguments.TargetDomain = "target",
    seed: Annotated[int, typer.Option(metavar="N", help="For folds, copies and initial values.")] = 0,
    jobs: arguments.Jobs = None,
    device: arguments.Device = None,
    cache: arguments.Cache = None,
    scheduler: arguments.Scheduler = None,
    plugins: arguments.Plugins = None,
    allow_commands: arguments.AllowCommands = False,
    transcripts: arguments.Transcripts = False,
) -> None:
    """Train a recipe's systems, evaluate them, and save the last as a model."""
    arguments.configure_runtime(jobs, device)
    from lidframe.cli.console import ProgressBars, print_table
    from lidframe.cli.results import print_results
    from lidframe.experiment.run import run as run_recipe

    exp = exp or Path("exp", Path(recipe).stem)
    with ProgressBars() as progress:
        results = run_recipe(
            recipe,
            train or None,
            test or [],
            dev=dev or None,
            exp=exp,
            options=arguments.parse_settings(settings),
            languages=arguments.parse_list(languages, str, "--languages"),
            durations=arguments.parse_list(durations, float, "--durations"),
            open_set=open_set,
            target_domain=target_domain,
            stage=stage,
            stop_stage=stop_stage,
            dry_run=dry_run,
            embed_audio=embed_audio,
            seed=seed,
            jobs=-1 if jobs is None else jobs,
            cache=cache,
            scheduler=scheduler,
            plugins=plugins or [],
            allow_commands=allow_commands,
            transcripts=transcripts,
            progress=progress,
        )
    if dry_run:
        print_table(["step", "status", "why"], results.plan)
        return
    if cached_stages := [
        name for name, record in results.stages.items() if "use" in record and record["seconds"] is None
    ]:
        print_to_stderr(f"From the cache: {', '.join(cached_stages)}")
    if results.trials:
        print_results(results)
        print_to_stderr(f"Report: {exp / 'report.html'}")
    print_to_stderr(f"Model: {exp / 'model.lid'}" if results.model else f"Stopped after stage {stop_stage}.")


def clean(
    directory: Annotated[Path | None, typer.Argument(help="An experiment directory, or a cache.")] = None,
    older_than: Annotated[
        float, typer.Option(metavar="DAYS", min=0, help="Keep entries used this recently.")
    ] = 0,
    weights: Annotated[
        bool, typer.Option("--weights", help="Delete the encoders' prepared weights. Downloads stay.")
    ] = False,
) -> None:
    """Delete cached stages. Models, scores and reports stay."""
    from lidframe.cache import prepared, store

    if not directory and not weights:
        raise LidframeError("name an experiment directory, or pass --weights.")
    directories = [directory] if directory else []
    if weights and prepared.get_prepared_directory().exists():
        directories.append(prepared.get_prepared_directory())
    totals = [store.clean(path, older_than=older_than) for path in directories]
    entry_count, byte_count = map(sum, zip((0, 0), *totals, strict=True))
    print(f"Deleted {entry_count} cache entries, {byte_count / 1e6:,.0f} MB.")
