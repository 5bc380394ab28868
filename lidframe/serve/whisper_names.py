"""A model's labels as Whisper spells them, for clients of whisper-asr-webservice."""

from functools import cache

import langcodes

from lidframe.corpus.languages import parse_language

#: Where Whisper departs from BCP 47's codes, and from Unicode's English names.
_CODES = {"fil": "tl", "jv": "jw", "nb": "no"}
_NAMES = {"bn": "bengali", "mi": "maori", "my": "myanmar", "nn": "nynorsk", "tl": "tagalog"}


@cache
def get_whisper_name_and_code(label: str) -> tuple[str, str]:
    """`cmn_hans_cn` and `Mandarin` give ("chinese", "zh"). A label that names no language stays as it is."""
    if (language := parse_language(label)) is None:
        return label, label
    code = language.prefer_macrolanguage().language or label
    code = _CODES.get(code, code)
    return _NAMES.get(code) or langcodes.Language.get(code).language_name().lower(), code
