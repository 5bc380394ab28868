"""The errors and warnings that users see, and helpers for their messages."""

import re
from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher

_MIN_SIMILARITY = 0.8
#: One changed letter turns a shorter name into an unrelated one, as it turns `swe` into `sw`.
_MIN_FUZZY_LENGTH = 4


class LidframeError(ValueError):
    """Invalid input. The message gives the location and the remedy."""


class AudioError(LidframeError):
    """One recording can't be used; others are unaffected."""


class EmptyAudioError(AudioError):
    """A recording has no samples."""


class SegmentRangeError(AudioError):
    """A segment extends past the end of its recording."""


class RecordingTooLongError(AudioError):
    """A recording is longer than the setting `max_recording_hours`."""


class LidframeWarning(UserWarning):
    """A warning about a result. Those issued during fitting appear in the run's report."""


def build_unknown_name_error(
    category: str, name: str, known: Iterable[str], spellings: Mapping[str, str] | None = None
) -> LidframeError:
    """Build the error for a `name` that isn't in `known`, with a suggestion if it is a typo of one.

    `spellings` maps each text that `name` is compared with to its suggestion. By default, they are `known`.
    """
    known = list(dict.fromkeys(known))
    if spellings is None:
        spellings = {candidate: candidate for candidate in known}
    match = find_intended_name(name, spellings)
    hint = "" if match is None else f" Did you mean {spellings[match]!r}?"
    return LidframeError(f"unknown {category} {name!r}.{hint} Choices: {format_list(known, 40) or 'none'}.")


def find_intended_name(name: str, candidates: Iterable[str]) -> str | None:
    """Return the most similar candidate of which `name` is a typo or an abbreviation, if there is one."""
    words = _split_words(name)
    text, similarities = "".join(words), {}
    for candidate in candidates:
        candidate_words = _split_words(candidate)
        candidate_text = "".join(candidate_words)
        similarity = SequenceMatcher(None, text, candidate_text).ratio()
        has_same_letters = set(text) == set(candidate_text) and abs(len(text) - len(candidate_text)) <= 1
        is_part = set(words) <= set(candidate_words)
        is_close = similarity >= _MIN_SIMILARITY or candidate_text.startswith(text)
        if (
            similarity == 1
            or (len(text) >= _MIN_FUZZY_LENGTH - 1 and (has_same_letters or is_part))
            or (len(text) >= _MIN_FUZZY_LENGTH and is_close)
        ):
            similarities[candidate] = similarity
    return max(similarities, key=similarities.__getitem__, default=None)


def format_list(items: Iterable[object], max_count: int = 5) -> str:
    """Join the first `max_count` items with commas, and give the count of the others."""
    texts = [str(item) for item in items]
    suffix = f" and {len(texts) - max_count} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^-_.\s]+", name.casefold())
