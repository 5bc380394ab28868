"""Nested arrays and JSON values in one checksummed safetensors file. Nothing is pickled."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from lidframe.errors import LidframeError
from lidframe.storage.files import replace_atomically

Arrays = dict[str, np.ndarray]
_TAG = "@"


class CorruptArchiveError(Exception):
    """The file is truncated, corrupt, or not a lidframe archive."""


def is_sparse(value: Any) -> bool:
    """No value is sparse until scipy.sparse has been imported, and importing it would slow startup."""
    sparse = sys.modules.get("scipy.sparse")
    return hasattr(value, "tocsr") and sparse is not None and bool(sparse.issparse(value))


def write_archive(path: Path, value: Any, header: dict[str, str]) -> None:
    text, arrays = _serialize(value)
    metadata = {**header, "content": text, "checksum": _compute_checksum(text, arrays)}
    with replace_atomically(path) as temporary_path:
        try:
            save_file(arrays, temporary_path, metadata)
        except SafetensorError as error:
            raise OSError(f"can't write {path}: {error}") from None


def read_header(path: Path) -> dict[str, str]:
    try:
        with safe_open(path, "numpy") as file:
            return file.metadata() or {}
    except SafetensorError as error:
        raise CorruptArchiveError(str(error)) from None


def read_archive(path: Path) -> Any:
    try:
        with safe_open(path, "numpy", backend="pread") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (SafetensorError, TypeError) as error:
        raise CorruptArchiveError(str(error)) from None
    text = metadata.get("content", "")
    if metadata.get("checksum") != _compute_checksum(text, arrays):
        raise CorruptArchiveError("its checksum doesn't match")
    return json.loads(text, object_hook=lambda node: _decode(node, arrays))


def compute_digest(*values: Any) -> str:
    """A hash of anything that an archive can hold."""
    return _compute_checksum(*_serialize(values))


def check_storable(value: Any, name: str) -> None:
    _encode(value, {}, name)


def _serialize(value: Any) -> tuple[str, Arrays]:
    arrays: Arrays = {}
    return json.dumps(_encode(value, arrays, "the value")), arrays


def _compute_checksum(text: str, arrays: Arrays) -> str:
    hasher = xxhash.xxh3_128(text.encode())
    for name in sorted(arrays):
        hasher.update(f"{name}{arrays[name].dtype.str}{arrays[name].shape}".encode())
        hasher.update(arrays[name].reshape(-1).view(np.uint8).data)
    return hasher.hexdigest()


def _encode(value: Any, arrays: Arrays, location: str) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, list | tuple):
        items = [_encode(item, arrays, location) for item in value]
        return items if isinstance(value, list) else {_TAG: "tuple", "items": items}
    if isinstance(value, dict):
        encoded = {key: _encode(item, arrays, location) for key, item in value.items()}
        if all(isinstance(key, str) and key != _TAG for key in value):
            return encoded
        return {_TAG: "dict", "keys": _encode(list(value), arrays, location), "items": list(encoded.values())}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        name = str(len(arrays))
        arrays[name] = np.asarray(value, order="C")  # safetensors scrambles any other order
        return {_TAG: "array", "name": name}
    if isinstance(value, np.ndarray) and all(isinstance(item, str) for item in value.flat):
        return {_TAG: "text", "items": value.tolist()}
    if is_sparse(value):
        csr = value.tocsr()
        parts = _encode([csr.data, csr.indices, csr.indptr], arrays, location)
        return {_TAG: "csr", "parts": parts, "shape": list(csr.shape)}
    raise LidframeError(
        f"{location} holds a {type(value).__name__}, which can't be saved. Keep arrays and JSON values "
        "there, or convert it in get_state and set_state."
    )


def _decode(node: dict[str, Any], arrays: Arrays) -> Any:
    match node.get(_TAG):
        case "tuple":
            return tuple(node["items"])
        case "dict":
            return dict(zip(node["keys"], node["items"], strict=True))
        case "array":
            return arrays[node["name"]]
        case "text":
            return np.array(node["items"], dtype=str)
        case "csr":
            from scipy import sparse

            matrix = sparse.csr_array(tuple(node["parts"]), shape=tuple(node["shape"]))
            matrix.check_format()
            return matrix
    return node
