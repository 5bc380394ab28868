"""The files that a component's `Path` options name. A model holds their contents instead of their paths."""

import atexit
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from lidframe.components.options import map_paths
from lidframe.errors import LidframeError, LidframeWarning

#: A larger file or directory, such as a noise corpus, is embedded only in a bundle.
MAX_EMBEDDED_BYTES = 64 * 10**6
#: By the placeholder in an option, "INDEX/BASE_NAME": the bytes of each file by its path from the parent
#: directory, or None if the files aren't embedded.
EmbeddedFiles = dict[str, dict[str, np.ndarray] | None]


def embed_option_files(options: dict[str, Any], *, bundle: bool) -> tuple[dict[str, Any], EmbeddedFiles]:
    """Return `options` with a placeholder for each path, and the contents of those paths."""
    embedded: EmbeddedFiles = {}

    def embed_path(path: Path) -> str:
        name = path.name if path.name not in ("", "..") else path.resolve().name
        placeholder = f"{len(embedded)}/{name}"
        files = sorted(file for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file())
        if path.exists() and (bundle or sum(file.stat().st_size for file in files) <= MAX_EMBEDDED_BYTES):
            embedded[placeholder] = {
                Path(name, file.relative_to(path)).as_posix(): np.fromfile(file, np.uint8) for file in files
            }
        else:
            embedded[placeholder] = None
            reason = "is too large for a model that isn't a bundle" if path.exists() else "doesn't exist"
            message = f"{path} {reason}. If a stage reads it, put it beside the model file as {name}."
            warnings.warn(message, LidframeWarning, stacklevel=1)
        return placeholder

    return map_paths(options, embed_path), embedded


def extract_option_files(options: dict[str, Any], embedded: EmbeddedFiles, model_path: Path) -> Any:
    """Return `options` with each placeholder replaced by a temporary copy, or a path beside `model_path`."""

    def extract_path(value: str) -> str:
        if value not in embedded:
            return value
        name, files = Path(value).name, embedded[value]
        if files is None:
            return str(model_path.absolute().parent / name)
        directory = Path(tempfile.mkdtemp(prefix="lidframe-")).resolve()
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
        for relative, content in files.items():
            file = (directory / relative).resolve()
            if directory not in file.parents:
                raise LidframeError(f"the embedded file {relative!r} has an invalid name.")
            file.parent.mkdir(parents=True, exist_ok=True)
            content.tofile(file)
        if not files:
            (directory / name).mkdir()
        return str(directory / name)

    return map_paths(options, extract_path, path_type=str)


def find_option_files(options: dict[str, Any], model_path: Path) -> Any:
    """Return `options` with each relative path that exists beside `model_path` resolved to there."""

    def find_path(path: Path) -> Path:
        candidate = model_path.absolute().parent / path
        return candidate if candidate.exists() else path

    return map_paths(options, find_path)
