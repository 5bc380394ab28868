"""Comparing a track's language tag with the language of its speech."""

from collections.abc import Sequence

from lidframe.corpus.languages import find_language
from lidframe.inference.result import UNKNOWN, Identification

#: A tag is right if its language has this share of the speech, or this probability.
_MIN_TAG_FRACTION = 0.2


def is_tag_wrong(result: Identification, languages: Sequence[str], candidates: Sequence[str]) -> bool | None:
    """Whether `result.track_language` contradicts the speech, or None if the model can't tell.

    It can't without a tag or a decision, or if the tag is none of its `languages`: speech in a language that
    it lacks would contradict the right tag. `candidates` are the languages that the request allowed.
    """
    tag = result.track_language
    if not tag or result.reason in ("no speech", "unsure"):
        return None
    # One by one, since a macrolanguage's tag matches several labels: `nor` is both `no` and `nn`.
    labels = {label for label in languages if find_language(tag, [label])}
    if not labels:
        return None
    if sum(result.shares.get(label, 0) for label in labels) >= _MIN_TAG_FRACTION:
        return False
    if result.language is None:  # the speech is in none of the candidates, whatever their probabilities
        return True if labels.issubset(candidates) else None
    if not labels.issubset(candidates) and result.shares.get(UNKNOWN, 0) >= _MIN_TAG_FRACTION:
        return None
    return sum(result.probabilities.get(label, 0) for label in labels) < _MIN_TAG_FRACTION
