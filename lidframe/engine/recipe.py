"""Recipes: pipelines written as TOML."""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from lidframe.components.options import map_paths, validate_options
from lidframe.components.registry import Registry
from lidframe.engine.graph import SOURCE, Graph, Stage, add_stage_context
from lidframe.errors import LidframeError, build_unknown_name_error
from lidframe.storage.text import read_text

_DIARIZATION = "diarization"
#: The type of each top-level key, and how an error message describes it.
_KEY_TYPES = {
    **dict.fromkeys(["description", "extends", "until", "train", "test"], (str, "text in quotes")),
    "set": (dict, "a [set] table"),
    "stage": (list, "[[stage]], with two brackets"),
    _DIARIZATION: (dict, "a [diarization] table"),
    "fallback": (dict, '{ recipe = "NAME", when = ["STAGE.OPTION"] }'),
}


@dataclass(frozen=True)
class StageSpec:
    """One `[[stage]]`. `directories` has, for each option, the directory that its paths are relative to."""

    name: str
    use: str
    inputs: tuple[str, ...]
    options: dict[str, Any]
    directories: dict[str, Path]


class Fallback(NamedTuple):
    """The recipe that replaces one whose stages were fitted for particular option values."""

    #: The fallback recipe, with every change that was made after the declaration.
    recipe: Recipe
    #: The declaring recipe's value of each option in `when`, by (stage, option).
    expected_values: dict[tuple[str, str], Any]
    #: The first of those changes that can't be applied to the fallback recipe.
    error: str = ""


@dataclass(frozen=True)
class Recipe:
    """A recipe merged with those that it extends. `train` and `test` are its default data."""

    path: Path
    description: str = ""
    declared_stages: dict[str, StageSpec] = field(default_factory=dict)
    train: Path | None = None
    test: Path | None = None
    #: The fields of `DiarizationConfig` that it sets.
    diarization: dict[str, Any] = field(default_factory=dict)
    fallback: Fallback | None = None

    @classmethod
    def read(cls, name_or_path: str | os.PathLike[str]) -> Recipe:
        return _read_recipe(_locate_recipe(os.fspath(name_or_path), Path()), with_fallback=True)

    @property
    def stages(self) -> dict[str, StageSpec]:
        """The stages that `build` makes: the fallback's, if its condition holds."""
        return self._resolve_fallback().declared_stages

    def with_options(self, options: Mapping[str, Any], directory: Path = Path()) -> Recipe:
        """Return a copy with `options` changed, each named STAGE.OPTION, STAGE.use or diarization.NAME."""
        return self._apply_document({"set": options}, directory)

    def build(self, registry: Registry) -> Graph:
        with _add_file_context(Path(self.path.name)):
            recipe = self._resolve_fallback()
            stages = [_build_stage(spec, registry) for spec in recipe.declared_stages.values()]
            return Graph.from_stages(stages, recipe.diarization)

    def _resolve_fallback(self) -> Recipe:
        if self.fallback is None:
            return self
        for (stage, option), expected in self.fallback.expected_values.items():
            spec = self.declared_stages.get(stage)
            if spec and spec.options.get(option) != expected:
                if self.fallback.error:
                    raise LidframeError(
                        f"{stage}.{option} isn't {expected!r}, so the stages are those of the fallback "
                        f"recipe {self.fallback.recipe.path.stem}: {self.fallback.error}"
                    )
                return self.fallback.recipe
        return self

    def _apply_document(self, document: Mapping[str, Any], directory: Path) -> Recipe:
        """Apply the keys `until`, `stage`, `diarization` and `set`, to the fallback too."""
        stages = _truncate_stages(self.declared_stages, document.get("until"))
        for table in document.get("stage", []):
            spec = _parse_stage(table, stages, directory)
            stages[spec.name] = spec
        diarization = self.diarization | document.get(_DIARIZATION, {})
        changes = _flatten_table(document.get("set", {}))
        # A new component drops the stage's options, so it is applied before any other change.
        for target, value in sorted(changes.items(), key=lambda change: not change[0].endswith(".use")):
            stage, dot, name = target.partition(".")
            if not dot:
                raise LidframeError(f"can't set {target!r}: name it as STAGE.OPTION, such as svm.C.")
            if stage in stages and name == "use":
                if value != stages[stage].use:
                    stages[stage] = replace(stages[stage], use=str(value), options={}, directories={})
            elif stage in stages:
                spec = stages[stage]
                options, directories = spec.options | {name: value}, spec.directories | {name: directory}
                stages[stage] = replace(spec, options=options, directories=directories)
            elif stage == _DIARIZATION:
                diarization[name] = value
            else:
                raise build_unknown_name_error("stage", stage, [*stages, _DIARIZATION])
        fallback = self.fallback
        if fallback and not fallback.error:
            try:
                fallback = fallback._replace(recipe=fallback.recipe._apply_document(document, directory))
            except LidframeError as error:
                fallback = fallback._replace(error=str(error))
        return replace(self, declared_stages=stages, diarization=diarization, fallback=fallback)


