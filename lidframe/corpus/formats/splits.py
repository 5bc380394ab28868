"""Splits in directory and file names, with the keywords and delimiters of Hugging Face's `datasets`."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from lidframe.errors import LidframeError, format_list

#: The components of a relative path.
type Parts = tuple[str, ...]

_DELIMITER = r"(?:[-._ ]|(?<=\d))"
_SPLIT_NAME = re.compile(
    rf"(?:(?P<prefix>.*){_DELIMITER})?"
    r"(?P<keyword>(?P<train>train(?:ing)?)|validation|valid|val|dev|test(?:ing)?|eval(?:uation)?)"
    rf"\d*(?:{_DELIMITER}(?P<suffix>.*))?",
    re.IGNORECASE,
)
#: Where shards are named as `push_to_hub` names them, a split such as `train_noisy` is another split.
_TRAINING_SHARD_NAME = re.compile(r"train-\d{5}-of-\d{5}")


def select_training_shards(files: Collection[Parts], root: Path) -> dict[Parts, Parts]:
    """As `select_training_split`; but as in `datasets`, a shard in no split is not training data."""
    selected = select_training_split(files, root)
    exact_matches = {parts for parts in selected if _TRAINING_SHARD_NAME.match(parts[-1])}
    matches = exact_matches or {
        parts
        for parts in selected
        if any((match := _SPLIT_NAME.fullmatch(name)) and match["train"] for name in parts)
    }
    return {parts: selected[parts] for parts in matches} or selected


def select_training_split(files: Collection[Parts], root: Path) -> dict[Parts, Parts]:
    """Map each training file to its directories below `root`, less the split's own.

    As in `datasets`, file names count only if no directory names a split. A file in no split is kept.
    """
    directories = {parts[:-1] for parts in files}
    if not (matches := _match_directories(directories)):
        is_one_split = _SPLIT_NAME.fullmatch(root.absolute().name)
        file_matches = {parts: match for parts in files if (match := _SPLIT_NAME.fullmatch(parts[-1]))}
        excluded = set() if is_one_split else _find_excluded(file_matches, len(files), root) or set()
        return {parts: parts[:-1] for parts in files if parts not in excluded}
    name_matches = {parts: match for parts, (_, match) in matches.items()}
    if (excluded_directories := _find_excluded(name_matches, len(directories), root)) is None:
        return {parts: parts[:-1] for parts in files}
    selected = {parts: matches[parts] for parts in matches.keys() - excluded_directories}
    has_common_prefix = len({parts[:depth] for parts, (depth, _) in selected.items()}) == 1  # such as data/
    stripped = {parts: parts for parts in directories - matches.keys()}
    for parts, (depth, match) in selected.items():
        below, remainder = parts[depth + 1 :], match["prefix"] or match["suffix"]
        stripped[parts] = below if below and has_common_prefix else parts[:depth] + below
        if not stripped[parts] and remainder:  # such as fr_train/
            stripped[parts] = (remainder,)
    return {parts: stripped[parts[:-1]] for parts in files if parts[:-1] in stripped}


def _match_directories(directories: set[Parts]) -> dict[Parts, tuple[int, re.Match[str]]]:
    """Return the depth and the match of the component that names each directory's split, if one does.

    In en/dev/train/, `dev` is a speaker: the split is at the depth where most directories name one.
    """
    candidates: dict[Parts, dict[int, re.Match[str]]] = defaultdict(dict)
    keywords = defaultdict(list)
    for parts in directories:
        for depth, name in enumerate(parts):
            if match := _SPLIT_NAME.fullmatch(name):
                candidates[parts][depth] = match
                keywords[depth].append(match["keyword"].lower())
    ranks = {depth: (len(names), len(set(names)), -depth) for depth, names in keywords.items()}
    return {
        parts: max(matches.items(), key=lambda item: ranks[item[0]]) for parts, matches in candidates.items()
    }


def _find_excluded(matches: dict[Parts, re.Match[str]], path_count: int, root: Path) -> set[Parts] | None:
    """Return the paths of the other splits, or None if the matches aren't splits (a speaker named Val)."""
    if any(match["train"] for match in matches.values()):
        return {parts for parts, match in matches.items() if not match["train"]}
    if len(matches) < path_count:
        return None
    if len(keywords := {match["keyword"].lower() for match in matches.values()}) > 1:
        raise LidframeError(
            f"{root} has no training split, only {format_list(sorted(keywords))}. "
            "Name one split's directory or shards, or list its files in a table."
        )
    return set()
