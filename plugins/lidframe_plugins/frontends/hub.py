"""The base class of pretrained encoders: locating a checkpoint, and pinning its revision."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import lidframe
from lidframe_plugins.frontends.download import download_checkpoint
from lidframe_plugins.frontends.local_weights import get_recorded_path, hash_files, record_path

_WEIGHTS_PATTERN = "model*.safetensors"


class PretrainedFrontend(lidframe.Frontend):
    """A network that is named by hub id or directory. Its revision is saved with a model.

    A model holds a directory's base name and hash, but not its path. The machine that saves the model
    records the path in `lidframe.get_prepared_directory()`; any other looks in the working directory.
    """

    gives: ClassVar = "vectors"
    costly: ClassVar = True
    sample_rate: ClassVar[int] = 16000
    retired_options: ClassVar = {"device": "Pass --device, or call lidframe.configure(device=...)."}
    #: The commit to use, by hub id. Any other model gets the commit of its main branch when first used.
    pinned_revisions: ClassVar[Mapping[str, str]] = {}
    #: What to download, where the repository has it, besides config.json and the weights.
    optional_files: ClassVar[Sequence[str]] = ()
    #: The absolute path of a local checkpoint. Only models of formats 1 and 2 hold it.
    folder_ = ""
    is_local_ = False

    model: str = lidframe.option("", "A model on the Hugging Face hub, or a directory.")

    def prepare(self) -> None:
        directory = Path(self.model).expanduser()
        if directory.is_dir():
            self.folder_, self.revision_ = str(directory.resolve()), _hash_checkpoint(directory)
        else:
            self.revision_ = self.pinned_revisions.get(self.model) or self._resolve_main_branch()

    def get_revision(self) -> str:
        """Return the hub's commit, or the hash of the directory's files."""
        if not hasattr(self, "revision_"):
            self.prepare()
        return self.revision_

    def get_directory(self, *extra_files: str) -> Path:
        """Return the directory of that revision, with any of `extra_files`, downloading it if necessary."""
        revision = self.get_revision()
        names = self.folder_, get_recorded_path(revision), self.model
        paths = [Path(name).expanduser() for name in names if name]
        directories = [path for path in paths if any(path.glob(_WEIGHTS_PATTERN))]
        for directory in directories:
            if _hash_checkpoint(directory) == revision:
                return directory
        if directories:
            raise lidframe.LidframeError(
                f"the weights in {directories[0]} have changed since training. Train again."
            )
        if self.folder_ or self.is_local_:
            raise lidframe.LidframeError(
                f"its checkpoint directory {paths[0]} is missing. Restore it, or put it in the working "
                f"directory as {self.model}, or use a file from `lidframe bundle`, which holds the weights."
            )
        directory = download_checkpoint(
            self.model, revision, [*self.optional_files, *extra_files], self._check_config
        )
        _require_safetensors(self.model, directory)
        return directory

    def get_saved_options(self) -> dict[str, Any]:
        path = Path(self.folder_ or self.model).expanduser()
        if not path.is_absolute():
            return self.get_params()
        record_path(self.get_revision(), path)
        return self.get_params() | {"model": path.name}

    def get_state(self) -> dict[str, Any]:
        state = super().get_state()
        return state | {"is_local_": True} if state.pop("folder_", "") else state

    def _check_config(self, directory: Path) -> None:
        """Override it to refuse the config.json in `directory` before any weights are downloaded."""

    def _resolve_layer_number(self, layer: float, depth: int) -> int:
        """`layer` is counted from 1, from -1 at the top, or as a fraction of `depth`."""
        number = max(round(layer * depth), 1) if 0 < layer < 1 else layer + (depth + 1) * (layer < 0)
        if number not in range(1, depth + 1):
            raise lidframe.LidframeError(f"{self.model} has no layer {layer:g}; it has 1 to {depth}.")
        return int(number)

    def _resolve_main_branch(self) -> str:
        """Return the commit of the downloaded snapshot. It is cached, since the client is slow to import."""

        def download_snapshot() -> str:
            return str(download_checkpoint(self.model, None, self.optional_files, self._check_config))

        def is_current(snapshot: str) -> bool:
            main = Path(snapshot).parent.parent / "refs" / "main"
            return not main.is_file() or main.read_text(encoding="utf-8") == Path(snapshot).name

        return Path(lidframe.prepared(("snapshot", self.model), download_snapshot, is_valid=is_current)).name


def _hash_checkpoint(directory: Path) -> str:
    _require_safetensors(str(directory), directory)
    directory = directory.resolve()
    return hash_files(sorted([*directory.glob("*.json"), *directory.glob(_WEIGHTS_PATTERN)]))


def _require_safetensors(model: str, directory: Path) -> None:
    if not any(directory.glob(_WEIGHTS_PATTERN)):
        raise lidframe.LidframeError(
            f"{model} has no model.safetensors. Weights in a .bin or .pt file are a pickle, which can run "
            "code, so lidframe doesn't open them. If you trust them, load the model with transformers, call "
            "save_pretrained(DIRECTORY), and name that directory."
        )