def find_named_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(files("lidframe_recipes"))).glob("*.toml"))}


def parse_value(text: str) -> Any:
    """Parse an option's value from the command line as TOML. Invalid TOML is returned as a string."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError, RecursionError:
        return text


def parse_values(text: str) -> list[Any]:
    """Parse values that are separated by commas."""
    values = parse_value(f"[{text}]")
    return values if isinstance(values, list) else [parse_value(item.strip()) for item in text.split(",")]


def format_value(value: Any) -> str:
    """Format an option's value as TOML, with None as "none" and each path absolute."""
    match value.tolist() if hasattr(value, "tolist") else value:
        case bool(flag):
            return str(flag).lower()
        case int() | float() as number:
            return repr(number)
        case [*items]:
            return f"[{', '.join(map(format_value, items))}]"
        case {**table}:
            return f"{{{', '.join(_format_assignments(table))}}}"
        case other:
            text = "none" if other is None else str(other.absolute() if isinstance(other, Path) else other)
            return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def format_recipe(graph: Graph, registry: Registry) -> str:
    """Return a recipe for `graph` that extends none, and sets every input and option."""
    lines = []
    for stage in graph:
        table = {"use": registry.get_entry(stage.component).name, "name": stage.name, "input": stage.inputs}
        lines += ["[[stage]]", *_format_assignments(table | stage.component.get_params()), ""]
    return "\n".join([*lines, f"[{_DIARIZATION}]", *_format_assignments(graph.diarization.as_dict()), ""])


def _format_assignments(table: Mapping[Any, Any]) -> Iterator[str]:
    for key, value in table.items():
        name = key if re.fullmatch(r"[A-Za-z0-9_-]+", str(key)) else format_value(str(key))
        yield f"{name} = {format_value(value)}"


def _locate_recipe(name: str, directory: Path) -> Path:
    named = find_named_recipes()
    if name in named:
        return named[name]
    path = directory / name
    if path.is_file():
        return path
    if name.endswith(".toml") or Path(name).name != name:
        raise LidframeError(f"{path}: no such recipe file. `lidframe recipes` lists the named ones.")
    raise build_unknown_name_error("recipe", name, named)


def _read_recipe(recipe_path: Path, *, with_fallback: bool) -> Recipe:
    recipe = Recipe(Path())
    for path, document in reversed(_read_ancestors(recipe_path)):
        with _add_file_context(path):
            train, test = (path.parent / document[k] if k in document else None for k in ("train", "test"))
            if train is None:
                train, test = recipe.train, test or recipe.test
            recipe = recipe._apply_document(document, path.parent)
            description = document.get("description", "")
            recipe = replace(recipe, path=path, description=description, train=train, test=test)
            if with_fallback and "fallback" in document:
                recipe = replace(recipe, fallback=_parse_fallback(document["fallback"], recipe))
    return recipe


