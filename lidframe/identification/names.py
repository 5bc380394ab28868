"""Unique names for recordings, in file names and in whitespace-separated formats."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path

from lidframe.audio.shards import ShardSample
from lidframe.audio.sources import Source
from lidframe.storage.text import escape_control_characters

_MAX_NAME_BYTES = 180
#: What some file system forbids, and what would make a hidden file, a command-line option or a formula.
_UNSAFE_IN_FILE_NAME = re.compile(
    r'[<>:"/\\|?*]|^[-+=@. ]|[. ]$|^(?=(?i:con|prn|aux|nul|com\d|lpt\d)(\.|$))|^$'
)


def assign_unique_names[Key: Hashable](
    parts: Mapping[Key, Sequence[str]], sanitize: Callable[[str], str]
) -> dict[Key, str]:
    """Name each key by its last part. Collisions get the preceding parts, or else a numeric suffix.

    Names differ by more than letter case, since some file systems are case-insensitive.
    """
    depths = dict.fromkeys(parts, 1)
    while True:
        names = {key: _truncate_name(sanitize("-".join(parts[key][-depths[key] :]))) for key in parts}
        name_parent_pairs = {(_fold_name(names[key]), tuple(parts[key][:-1])) for key in parts}
        parent_counts = Counter(name for name, _ in name_parent_pairs)
        ambiguous_keys = [
            key
            for key in parts
            if parent_counts[_fold_name(names[key])] > 1 and depths[key] < len(parts[key])
        ]
        if not ambiguous_keys:
            break
        depths |= {key: depths[key] + 1 for key in ambiguous_keys}
    used_names = set(map(_fold_name, names.values()))
    suffixes: Counter[str] = Counter()
    for key, name in names.items():
        suffixes[folded := _fold_name(name)] += 1
        if suffixes[folded] > 1:
            while _fold_name(numbered_name := f"{name}-{suffixes[folded]}") in used_names:
                suffixes[folded] += 1
            names[key] = numbered_name
            used_names.add(_fold_name(numbered_name))
    return names


def split_path(path: Path) -> list[str]:
    """The directories of the absolute path, and the file's stem."""
    return [*path.absolute().parent.parts[1:], path.stem]


def split_source(source: Source | None, default_name: str) -> list[str]:
    """As `split_path`, with a sample's name after its shard's parts. Other sources get `default_name`."""
    if isinstance(source, ShardSample):
        return [*split_path(source.path), source.name]
    return split_path(source) if isinstance(source, Path) else [default_name]


def sanitize_file_name(text: str) -> str:
    return _UNSAFE_IN_FILE_NAME.sub("_", escape_control_characters(text))


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _truncate_name(name: str) -> str:
    return name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
