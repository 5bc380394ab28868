"""Matching language labels by code, tag or name. A label is never rewritten."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lidframe.errors import LidframeError, build_unknown_name_error, format_list
from lidframe.storage.text import normalize_label

if TYPE_CHECKING:
    from langcodes import Language

_TAG = re.compile(r"[a-z]{2,3}([-_][A-Za-z0-9]{1,8})*")
#: ISO 639 reserves qaa to qtz for private use.
_PRIVATE_USE_TAG = re.compile(r"q[a-t][a-z]([-_].*)?", re.IGNORECASE)
_QUALIFIED_NAME = re.compile(r"(.+?) *\((.+)\)")
#: Speech labelled `zh` in these regions is Cantonese, as in Common Voice's zh-HK.
_CANTONESE_REGIONS = ("HK", "MO")


def match_language(name: str, known: Iterable[str]) -> str:
    """Return the label that `name` denotes.

    Args:
        name: A label, a BCP 47 tag, an ISO 639 code or a language's name, in any letter case.
        known: The labels to choose from, which may take any of those forms.

    Returns:
        One of `known`, unchanged: `match_language("Mandarin", ["en", "zh-CN"])` is `"zh-CN"`.

    Raises:
        LidframeError: If no label matches, or several match equally well.
    """
    known = list(known)
    if (match := find_language(name, known)) is None:
        # A common language that isn't in `known` is no typo: Malay doesn't mean Malayalam.
        requested = parse_language(normalize_label(name))
        is_common = requested is not None and requested.language in _load_common_names()
        spellings = {text: label for label in known for text in (label, language_name(label)) if text}
        raise build_unknown_name_error("language", str(name), known, {} if is_common else spellings)
    return match


def find_language(name: str, known: Iterable[str]) -> str | None:
    """Return the label in `known` that `name` denotes, as `match_language` does, or None if none matches."""
    known = list(dict.fromkeys(known))
    if name in known:
        return name
    matches = [candidate for candidate in known if _normalize_tag(candidate) == _normalize_tag(name)]
    matches = matches or _find_best_matches(normalize_label(name), known)
    if len(matches) > 1:
        choices = format_list(map(describe_language, matches), 12)
        raise LidframeError(f"the language {name!r} could be any of {choices}. Name the ones you mean.")
    return matches[0] if matches else None


def language_name(code: str) -> str | None:
    """Return the English name of the label `code`, such as `French` for `fr`, or None if it has none.

    An uppercase label has no name: `MSA` and `EGY` are more often Arabic than Malay and Ancient Egyptian.
    """
    if code in _load_common_names():
        return _load_common_names()[code]
    language = _parse_code(code) if _TAG.fullmatch(code) else None
    name = language and language.display_name()
    return name if name and "Unknown" not in name and _normalize_tag(name) != _normalize_tag(code) else None


def describe_language(code: str) -> str:
    """Format a label for display: `fr (French)`, or the label alone if it has no name."""
    name = language_name(code)
    return f"{code} ({name})" if name else code


@lru_cache(maxsize=1024)
def parse_language(text: str) -> Language | None:
    """Parse a tag, a code or a name. Return None for other text, and for a private-use code."""
    if _PRIVATE_USE_TAG.fullmatch(text):
        return None
    if _TAG.fullmatch(text.lower()) and (language := _parse_code(text)):
        return language
    if language := _parse_name(text):
        return language
    if (match := _QUALIFIED_NAME.fullmatch(text)) and (language := _parse_name(match[1])):
        subtag = _look_up_code("territory", match[2]) or _look_up_code("script", match[2]) or match[2]
        return _parse_code(f"{language}-{subtag}")
    return None


@cache
def _load_common_names() -> dict[str, str]:
    """Return langcodes' names for common codes. Importing it would add 60 ms to every `identify`."""
    lines = Path(__file__).with_name("language_names.tsv").read_text(encoding="utf-8").splitlines()
    return dict(line.split("\t") for line in lines)


def _normalize_tag(name: str) -> str:
    return normalize_label(name).casefold().replace("_", "-")


def _find_best_matches(name: str, known: list[str]) -> list[str]:
    """Return the labels of the same language whose other subtags agree best."""
    if (requested := parse_language(name)) is None:
        return []
    offered = {
        candidate: language
        for candidate in known
        if (language := parse_language(normalize_label(candidate)))
        and language.private in (None, requested.private)
    }
    matches = [candidate for candidate in offered if _is_same_language(requested, offered[candidate])]
    matches = matches or [c for c in offered if _matches_by_macrolanguage(requested, offered[c])]
    scores = {candidate: _score_subtags(requested, offered[candidate]) for candidate in matches}
    return [candidate for candidate in matches if scores[candidate] == max(scores.values())]


def _get_spoken_code(language: Language) -> str | None:
    is_cantonese = language.language == "zh" and language.territory in _CANTONESE_REGIONS
    return "yue" if is_cantonese else language.language


def _is_same_language(requested: Language, offered: Language) -> bool:
    """Without a region, `zh` covers `zh-HK` too."""
    if requested.language == offered.language and not requested.territory:
        return True
    return _get_spoken_code(requested) == _get_spoken_code(offered)


def _matches_by_macrolanguage(requested: Language, offered: Language) -> bool:
    """A macrolanguage covers all its members, but only its standard member (Mandarin) is accepted as it."""
    from langcodes.data_dicts import MACROLANGUAGES

    requested_code, offered_code = _get_spoken_code(requested), _get_spoken_code(offered)
    if requested_code == "yue" or (offered_code == "yue" and requested.territory):
        return False
    macrolanguage = "no" if requested_code == "nb" else requested.prefer_macrolanguage().language
    return macrolanguage == offered_code or requested_code == MACROLANGUAGES.get(offered_code or "")


def _score_subtags(requested: Language, offered: Language) -> tuple[bool, int, bool]:
    """Rank by equality, then by agreement of the subtags, then by being the bare requested code."""

    def get_subtags(language: Language) -> tuple[Any, ...]:
        script = language.maximize().script if language.territory else language.script
        return script, language.territory, language.variants, language.extlangs

    pairs = zip(get_subtags(requested), get_subtags(offered), strict=True)
    agreement = sum(1 if a == b else -2 for a, b in pairs if a and b)
    return requested == offered, agreement, str(offered) == requested.language


def _parse_code(code: str) -> Language | None:
    if _PRIVATE_USE_TAG.fullmatch(code):
        return None
    from langcodes import Language, tag_is_valid

    return Language.get(code) if tag_is_valid(code) and Language.get(code).language else None


def _parse_name(name: str) -> Language | None:
    code = _look_up_code("language", name) or _look_up_code("language", name, locale="und")
    return _parse_code(code) if code else None


def _look_up_code(category: str, name: str, locale: str = "en") -> str | None:
    """Match the whole name. `langcodes.find` matches a prefix, and takes `Chinese Cantonese` for Chinese."""
    from language_data.names import load_trie, normalize_name
    from language_data.util import data_filename

    codes = load_trie(data_filename(f"trie/{locale}/name_to_{category}.marisa")).get(normalize_name(name))
    return str(codes[0], "utf-8") if codes else None
