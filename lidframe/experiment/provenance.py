"""The record of what made an experiment: its command, recipe, seed, versions, plugins and data."""

import json
import os
import platform
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from numbers import Number
from pathlib import Path
from typing import Any

from lidframe import __version__
from lidframe.audio.sources import hash_content
from lidframe.components.registry import Registry
from lidframe.corpus.corpus import Corpus
from lidframe.corpus.utterance import TARGET
from lidframe.engine.graph import Graph
from lidframe.engine.recipe import format_recipe, format_value, parse_value
from lidframe.storage.archive import compute_digest
from lidframe.training.dataset import Dataset

#: The distributions whose versions can change a score.
_LIBRARIES = ["numpy", "scipy", "scikit-learn", "onnxruntime", "soundfile", "av", "python_speech_features"]
#: Those of the extras, which are recorded if this process imported them.
_OPTIONAL_LIBRARIES = ["torch", "transformers", "pocketsphinx"]
#: The flags that take one item each, by their keyword in Python.
_REPEATED_FLAGS = {
    "train": "--train",
    "dev": "--dev",
    "test": "--test",
    "options": "--set",
    "vary": "--vary",
    "plugins": "--plugin",
}
#: Keywords that change no result.
_RUNTIME_KEYWORDS = {"progress", "jobs", "scheduler", "embed_audio"}


def describe_run(
    command: str, graph: Graph, registry: Registry, seed: int, datasets: Iterable[tuple[str, Dataset]]
) -> dict[str, Any]:
    """`graph` is the recipe's, before `seed` is added to its options. `datasets` come with their roles."""
    entries = (registry.get_entry(stage.component) for stage in graph)
    return {
        "command": command,
        "recipe": format_recipe(graph, registry),
        "seed": seed,
        "versions": _get_versions(),
        "plugins": {
            entry.name: {
                "plugin": entry.plugin,
                "version": _get_version(entry.plugin),
                "source_hash": entry.get_source_hash() or None,
            }
            for entry in entries
        },
        "data": [_describe_corpus(role, data.corpus, data.content_hashes) for role, data in datasets],
    }


def describe_evaluation(paths: Sequence[Path], files: Mapping[str, Path], key: Corpus) -> dict[str, Any]:
    """`paths` are the command's arguments, and `files` the table that was read for each system."""
    tables = [
        {"role": "system", "name": name, "fingerprint": hash_content(file)} for name, file in files.items()
    ]
    return {
        "command": format_command("evaluate", paths, {}),
        "versions": _get_versions(),
        "data": [*tables, _describe_corpus("key", key, [utterance.id for utterance in key])],
    }


def format_command(name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> str:
    """The shell command that is equivalent to a Python call. An object without a path becomes `<NAME>`."""
    words = ["lidframe", name, *map(_format_argument, arguments)]
    for keyword, value in keywords.items():
        flag = _REPEATED_FLAGS.get(keyword, f"--{keyword.replace('_', '-')}")
        if keyword in _RUNTIME_KEYWORDS or value is None or value is False:
            continue
        if value is True:
            words.append(flag)
        elif keyword in _REPEATED_FLAGS:
            words += [word for item in _format_items(keyword, value) for word in (flag, item)]
        elif (text := ",".join(_format_items(keyword, value))) and (keyword, text) != (
            "target_domain",
            TARGET,
        ):
            words += [flag, text]
    return shlex.join(words)


def format_setting(name: str, value: Any) -> str:
    """Format `value` as the argument of --set. Text is quoted only if it would be read as something else."""
    is_plain_text = isinstance(value, str) and parse_value(value) == value == value.strip()
    return f"{name}={value if is_plain_text else format_value(value)}"


def _format_items(keyword: str, value: Any) -> Iterator[str]:
    if keyword == "vary":
        yield from (f"{name}={','.join(map(format_value, values))}" for name, values in value.items())
    elif isinstance(value, Mapping):
        yield from map(format_setting, value, value.values(), strict=True)
    elif isinstance(value, Iterable) and not isinstance(value, str | Corpus):
        yield from map(_format_argument, value)
    else:
        yield _format_argument(value)


def _format_argument(value: Any) -> str:
    if isinstance(value, os.PathLike):
        return str(os.fspath(value))
    if isinstance(value, str | Number):
        return str(value)
    return (
        f"<{value.name if isinstance(value, Corpus) else getattr(value, '__name__', type(value).__name__)}>"
    )


def _describe_corpus(role: str, corpus: Corpus, contents: Sequence[str]) -> dict[str, Any]:
    """The fingerprint covers each utterance's content and labels, in order, and no path."""
    labels = ((utterance.language, utterance.speaker, utterance.domain) for utterance in corpus)
    fingerprint = compute_digest(json.dumps(list(zip(contents, labels, strict=True))))
    return {"role": role, "name": corpus.name, "utterances": len(corpus), "fingerprint": fingerprint}


def _get_versions() -> dict[str, str]:
    libraries = [*_LIBRARIES, *(name for name in _OPTIONAL_LIBRARIES if name in sys.modules)]
    versions = {name: number for name in libraries if (number := _get_version(name))}
    return {"lidframe": __version__, "Python": platform.python_version(), **versions}


@cache
def _get_version(distribution: str) -> str | None:
    with suppress(PackageNotFoundError):
        return version(distribution)
    return None
