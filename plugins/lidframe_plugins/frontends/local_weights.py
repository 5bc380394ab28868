"""Weights in local files. A model holds their hash, and the machine that saved it records their path."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import xxhash

import lidframe


def hash_files(files: Sequence[Path]) -> str:
    """Return one hash of the contents of `files`. They are read again only after they have changed."""
    stats = [(file, s.st_size, s.st_ctime_ns, s.st_mtime_ns) for file in files for s in [file.stat()]]
    return lidframe.prepared(
        ("revision", stats), lambda: xxhash.xxh3_128_hexdigest("".join(map(_hash_file, files)).encode())
    )


def record_path(content_hash: str, path: Path) -> None:
    with suppress(OSError):
        lidframe.get_prepared_directory().mkdir(parents=True, exist_ok=True)
        _get_record_file(content_hash).write_bytes(os.fsencode(path))


def get_recorded_path(content_hash: str) -> str:
    """Return the path that `record_path` received, or "" if there is none."""
    try:
        return os.fsdecode(_get_record_file(content_hash).read_bytes())
    except OSError:
        return ""


def _get_record_file(content_hash: str) -> Path:
    """It isn't a cache entry, so `lidframe clean --weights` keeps it."""
    return lidframe.get_prepared_directory() / f"{xxhash.xxh3_64_hexdigest(content_hash.encode())}.path"


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
