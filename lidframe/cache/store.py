"""The cache: results stored under a hash of everything that they depend on."""

import os
import re
import time
from pathlib import Path
from typing import Any

from lidframe.audio.sources import hash_content
from lidframe.errors import LidframeError
from lidframe.storage.archive import CorruptArchiveError, read_archive, write_archive
from lidframe.storage.files import is_temporary_file, replace_atomically

_ENTRY_NAME = re.compile(r"[0-9a-f]{32}\.(lidcache|lidaudio)")
_SECONDS_PER_DAY = 86400


class MemoryStore:
    """For fitting without a cache directory."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def get(self, key: str) -> Any:
        return self._values.get(key)

    def put(self, key: str, value: Any) -> None:
        self._values[key] = value

    def delete(self, key: str) -> None:
        self._values.pop(key, None)

    def spool(self, audio: bytes) -> Path | bytes:
        return audio


class DiskStore:
    """One checksummed, atomically written file per entry, so concurrent or killed runs can't corrupt it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()

    def get(self, key: str) -> Any:
        """The value, or None if it is absent or corrupt."""
        path = self._get_path(key, ".lidcache")
        try:
            value = read_archive(path)
        except FileNotFoundError, CorruptArchiveError:
            return None
        if os.access(path, os.W_OK):
            os.utime(path)  # `clean` treats the modification time as the time of last use
        return value

    def put(self, key: str, value: Any) -> None:
        write_archive(self._get_path(key, ".lidcache"), value, {})

    def delete(self, key: str) -> None:
        self._get_path(key, ".lidcache").unlink(missing_ok=True)

    def spool(self, audio: bytes) -> Path | bytes:
        """Store the contents of an audio file where workers can read them."""
        path = self._get_path(hash_content(audio), ".lidaudio")
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(audio)
        return path

    def _get_path(self, key: str, suffix: str) -> Path:
        return self.directory / key[:2] / f"{key}{suffix}"


type Store = MemoryStore | DiskStore


def clean(folder: str | os.PathLike[str], *, older_than: float = 0) -> tuple[int, int]:
    """Delete the entries of `folder`, an experiment or cache directory, unused for `older_than` days.

    Returns the number of deleted entries, and their bytes. Other files stay.
    """
    directory = Path(folder)
    if not directory.is_dir():
        raise LidframeError(f"{directory}: no such directory.")
    sizes = []
    for path in (directory / "cache" if (directory / "cache").is_dir() else directory).glob("??/*"):
        is_entry = _ENTRY_NAME.fullmatch(path.name) or is_temporary_file(path)
        if is_entry and time.time() - path.stat().st_mtime >= older_than * _SECONDS_PER_DAY:
            sizes.append(path.stat().st_size)
            path.unlink()
    return len(sizes), sum(sizes)


def require_entry(store: Store, key: str) -> Any:
    """An entry that this run has already written or verified."""
    value = store.get(key)
    if value is None:
        raise LidframeError(
            "a cache entry was deleted during the run. Run it again; on a cluster, check that every worker "
            "sees the cache at the same path."
        )
    return value
