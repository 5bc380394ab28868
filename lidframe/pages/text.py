"""Preparing text for a page: hiding this machine's directories, and isolating right-to-left words."""

import os
import re
from collections.abc import Collection
from pathlib import Path

_SEPARATOR = re.compile(r"[\\/]")
#: The start of an absolute path or a file URL, or of a path that begins in a parent directory.
_PATH_START = re.compile(r"(?<![\w/\\.…])(?:file://)?(?=(?:[A-Za-z]:|~|\.\.)?[\\/])")
_RTL_CHARACTER = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
_RTL_WORDS = re.compile(f"{_RTL_CHARACTER}(?:[ \u200c\u200d_-]*{_RTL_CHARACTER})*")


def isolate_rtl(text: str) -> str:
    """Enclose right-to-left words in Unicode isolates, so that they reorder no number or word beside them."""
    return _RTL_WORDS.sub("\u2067\\g<0>\u2069", text)


def hide_directories(text: str) -> str:
    """Shorten each path that begins with an existing directory: `/home/ana/calls/1.wav` is `…/1.wav`.

    The file system tells where a directory name with spaces ends, and that `/a/` in a transcript is no path.
    """
    parts, position = [], 0
    for match in _PATH_START.finditer(text):
        if match.start() >= position and (end := _find_directory_end(text, match.end())):
            parts += [text[position : match.start()], "…"]
            position = end
    return "".join(parts) + text[position:]


def find_common_directory(paths: Collection[Path]) -> Path | None:
    """The deepest directory that contains all the absolute `paths`, unless they name the user below it."""
    if len({path.anchor for path in paths}) != 1:
        return None
    directory = Path(os.path.commonpath({path.parent for path in paths}))
    return None if Path.home().is_relative_to(directory) else directory


def _find_directory_end(text: str, start: int) -> int:
    """The index of the separator after the deepest directory that begins at `start`, or else 0."""
    end = 0
    for separator in _SEPARATOR.finditer(text, start):
        prefix = text[start : separator.start()]
        if not prefix.strip("./\\"):
            continue
        if not os.path.isdir(os.path.expanduser(prefix)):  # noqa: PTH111, PTH112 (they accept any text)
            break
        end = separator.start()
    return end
