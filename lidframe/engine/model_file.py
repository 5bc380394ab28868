"""The model file: fitted stages with every option, in an archive with a format version."""

import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from lidframe import __version__
from lidframe.components.base import Component
from lidframe.components.options import map_paths, validate_options
from lidframe.components.registry import Registry
from lidframe.engine.graph import Graph, Stage, add_stage_context
from lidframe.engine.option_files import embed_option_files, extract_option_files, find_option_files
from lidframe.errors import LidframeError, LidframeWarning
from lidframe.storage.archive import (
    CorruptArchiveError,
    check_storable,
    read_archive,
    read_header,
    write_archive,
)
from lidframe.storage.files import stage_output

FORMAT = "lidframe-model"
FORMAT_VERSION = 3
#: The directories of an absolute POSIX or Windows path. A name may contain spaces between its words.
_DIRECTORY_PATTERN = re.compile(
    r"""(?<![\w:/.]) (?: ~?/ | [A-Za-z]:[/\\] | \\\\ )
        (?: [^\s/\\;]+ (?: [ ][^\s/\\;:]+ )* [/\\]+ )+ (?=\.?\w)""",
    re.VERBOSE,
)


def get_validated_state(component: Component, *, bundle: bool = False) -> dict[str, Any]:
    state = component.bundled_state() if bundle else component.get_state()
    for name, value in state.items():
        check_storable(value, f"{type(component).__name__}.{name}")
    return state


def write_model(
    path: Path, graph: Graph, caveats: list[str], registry: Registry, *, bundle: bool = False
) -> None:
    """A `bundle` also holds the stages' external resources, such as an encoder's weights."""
    content = {
        "stages": [_serialize_stage(stage, registry, bundle) for stage in graph],
        "diarization": graph.diarization.as_dict(),
        "caveats": [_remove_directories(text, graph) for text in caveats],
    }
    header = {"format": FORMAT, "format_version": str(FORMAT_VERSION), "lidframe": __version__}
    with stage_output(path, "Pipeline.save") as staged_path:
        write_archive(staged_path, content, header)


def read_model(path: Path, registry: Registry) -> tuple[Graph, list[str]]:
    """Return the fitted stages and the model's caveats. It warns of each plugin whose code has changed."""
    if not path.is_file():
        raise LidframeError(f"{path}: no such model file. `lidframe run` writes one as DIR/model.lid.")
    try:
        _check_header(read_header(path))
        content = read_archive(path)
        graph = Graph(_read_stages(content["stages"], registry, path), content.get("diarization"))
    except CorruptArchiveError as error:
        raise LidframeError(
            f"{path} is damaged, or is not a lidframe model ({error}). Copy it again, or rerun the recipe."
        ) from None
    except LidframeError as error:
        raise LidframeError(f"{path}: {error}") from None
    caveats = content["caveats"]
    for saved in content["stages"]:
        entry = registry.find_entry(saved["use"])
        # A higher state_version declares the change, and the plugin's upgrade methods have handled it.
        is_same_version = saved["state_version"] == entry.component_class.state_version
        if is_same_version and saved.get("source_hash") and saved["source_hash"] != entry.get_source_hash():
            message = (
                f"stage {saved['name']}: the code of the plugin {entry.plugin} has changed since this model "
                "was trained, so its answers may be wrong. Restore that code, or train again."
            )
            warnings.warn(f"{path}: {message}", LidframeWarning, stacklevel=3)
            caveats = list(dict.fromkeys([*caveats, message]))
    return graph, caveats


def _serialize_stage(stage: Stage, registry: Registry, bundle: bool) -> dict[str, Any]:
    entry = registry.get_entry(stage.component)
    with add_stage_context(stage.name):
        options, files = embed_option_files(stage.component.get_saved_options(), bundle=bundle)
        return {
            "name": stage.name,
            "use": entry.name,
            "plugin": entry.plugin,
            "source_hash": entry.get_source_hash(),
            "inputs": list(stage.inputs),
            "options": options,
            "files": files,
            "state_version": stage.component.state_version,
            "state": get_validated_state(stage.component, bundle=bundle),
        }


def _remove_directories(text: str, graph: Graph) -> str:
    """Reduce each absolute path in `text`, and each path that an option names, to its base name."""
    paths: list[Path] = []
    map_paths([stage.component.get_params() for stage in graph], paths.append)
    text = _DIRECTORY_PATTERN.sub("", text)
    for path in paths:
        text = text.replace(str(path), path.name) if path.name else text
    return text


def _check_header(header: dict[str, str]) -> None:
    version = header.get("format_version", "")
    if header.get("format") != FORMAT or not version.isdecimal():
        raise LidframeError("this is a safetensors file, but not a lidframe model.")
    if int(version) > FORMAT_VERSION:
        raise LidframeError(
            f"its format ({version}) is newer than this lidframe reads ({FORMAT_VERSION}). Upgrade lidframe."
        )


def _read_stages(saved_stages: list[dict[str, Any]], registry: Registry, path: Path) -> list[Stage]:
    """Where an older version's default output has been split, its readers get the concatenated parts."""
    stages: list[Stage] = []
    split_outputs: dict[str, dict[str, str]] = {}
    for saved in saved_stages:
        stage = _read_stage(saved, registry, path)
        component = stage.component
        inputs: list[str] = []
        for name in stage.inputs:
            parts = split_outputs.get(name) or {"": name}
            inputs += [parts[component.reads]] if component.reads in parts else parts.values()
        if saved["state_version"] < component.state_version:
            split_outputs[stage.name] = {
                name: stage.qualify_output(name) for name in component.upgrade_output(saved["state_version"])
            }
        stages.append(replace(stage, inputs=tuple(inputs)))
    return stages


def _read_stage(saved: dict[str, Any], registry: Registry, path: Path) -> Stage:
    with add_stage_context(saved["name"]):
        if all(entry.name != saved["use"] for entry in registry.entries):
            remedy = "Install it, or pass it with --plugin (in Python, plugins=[...])."
            message = f"it needs {saved['use']!r} from the plugin {saved['plugin']}. {remedy}"
            raise LidframeError(" ".join([message, *registry.load_errors]))
        component_class = registry.find_entry(saved["use"]).component_class
        version, state = saved["state_version"], saved["state"]
        if version > component_class.state_version:
            raise LidframeError(f"a newer version of {saved['plugin']} saved it. Upgrade that package.")
        options = extract_option_files(saved["options"], saved.get("files", {}), path)
        if version < component_class.state_version:
            options = component_class.upgrade_options(options, version)
        options = {
            name: value for name, value in options.items() if name not in component_class.retired_options
        }
        options = find_option_files(validate_options(component_class, options), path)
        component = component_class(**options)
        if version < component_class.state_version:
            state = component.upgrade_state(state, version)
        component.set_state(state)
    return Stage(saved["name"], component, tuple(saved["inputs"]))
