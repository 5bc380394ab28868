"""The commands that list components and recipes, and the one that creates a plugin package."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from lidframe.cli.arguments import Plugins
from lidframe.cli.terminal import print_to_stderr


def list_plugins(
    name: Annotated[str | None, typer.Argument(help="Show this component's options.")] = None,
    files: Plugins = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print the whole reference as Markdown.")
    ] = False,
) -> None:
    """List the components, or one's options."""
    from lidframe.cli.console import print_table
    from lidframe.components import reference
    from lidframe.components.registry import Registry
    from lidframe.diarization.config import DiarizationConfig

    registry = Registry(files or [])
    for problem in [*registry.load_errors, *registry.find_conflicts().values()]:
        print_to_stderr(f"warning: {problem}")
    if markdown:
        print(reference.format_markdown(registry, DiarizationConfig), end="")
    elif name is None:
        rows = []
        for entry in reference.sort_entries(registry):
            summary = reference.get_description(entry.component_class).partition("\n")[0]
            rows.append([entry.name, entry.role, reference.format_kinds(entry), entry.plugin, summary])
        print_table(["name", "role", "takes → gives", "plugin", "what it does"], rows)
    else:
        entry = registry.find_entry(name)
        description = reference.get_description(entry.component_class)
        print(f"{name}: {reference.format_kinds(entry)}, from {entry.plugin}\n\n{description}\n")
        print_table(reference.OPTION_HEADER, reference.format_option_rows(entry.component_class))


def list_recipes(name: Annotated[str | None, typer.Argument(help="Show this recipe's text.")] = None) -> None:
    """List the named recipes, or print one."""
    from lidframe.cli.console import print_table
    from lidframe.engine.recipe import Recipe, find_named_recipes
    from lidframe.storage.text import escape_control_characters, read_text

    if name is None:
        print_table(
            ["name", "what it is"],
            ([recipe, Recipe.read(recipe).description] for recipe in find_named_recipes()),
        )
        return
    recipe = Recipe.read(name)
    print(escape_control_characters(read_text(recipe.path), keep="\n\t"))
    print("# Stages:", ", ".join(f"{number} {stage}" for number, stage in enumerate(recipe.stages, 1)))


def create_plugin(
    name: Annotated[str, typer.Argument(help="The component's name in recipes, such as my-filter.")],
    kind: Annotated[
        Literal["frontend", "transform", "compensation", "backend"], typer.Option(help="What it does.")
    ] = "transform",
    directory: Annotated[
        Path | None, typer.Option("--folder", metavar="DIR", help="Where to write it; by default, NAME.")
    ] = None,
) -> None:
    """Write a plugin package that installs, runs in a recipe and passes its own test."""
    from lidframe.components.scaffold import write_plugin

    directory = directory or Path(name)
    write_plugin(name, kind, directory)
    steps = [f"cd {directory}", "pip install -e . pytest", "pytest", "lidframe run recipe.toml"]
    print(f"Wrote {directory}. Next:", *steps, sep="\n  ")
