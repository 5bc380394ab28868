"""Inspecting a user's ONNX file before it is run: its operators, and the files that hold its weights."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import lidframe

#: In these domains ONNX Runtime has operators of its own, which would override a model's functions.
_RUNTIME_DOMAINS = ("ai.onnx", "com.microsoft", "com.ms.", "org.pytorch.aten")
_MAX_PROTOBUF_BYTES = 2**31 - 1


def inspect_graph(content: bytes, name: str) -> list[str]:
    """Refuse any operator outside the ONNX standard. Return the relative paths of the external data."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise lidframe.LidframeError(f"{name} is not an ONNX model, or is truncated. Export it again.")
    functions = {
        (function.domain, function.name)
        for function in model.functions
        if function.domain and not function.domain.startswith(_RUNTIME_DOMAINS)
    }
    locations: set[str] = set()
    for message in _walk_messages(model):
        if isinstance(message, onnx.TensorProto) and message.data_location == message.EXTERNAL:
            locations.update(entry.value for entry in message.external_data if entry.key == "location")
        elif isinstance(message, onnx.NodeProto) and (message.domain, message.op_type) not in functions:
            domain = "" if message.domain == "ai.onnx" else message.domain
            if not onnx.defs.has(message.op_type, domain):
                raise lidframe.LidframeError(
                    f"{name} uses the custom operator {message.op_type!r} of the domain {message.domain!r}, "
                    "and lidframe runs only standard ONNX operators. Export it without custom operators, "
                    "and without a runtime's optimisations."
                )
    return sorted(locations)


def list_model_files(path: Path) -> list[Path]:
    """Return the inspected model at `path`, then its external data."""
    try:
        locations = inspect_graph(path.read_bytes(), path.name)
    except OSError as error:
        raise lidframe.LidframeError(f"{path}: {error.strerror}. Expected an ONNX file.") from None
    for location in map(Path, locations):
        if location.is_absolute() or ".." in location.parts or not (path.parent / location).is_file():
            raise lidframe.LidframeError(
                f"{path.name} keeps its weights in {str(location)!r}, which isn't a file in its directory."
            )
    return [path.resolve(), *((path.parent / location).resolve() for location in locations)]


def serialize_with_weights(path: Path) -> np.ndarray:
    """Return the bytes of the model at `path`, with its external data inside."""
    import onnx

    if sum(file.stat().st_size for file in list_model_files(path)) > _MAX_PROTOBUF_BYTES:
        raise lidframe.LidframeError(
            f"{path.name} exceeds 2 GB, so it can't be bundled. Copy its files beside the model file."
        )
    return np.frombuffer(onnx.load_model(path, format="protobuf").SerializeToString(), np.uint8)


def _walk_messages(message: Any) -> Iterator[Any]:
    """Yield every nested protobuf message, so that no subgraph, function or attribute is missed."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type and (field.is_repeated or message.HasField(field.name)):
            value = getattr(message, field.name)
            for child in value if field.is_repeated else [value]:
                yield from _walk_messages(child)
