"""Writing files without losing any.

A command replaces or deletes only a file that it wrote and that is unchanged since. Each output directory
has a manifest with the writer and the checksum of every output, by relative name, so a copy of the directory
stays valid. Any other file is refused by `check_output`, or renamed to a backup that a warning names.
"""

import filecmp
import hashlib
import json
import os
import re
import secrets
import shutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path

import xxhash

from lidframe.errors import LidframeError, LidframeWarning

MANIFEST_NAME = ".lidframe.json"
_STAGING_NAME = ".lidframe-staging"
_TEMPORARY_NAME = re.compile(r"\.lidframe-[0-9a-f]{16}\.partial")


def check_output(path: Path, writer: str) -> None:
    """Raise, before any work, unless `writer` (such as "embed") may replace `path` without a backup."""
    target = path.resolve()
    if not _is_replaceable(target, writer, _read_manifest(target.parent).get(target.name)):
        raise LidframeError(
            f"{path} exists and is not an unmodified output of `{writer}`, so it stays as it is. "
            "Choose another name, or move it."
        )


def write_output(path: Path, text: str, writer: str) -> None:
    with stage_output(path, writer) as staged_path:
        write_utf8(staged_path, text)


def write_utf8(staged_path: Path, text: str) -> None:
    """Write a text file in a staging directory."""
    staged_path.parent.mkdir(parents=True, exist_ok=True)
    staged_path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


@contextmanager
def stage_output(path: Path, writer: str) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` on success. Symlinks are followed."""
    target = path.resolve()
    with stage_outputs(target.parent, writer) as staging_directory:
        yield staging_directory / target.name


@contextmanager
def stage_outputs(directory: Path, writer: str, obsolete: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a staging directory, whose files move into `directory` on success.

    The files named in `obsolete` are removed first, in order, so a crash never mixes two sets of outputs.
    """
    with open_staging_directory(directory) as staging_directory:
        yield staging_directory
        _commit_outputs(staging_directory, directory, writer, obsolete)


@contextmanager
def open_staging_directory(directory: Path) -> Iterator[Path]:
    """Yield an empty hidden directory inside `directory`, to one writer at a time, and then delete it."""
    staging_directory = directory / _STAGING_NAME
    with lock_path(staging_directory):
        shutil.rmtree(staging_directory, ignore_errors=True)  # left by a killed process
        staging_directory.mkdir()
        try:
            with _name_in_os_error(directory):
                yield staging_directory
        finally:
            shutil.rmtree(staging_directory)


@contextmanager
def lock_path(
    path: Path, on_contention: Callable[[], AbstractContextManager[object]] = suppress
) -> Iterator[None]:
    """Hold an exclusive lock on `path`, after resolving symlinks. The system releases it if the process dies.

    If another process holds it, the wait happens inside `on_contention()`, which may raise instead.
    """
    from filelock import FileLock, Timeout

    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    lock_file = path.with_name(f".lidframe-{xxhash.xxh3_64_hexdigest(os.fsencode(path.name))}.lock")
    lock = FileLock(lock_file)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        with on_contention():
            lock.acquire()
    try:
        yield
    finally:
        with suppress(OSError):  # Windows can't unlink an open file
            lock_file.unlink()  # a waiter that locks an unlinked file retries
        lock.release()


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` on success, whatever is there. For caches."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".lidframe-{secrets.token_hex(8)}.partial")
    try:
        temporary_path.touch()
        mode = (path if path.exists() else temporary_path).stat().st_mode
        with _name_in_os_error(path):
            yield temporary_path
        temporary_path.chmod(mode)  # safetensors recreates the file with mode 0600
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def is_temporary_file(path: Path) -> bool:
    """Whether `replace_atomically` created `path`."""
    return _TEMPORARY_NAME.fullmatch(path.name) is not None


def choose_backup_path(path: Path) -> Path:
    """The first unused of NAME.old, NAME.old1, NAME.old2, ..."""
    candidates = (path.with_name(f"{path.name}.old{index or ''}") for index in count())
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))


@contextmanager
def _name_in_os_error(path: Path) -> Iterator[None]:
    """The error of a failed `write`, as on a full disk, has no file name of its own."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise


def _commit_outputs(staging_directory: Path, directory: Path, writer: str, obsolete: Sequence[str]) -> None:
    staged_paths = {
        path.relative_to(staging_directory).as_posix(): path
        for path in sorted(staging_directory.rglob("*"), key=lambda path: (len(path.parts), path))
        if path.is_file() and path.name != MANIFEST_NAME
    }
    for name, staged_path in staged_paths.items():
        if (directory / name).exists() and not (directory / name).is_file():
            raise LidframeError(f"{directory / name} is not a regular file. Choose another name, or move it.")
        with staged_path.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(directory / name, staged_path)  # a private file stays private

    manifest = _read_manifest(directory)
    foreign_paths = [
        path
        for name in dict.fromkeys([*obsolete, *staged_paths])
        if not _is_replaceable(path := directory / name, writer, manifest.get(name))
        and not (name in staged_paths and filecmp.cmp(path, staged_paths[name], shallow=False))
    ]
    manifest = {name: entry for name, entry in manifest.items() if (directory / name).exists()}
    _write_manifest(
        directory, manifest | {name: _build_entry(path, writer) for name, path in staged_paths.items()}
    )

    for path in foreign_paths:
        backup_path = path.rename(choose_backup_path(path))
        message = f"{path} was not an unmodified output of `{writer}`, so it is kept as {backup_path.name}."
        warnings.warn(message, LidframeWarning, stacklevel=1)
    for name in obsolete:
        (directory / name).unlink(missing_ok=True)
        if "/" in name:
            with suppress(OSError):  # not empty
                (directory / name).parent.rmdir()
    for name, staged_path in staged_paths.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        staged_path.move(directory / name)  # a subdirectory may link to another file system


def _is_replaceable(path: Path, writer: str, entry: object) -> bool:
    """An empty file, such as mktemp's, has no content to lose."""
    if not path.is_file():
        return not path.exists()
    return not path.stat().st_size or (entry is not None and entry == _build_entry(path, writer))


def _build_entry(path: Path, writer: str) -> dict[str, str]:
    with path.open("rb") as file:
        return {"writer": writer, "xxh128": hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()}


def _read_manifest(directory: Path) -> dict[str, object]:
    """Without a readable manifest, every file is foreign, which loses nothing."""
    try:
        return dict(json.loads((directory / MANIFEST_NAME).read_bytes()))
    except OSError, TypeError, ValueError:
        return {}


def _write_manifest(directory: Path, manifest: dict[str, object]) -> None:
    # In a sticky directory such as /tmp, the manifest may belong to another user.
    with suppress(PermissionError), replace_atomically(directory / MANIFEST_NAME) as temporary_path:
        temporary_path.write_text(json.dumps(manifest, indent=1) + "\n", encoding="ascii")
