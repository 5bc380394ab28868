"""Grapheme-to-phoneme conversion: text to IPA phones without stress, length, tone or diacritics.

It uses the rules of orthographies.toml where a language has some, and espeak-ng otherwise.
"""

import ctypes
import ctypes.util
import itertools
import re
import tomllib
import unicodedata
from functools import cache, lru_cache
from pathlib import Path

import lidframe
from lidframe_plugins import Attributes

_ORTHOGRAPHIES = tomllib.loads(Path(__file__).with_name("orthographies.toml").read_text(encoding="utf-8"))
#: espeak-ng guesses these scripts' vowels or readings, or writes their phones in another alphabet than IPA.
_UNRELIABLE_VOICES = {"ar", "cmn", "hak", "he", "ja", "my", "shn", "th", "yue", "zh"}
_SYMBOL_VARIANTS = str.maketrans(
    {"g": "ɡ", "ε": "ɛ", "ʦ": "ts", "ʧ": "tʃ", "ʤ": "dʒ", "ɚ": "əɹ", "ᵻ": "ɨ", "ɫ": "l"}
)
# From espeak-ng's speak_lib.h.
_AUDIO_OUTPUT_RETRIEVAL, _CHARS_UTF8, _IPA_WITH_UNDERSCORES = 1, 1, 0x02 | ord("_") << 8


def convert_to_phones(text: str, language: str) -> list[str] | None:
    """None if there are no reliable rules for `language`, or if `text` is partly in another script."""
    if language in _ORTHOGRAPHIES["rules"]:
        ipa = _apply_rules(text, language)
    else:
        ipa = _run_espeak(text, _ORTHOGRAPHIES["voices"].get(language, language))
    return split_phones(ipa) if ipa else None


def split_phones(ipa: str) -> list[str] | None:
    """Split at _ and space. A diphthong gives two phones; an affricate or a geminate gives one."""
    phones = [
        phone
        for symbol in re.split(r"[_\s]+", ipa.translate(_SYMBOL_VARIANTS))
        for phone in _simplify(symbol)
    ]
    if not phones or not set(phones) <= _get_inventory():
        return None
    return [phone for phone, _ in itertools.groupby(phones)]


@cache
def _simplify(symbol: str) -> list[str]:
    letters = "".join(
        character if character in _get_inventory() else unicodedata.normalize("NFD", character)[0]
        for character in unicodedata.normalize("NFC", symbol)
        if unicodedata.category(character) in ("Ll", "Lo", "Lu")
    )
    letters = re.sub(r"(?<=.)ɜ$", "", letters)  # espeak-ng writes the tone number 3 as this vowel
    return [letters] if letters in _get_inventory() else list(letters)


@cache
def _get_inventory() -> set[str]:
    attributes = Attributes()
    attributes.prepare()
    return {phone for phone, (manner, _) in attributes.tables_["IPA"].items() if manner != "silence"}


def _apply_rules(text: str, language: str) -> str | None:
    """Longest match first. A letter without a rule loses its diacritics; digits can't be converted."""
    rules, pattern = _compile_rules(language)
    phones = []
    for grapheme in pattern.findall(unicodedata.normalize("NFC", re.sub("[’ʼ]", "'", text.lower()))):
        phone = rules.get(grapheme, rules.get(unicodedata.normalize("NFD", grapheme)[0]))
        if phone is None:
            return None
        phones.append(phone)
    return " ".join(phones)


@cache
def _compile_rules(language: str) -> tuple[dict[str, str], re.Pattern[str]]:
    script, *overrides = _ORTHOGRAPHIES["rules"][language].split()
    pairs = (rule.split("=") for rule in [*_ORTHOGRAPHIES["scripts"][script].split(), *overrides])
    rules = dict(pairs)
    return rules, re.compile("|".join([*map(re.escape, sorted(rules, key=len, reverse=True)), r"[^\W_]"]))


def _run_espeak(text: str, voice: str) -> str | None:
    if voice.casefold().partition("-")[0] in _UNRELIABLE_VOICES or not _select_voice(voice):
        return None
    buffer = ctypes.create_string_buffer(text.encode())
    cursor, clauses = ctypes.c_void_p(ctypes.addressof(buffer)), []
    while cursor.value:
        clause = _load_espeak().espeak_TextToPhonemes(
            ctypes.byref(cursor), _CHARS_UTF8, _IPA_WITH_UNDERSCORES
        )
        clauses.append(clause.decode(errors="replace"))
    ipa = " ".join(clauses)
    return None if "(" in ipa else ipa  # a switch of language is written as (en)


@lru_cache(maxsize=1)
def _select_voice(voice: str) -> bool:
    """Cached for the current voice only, since loading one takes longer than converting a sentence."""
    return bool(re.fullmatch(r"[\w-]+", voice)) and not _load_espeak().espeak_SetVoiceByName(voice.encode())


@cache
def _load_espeak() -> ctypes.CDLL:
    """The library converts text without synthesising it, which the program can't."""
    if not (name := ctypes.util.find_library("espeak-ng")):
        raise lidframe.LidframeError("converting text to phones needs espeak-ng. Install it.")
    library = ctypes.CDLL(name)
    library.espeak_Initialize(_AUDIO_OUTPUT_RETRIEVAL, 0, None, 0)
    library.espeak_TextToPhonemes.restype = ctypes.c_char_p
    return library
