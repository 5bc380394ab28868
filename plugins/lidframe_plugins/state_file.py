"""Files of pretrained state: tensors in safetensors, with JSON metadata that names the format."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import lidframe


def write_state_file(path: Path, kind: str, tensors: Mapping[str, np.ndarray], **metadata: Any) -> None:
    from safetensors.numpy import save

    header = json.dumps({"format": f"lidframe {kind} 1", **metadata}, ensure_ascii=False)
    path.write_bytes(save({name: np.ascontiguousarray(x) for name, x in tensors.items()}, {"about": header}))


def read_state_file(path: Path, kind: str, recipe: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The tensors and the metadata. `kind` names the format, and `recipe` the directory that makes one."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            metadata = json.loads((file.metadata() or {}).get("about", "{}"))
            if isinstance(metadata, dict) and metadata.get("format") == f"lidframe {kind} 1":
                return file.get_tensors(), metadata
    except (OSError, SafetensorError, ValueError) as error:
        raise lidframe.LidframeError(f"{path} can't be read as a {kind}: {error}") from None
    raise lidframe.LidframeError(f"{path} is not a {kind}. {recipe} makes one.")


def describe_columns(columns: Sequence[str] | None) -> dict[str, str]:
    """A fingerprint of an input's columns, by which state refuses other input than it was fitted on."""
    names = columns or ["unnamed columns"]
    return {"first": names[0], "hash": hashlib.sha256("\n".join(names).encode()).hexdigest()[:16]}
