"""Options that several commands share, and the parsing of their values."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from lidframe.errors import LidframeError, find_intended_name, format_list

Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="STAGE.OPTION=VALUE", help="Change an option. Repeatable."),
]
Languages = Annotated[str | None, typer.Option(metavar="A,B", help="Only these languages.")]
Jobs = Annotated[int | None, typer.Option(metavar="N", help="Cores to use; by default, all.")]
Plugins = Annotated[
    list[Path] | None, typer.Option("--plugin", metavar="FILE.py", help="Load a plugin file. Repeatable.")
]
AllowCommands = Annotated[bool, typer.Option("--allow-commands", help="Run the commands in wav.scp.")]
Transcripts = Annotated[
    bool, typer.Option("--transcripts", help="Read a Kaldi directory's `text` as phones.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Spread the work over a Dask cluster.")
]
Device = Annotated[
    str | None,
    typer.Option(metavar="cpu|cuda|cuda:N", help="Where encoders run; by default, a GPU if there is one."),
]
RecipeName = Annotated[str, typer.Argument(help="A TOML file, or a name from `lidframe recipes`.")]
Train = Annotated[
    list[Path] | None,
    typer.Option(metavar="DATA", help="A table, a directory or shards. Repeatable for shards."),
]
Dev = Annotated[
    list[Path] | None,
    typer.Option(metavar="DATA", help="For tuning and calibration, instead of folds. Repeatable for shards."),
]
Tests = Annotated[
    list[Path] | None,
    typer.Option(metavar="DATA", help="Repeatable. Without it, some speakers are held out."),
]
Exp = Annotated[Path | None, typer.Option(metavar="DIR", help="Where results go; by default, exp/RECIPE.")]
Cache = Annotated[Path | None, typer.Option(metavar="DIR", help="A cache to share; by default, DIR/cache.")]
Durations = Annotated[
    str | None, typer.Option(metavar="3,10,30", help="Also test on utterances cut to these seconds.")
]
TargetDomain = Annotated[str, typer.Option(metavar="NAME", help="The domain that the test data come from.")]


class StrictGroup(TyperGroup):
    """Suggests a command only for a typo of it. Typer would answer `score` with `serve`."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in self.commands and (match := find_intended_name(args[0], self.commands)):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {match!r}?")
        return super().resolve_command(ctx, args)


class StrictCommand(TyperCommand):
    """Refuses a repeated single-valued option, of which Typer would silently keep the last value.

    It suggests an option only for a typo of it.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        parser = self.make_parser(ctx)
        try:
            *_, parameters = parser.parse_args(args=list(args))
        except Exception as error:
            if possibilities := getattr(error, "possibilities", None):  # Typer's class for this is private
                match = find_intended_name(vars(error)["option_name"], possibilities)
                possibilities[:] = [match] if match else []
            raise
        options = (parameter for parameter in parameters if isinstance(parameter, TyperOption))
        names = (option.opts[0] for option in options if not (option.multiple or option.is_flag))
        _require_unique(names, "the command line")
        return super().parse_args(ctx, args)


def parse_list[T](text: str | None, convert: Callable[[str], T], option_name: str) -> list[T]:
    """Parse a comma-separated list."""
    try:
        values = [convert(item.strip()) for item in (text or "").split(",") if item.strip()]
    except ValueError:
        kind = "integers" if convert is int else "numbers"
        raise LidframeError(
            f"{option_name} is {text!r}; it should be {kind} separated by commas, such as 2,3."
        ) from None
    _require_unique((value for value in values if not isinstance(value, str)), option_name)
    return values


def parse_assignments(texts: list[str] | None, option_name: str, expected_format: str) -> dict[str, str]:
    pairs = []
    for text in texts or []:
        name, separator, value = text.partition("=")
        if not separator:
            raise LidframeError(f"{option_name} {text!r} should have the form {expected_format}.")
        pairs.append((name.strip(), value.strip()))
    _require_unique((name for name, _ in pairs), option_name)
    return dict(pairs)


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """Parse the values of --set."""
    from lidframe.engine.recipe import parse_value

    assignments = parse_assignments(settings, "--set", "STAGE.OPTION=VALUE")
    return {name: parse_value(text) for name, text in assignments.items()}


def configure_runtime(jobs: int | None, device: str | None = None) -> None:
    """Limit numerical libraries to `jobs` threads too. They read the environment on first import."""
    from lidframe.runtime import settings

    threads = jobs if jobs is not None and jobs > 0 else None
    settings.configure(device=device, threads=threads)
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS") if threads else ():
        os.environ[name] = str(threads)


def _require_unique(values: Iterable[object], location: str) -> None:
    if repeated := [value for value, count in Counter(values).items() if count > 1]:
        raise LidframeError(f"{location} has {format_list(repeated)} more than once. Give each only once.")