def _read_ancestors(path: Path) -> list[tuple[Path, dict[str, Any]]]:
    """Return a recipe's path and document, then those of the recipe that it extends, and so on."""
    ancestors: dict[Path, tuple[Path, dict[str, Any]]] = {}
    while path.resolve() not in ancestors:
        text = read_text(path)
        with _add_file_context(path):
            document = tomllib.loads(text)
            _check_keys(document)
            ancestors[path.resolve()] = path, document
            if "extends" not in document:
                return list(ancestors.values())
            path = _locate_recipe(document["extends"], path.parent)
    raise LidframeError(f"{path}: it extends itself.")


@contextmanager
def _add_file_context(path: Path) -> Iterator[None]:
    try:
        yield
    except (tomllib.TOMLDecodeError, LidframeError) as error:
        raise LidframeError(f"{path}: {error}") from None
    except RecursionError:
        raise LidframeError(f"{path}: its brackets are nested too deeply to be a recipe.") from None


def _check_keys(document: dict[str, Any]) -> None:
    for key, value in document.items():
        if key not in _KEY_TYPES:
            raise build_unknown_name_error("key", key, _KEY_TYPES)
        expected_type, description = _KEY_TYPES[key]
        if not isinstance(value, expected_type):
            raise LidframeError(f"write `{key}` as {description}.")


def _truncate_stages(stages: dict[str, StageSpec], last: str | None) -> dict[str, StageSpec]:
    if last is None:
        return dict(stages)
    if last not in stages:
        raise build_unknown_name_error("stage", last, stages)
    return dict(list(stages.items())[: list(stages).index(last) + 1])


def _flatten_table(table: Mapping[str, Any]) -> dict[str, Any]:
    """TOML reads `svm.C = 1` as a nested table and `"svm.C" = 1` as one key. Convert both to the latter."""
    flat = {}
    for key, value in table.items():
        is_nested = isinstance(value, dict) and "." not in key
        flat.update({f"{key}.{name}": item for name, item in value.items()} if is_nested else {key: value})
    return flat


def _parse_stage(table: Any, earlier: dict[str, StageSpec], directory: Path) -> StageSpec:
    if not isinstance(table, dict) or not isinstance(table.get("use"), str):
        raise LidframeError(f'stage {len(earlier) + 1} needs a line such as use = "mfcc".')
    options = dict(table)
    use = options.pop("use")
    name = str(options.pop("name", use))
    if name in earlier:
        raise LidframeError(
            f"two stages are called {name!r}. Give one a `name`, or change an inherited one under [set]."
        )
    inputs = options.pop("input", next(reversed(earlier), SOURCE))
    inputs = tuple(map(str, inputs if isinstance(inputs, list) else [inputs]))
    return StageSpec(name, use, inputs, options, dict.fromkeys(options, directory))


def _parse_fallback(table: dict[str, Any], recipe: Recipe) -> Fallback:
    match table:
        case {"recipe": str(name), "when": list(targets), **extra} if not extra:
            expected_values = {}
            for target in targets:
                stage, _, option = str(target).partition(".")
                spec = recipe.declared_stages.get(stage)
                if spec is None or option not in spec.options:
                    raise LidframeError(f"`fallback.when` names {target!r}, which this recipe doesn't set.")
                expected_values[stage, option] = spec.options[option]
            path = _locate_recipe(name, recipe.path.parent)
            return Fallback(_read_recipe(path, with_fallback=False), expected_values)
    raise LidframeError(f"write `fallback` as {_KEY_TYPES['fallback'][1]}.")


def _build_stage(spec: StageSpec, registry: Registry) -> Stage:
    with add_stage_context(spec.name):
        component_class = registry.find_entry(spec.use).component_class
        options = validate_options(component_class, spec.options)
    options = {name: map_paths(value, spec.directories[name].joinpath) for name, value in options.items()}
    return Stage(spec.name, component_class(**options), spec.inputs)
