"""Matching one file's languages with another's."""

from collections.abc import Collection
from contextlib import suppress

from lidframe.corpus.languages import find_language
from lidframe.errors import LidframeError, format_list


def match_labels(labels: Collection[str], reference: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """Each label as `reference` spells it, and a caveat if any changes, as `eng` does beside `en`.

    Only labels that the other file lacks are matched, and only one to one.
    """
    unmatched_labels = sorted(set(labels) - set(reference))
    unmatched_references = sorted(set(reference) - set(labels))
    changes = {}
    for name in unmatched_references:
        with suppress(LidframeError):
            if (label := find_language(name, unmatched_labels)) and find_language(
                label, unmatched_references
            ) == name:
                changes[label] = name
    descriptions = [f"{old} for {new}" for old, new in changes.items() if old.casefold() != new.casefold()]
    caveats = (
        [f"The files name languages differently. Took {format_list(descriptions, 12)}."]
        if descriptions
        else []
    )
    return {name: changes.get(name, name) for name in labels}, caveats
