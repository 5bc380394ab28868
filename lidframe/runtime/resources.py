"""The CPUs and memory that this process may use, within the limits of its cgroup (v1 or v2).

psutil reports the host's memory. joblib reads only the CPU quota of the root cgroup, so it misses the
limits that Slurm and systemd set on a nested one.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_MOUNT = Path("/sys/fs/cgroup")
#: For v2 and v1: the limit's file, the usage's file, and the key prefix of hierarchical memory.stat counters.
_MEMORY_FILES = [
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
]


def get_cpu_count(*, physical: bool = False) -> int:
    """Return the number of CPUs that this process may use, given its affinity and its cgroup's quota.

    With `physical`, the result is at most the number of physical cores, which suits matrix products.
    """
    counts = [os.process_cpu_count() or 1]
    for directory in _iter_cgroup_directories("cpu"):
        match _read_integers(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                counts.append(math.ceil(quota / period))
    if physical:
        import psutil

        counts.append(psutil.cpu_count(logical=False) or counts[0])
    return min(counts)


def get_total_memory() -> int:
    """Return the host's memory in bytes, or the cgroup's limit if that is lower."""
    import psutil

    return min([int(psutil.virtual_memory().total), *(limit for limit, _ in _iter_memory_limits())])


def get_available_memory() -> int:
    """Return the bytes that can still be allocated. Reclaimable page cache counts as available."""
    import psutil

    remaining = (max(limit - usage, 0) for limit, usage in _iter_memory_limits())
    return min([int(psutil.virtual_memory().available), *remaining])


def _iter_memory_limits() -> Iterator[tuple[int, int]]:
    """Yield the limit and the usage without page cache, in bytes, of each cgroup that has a limit."""
    for directory in _iter_cgroup_directories("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            for limit in _read_integers(directory, limit_file):
                fields = _read_fields(directory / "memory.stat")
                counters = dict(zip(fields[::2], fields[1::2], strict=True))
                cache = sum(int(counters.get(f"{prefix}{state}_file", 0)) for state in ("active", "inactive"))
                yield limit, max(sum(_read_integers(directory, usage_file)) - cache, 0)


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and its ancestors, whose limits all apply.

    A container may mount its own cgroup as the root, in which case only the last directory exists.
    """
    with suppress(OSError):
        for line in _CGROUP_MEMBERSHIP.read_text(encoding="utf-8", errors="surrogateescape").splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount = _CGROUP_MOUNT / controller if controllers else _CGROUP_MOUNT
                path = PurePosixPath(name.lstrip("/"))
                yield from (mount / ancestor for ancestor in (path, *path.parents))


def _read_integers(directory: Path, *names: str) -> list[int]:
    """Return the non-negative integers in the files `names`. "max" and -1, meaning no limit, are omitted."""
    return [int(field) for name in names for field in _read_fields(directory / name) if field.isdecimal()]


def _read_fields(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="ascii").split()
    except OSError:
        return []
