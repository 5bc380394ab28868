"""Resolution of a command's `--model` into a pipeline."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lidframe.components.registry import Plugin
from lidframe.engine.recipe import find_named_recipes
from lidframe.errors import LidframeError
from lidframe.pipeline import DEFAULT_RECIPE, Pipeline, load

#: A fitted pipeline, a model file or its directory, or the name or file of a recipe that needs no training.
#: None is the default model.
Model = Pipeline | str | os.PathLike[str] | None


def resolve_model(model: Model, options: Mapping[str, Any] | None, plugins: Iterable[Plugin]) -> Pipeline:
    """A model file takes precedence over a named recipe of the same name."""
    if model is None:
        return Pipeline.from_recipe(DEFAULT_RECIPE, options, plugins=plugins)
    if not isinstance(model, Pipeline):
        path = Path(model, "model.lid") if Path(model).is_dir() else Path(model)
        if path.suffix.lower() == ".toml" or (
            not path.is_file() and os.fspath(model) in find_named_recipes()
        ):
            return Pipeline.from_recipe(model, options, plugins=plugins)
    if options:
        raise LidframeError(
            f"can't set {', '.join(options)}: --set changes a recipe. A trained model's options are fixed."
        )
    return model if isinstance(model, Pipeline) else load(path, plugins=plugins)
