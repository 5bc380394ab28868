"""The output directory of an export. No file in it is replaced, and nothing is written outside it."""

import filecmp
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from lidframe.errors import AudioError, LidframeError, format_list
from lidframe.storage.files import open_staging_directory, write_utf8


@dataclass
class ExportDirectory:
    """Files are written under `staging_path`, and move to `path` together when all are complete."""

    path: Path
    staging_path: Path
    #: The errors of the recordings that were skipped, by their display paths.
    failures: dict[str, str] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)

    def stage_file(self, name: str) -> Path:
        """The path at which to write the file `name`, which may be in a subdirectory."""
        (self.staging_path / name).parent.mkdir(exist_ok=True)
        return self.staging_path / name

    def write_lines(self, name: str, lines: Iterable[str]) -> None:
        write_utf8(self.staging_path / name, "".join(f"{line}\n" for line in lines))

    @contextmanager
    def catch_audio_error(self, display_path: str) -> Iterator[None]:
        """Record an unreadable recording in `failures`, so that the others are still exported."""
        try:
            yield
        except AudioError as error:
            self.failures[display_path] = str(error)


@contextmanager
def open_export_directory(path: Path) -> Iterator[ExportDirectory]:
    if path.exists() and not path.is_dir():
        raise LidframeError(f"the output {path} is a file; it should be a directory.")
    path, is_new = path.resolve(), not path.exists()
    try:
        with open_staging_directory(path) as staging_path:
            yield (directory := ExportDirectory(path, staging_path))
            _commit_files(directory)
    finally:
        if is_new:
            with suppress(OSError):  # rmdir fails unless nothing was exported
                path.rmdir()


def _commit_files(directory: ExportDirectory) -> None:
    staged_paths = sorted(filter(Path.is_file, directory.staging_path.rglob("*")))
    names = [path.relative_to(directory.staging_path) for path in staged_paths]
    if conflicts := [name for name in names if _has_conflict(directory, name)]:
        raise LidframeError(
            f"{directory.path} already has {format_list(conflicts, 3)}, with other contents, so nothing was "
            "exported. Choose another directory, or delete what you don't need."
        )
    directory.files = [directory.path / name for name in names]
    for staged_path, target in zip(staged_paths, directory.files, strict=True):
        if not target.exists():
            target.parent.mkdir(exist_ok=True)
            staged_path.rename(target)


def _has_conflict(directory: ExportDirectory, name: Path) -> bool:
    target = directory.path / name
    if len(name.parts) > 1 and (target.parent.is_symlink() or target.parent.is_file()):
        return True
    return os.path.lexists(target) and not (
        target.is_file() and filecmp.cmp(directory.staging_path / name, target, shallow=False)
    )
