"""A per-machine cache for components, for values such as an encoder's converted weights."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path

from lidframe.cache.store import DiskStore
from lidframe.errors import LidframeWarning
from lidframe.storage.archive import compute_digest


def get_prepared_directory() -> Path:
    """The directory of `prepared`: $LIDFRAME_PREPARED, or `lidframe` in the user's cache directory."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (never raises)
    return Path(os.environ.get("LIDFRAME_PREPARED") or Path(cache_home, "lidframe"))


def prepared[T](key: object, make: Callable[[], T], *, is_valid: Callable[[T], bool] | None = None) -> T:
    """The result of `make()`, cached on this machine under `key`, which must cover all its dependencies.

    Both are arrays and JSON values, which may nest. A corrupt entry is recomputed, as is one for which
    `is_valid` is false. Processes may share the directory, and `lidframe clean --weights` empties it.
    """
    store, entry_key = DiskStore(get_prepared_directory()), compute_digest(key)
    try:
        value: T | None = store.get(entry_key)
    except OSError:
        value = None
    if value is None or (is_valid and not is_valid(value)):
        value = make()
        try:
            store.put(entry_key, value)
        except OSError:
            message = (
                f"{store.directory} can't be written, so weights are prepared again at every start. Set "
                "LIDFRAME_PREPARED to a writable directory, or use a bundle."
            )
            warnings.warn(message, LidframeWarning, stacklevel=1)
    return value
