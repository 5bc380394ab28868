"""Plain text output. Control characters in users' text are escaped."""

import re
import sys

from lidframe.storage.text import escape_control_characters


def print_text(message: object) -> None:
    """Print a line on standard output."""
    print(escape_control_characters(message, keep="\n"))


def print_to_stderr(message: object) -> None:
    """Print a line on standard error."""
    print(escape_control_characters(message, keep="\n"), file=sys.stderr, flush=True)


def print_json(text: str) -> None:
    """Also escape the control characters above U+001F, which `json` leaves as they are."""

    def escape_character(match: re.Match[str]) -> str:
        return match[0] if escape_control_characters(match[0]) == match[0] else f"\\u{ord(match[0]):04x}"

    print(re.sub(r"[^\x00-\x7e]", escape_character, text), flush=True)
