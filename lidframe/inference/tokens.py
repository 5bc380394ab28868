"""The tokens that a recipe's recogniser finds in a recording."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from lidframe.components.base import is_trainable
from lidframe.components.registry import Plugin, Registry
from lidframe.corpus.utterance import Utterance
from lidframe.engine.forward import ForwardPass
from lidframe.engine.graph import SOURCE, Graph
from lidframe.engine.recipe import Recipe
from lidframe.engine.source import read_utterance_rows
from lidframe.errors import LidframeError


def tokens(
    audio: str | os.PathLike[str],
    recipe: str | os.PathLike[str] = "dfe",
    options: Mapping[str, Any] | None = None,
    *,
    plugins: Iterable[Plugin] = (),
) -> dict[str, list[list[str]]]:
    """A recording's phones and attributes, or whatever tokens a recipe makes before anything is trained.

    Args:
        audio: A file.
        recipe: A TOML file, or the name of a built-in recipe.
        options: Changes to it, as in `{"ipa.head": "mine.safetensors"}`.
        plugins: Plugin files or modules to load as well.

    Returns:
        For each stage that gives tokens, its streams, each a list of symbols: one stream of phones, two of
        attributes. An uncertain token shows as its likeliest symbol, or not at all if it is likely absent.
    """
    graph = Recipe.read(recipe).with_options(options or {}).build(Registry(plugins))
    outputs = [
        output
        for stage in graph
        for output in stage.outputs
        if graph.takes == "audio"
        and graph.get_output_kind(output) == "tokens"
        and not any(
            is_trainable(ancestor.component) and not ancestor.component.pretrained
            for ancestor in graph.get_ancestors(output)
        )
    ]
    if not outputs:
        raise LidframeError(f"{recipe} makes no tokens from audio before it is trained. Try the recipe dfe.")
    forward = ForwardPass(Graph(graph.get_ancestors(*outputs)).prepare_copy())
    tokens_by_output: dict[str, list[list[str]]] = {output: [] for output in outputs}
    for window in read_utterance_rows(Utterance(Path(audio).name, audio=Path(audio)), "audio"):
        inputs = {SOURCE: window}
        for output in outputs:  # one by one, so that each stage reads what is shown of the one before
            rows = forward.run(inputs, [output])[output]
            rows = replace(rows, values=list(map(_select_best_tokens, rows.values)))
            inputs[output] = rows.take(np.array([len(value) > 0 for value in rows.values], bool))
            tokens_by_output[output] += [
                [token] if isinstance(token, str) else token for token in chain(*rows.values)
            ]
    return {
        output: [list(stream) for stream in zip(*rows, strict=True)]
        for output, rows in tokens_by_output.items()
    }


def _select_best_tokens(tokens: Sequence[Any]) -> list[Any]:
    def select_best(token: Any) -> Any:
        if isinstance(token, dict):
            return max(token, key=token.__getitem__) if sum(token.values()) > 0.5 else None
        if isinstance(token, str):
            return token
        return None if None in (parts := list(map(select_best, token))) else parts

    return [token for token in map(select_best, tokens) if token is not None]
