"""A result table of `identify` as one system's trials on a key."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable
from pathlib import Path, PurePath

import numpy as np

from lidframe.corpus.corpus import Corpus
from lidframe.corpus.utterance import Utterance
from lidframe.errors import LidframeError, format_list
from lidframe.evaluation.metrics import Trials
from lidframe.evaluation.score_files import describe_unscored, strip_sphere_extension
from lidframe.evaluation.spelling import match_labels
from lidframe.identification.rows import ResultRow, parse_results, parse_uri
from lidframe.inference.result import Identification
from lidframe.storage.text import Table

_MIN_PROBABILITY = 1e-300
#: The table rounds each probability to six digits.
_ROUNDING_TOLERANCE = 1e-5
#: The ways to find an utterance's rows. Each gives the identifiers of a row, and that of an utterance.
_MATCHERS: list[tuple[Callable[[ResultRow], set[Hashable]], Callable[[Utterance], Hashable]]] = [
    (lambda row: {row.result.utt or row.result.path}, lambda utterance: utterance.id),
    (
        lambda row: {_locate_segment(parse_uri(row.uri), row.start, row.end)},
        lambda utterance: _locate_segment(utterance.audio, utterance.start, utterance.end),
    ),
    (
        lambda row: {(row.result.path, row.start, row.end)},
        lambda utterance: (utterance.location, utterance.start, utterance.end),
    ),
    # A key with audio is never matched by name, since another directory may use the same file names.
    (
        lambda row: {PurePath(row.result.path or "").name, PurePath(row.result.path or "").stem},
        lambda utterance: None if utterance.audio else strip_sphere_extension(utterance.id),
    ),
]


def build_result_trials(table: Table, key: Corpus) -> tuple[Trials, list[str]]:
    """The key's utterances with their results, and caveats. One without a language gets a constant row.

    The trials have scores only if every row lists the probability of every candidate.
    """
    rows = list(parse_results(table).values())
    matches = _match_rows(rows, key, table.path)
    results = {index: row.result for index, row in matches.items() if row.result.language}
    labels = {label for result in results.values() for label in (result.language, *result.probabilities)}
    spelling, caveats = match_labels(list(filter(None, labels)), key.languages)
    has_scores = set(key.languages) <= set(spelling.values()) and all(
        result.probabilities.keys() == labels and sum(result.probabilities.values()) > 1 - _ROUNDING_TOLERANCE
        for result in results.values()
    )
    languages = sorted({*key.languages, *spelling.values()})
    columns = {label: languages.index(language) for label, language in spelling.items()}
    scores = np.zeros((len(key), len(languages)))
    for index, result in results.items():
        for label, score in _compute_scores(result, has_scores).items():
            scores[index, columns[label]] = score

    trials = Trials(key, languages, scores, has_scores=has_scores)
    reasons = {
        index: row.result.error or row.result.reason or "no language" for index, row in matches.items()
    }
    caveats += describe_unscored(trials, reasons)
    if not has_scores:
        caveats.append(
            "The table lacks some languages' probabilities, so only the error is measured. For the other "
            f"metrics, identify with --languages and --top {len(key.languages)}."
        )
    if corrected_count := sum(row.is_corrected for row in matches.values()):
        caveats.append(
            f"The language of {corrected_count} row(s) was edited, so the error isn't the model's own."
        )
    if (extra_count := len(rows) - len(matches)) > 0:
        caveats.append(f"{extra_count} row(s) aren't in the key, and are ignored.")
    return trials, caveats


def _compute_scores(result: Identification, has_scores: bool) -> dict[str, float]:
    """`result.language` scores highest, although in a mixed recording another may be more probable."""
    assert result.language
    if not has_scores:
        return {result.language: 1}
    scores = {
        label: np.log(max(probability, _MIN_PROBABILITY))
        for label, probability in result.probabilities.items()
    }
    best_other = max((score for label, score in scores.items() if label != result.language), default=-np.inf)
    return scores | {result.language: max(scores[result.language], best_other + _ROUNDING_TOLERANCE)}


def _match_rows(rows: list[ResultRow], key: Corpus, path: Path) -> dict[int, ResultRow]:
    """Each utterance's row, by index, from the matcher that finds the most."""
    best: dict[int, list[ResultRow]] = {}
    for identify_row, identify_utterance in _MATCHERS:
        rows_by_id = defaultdict(list)
        for row in rows:
            for identifier in identify_row(row) - {None}:
                rows_by_id[identifier].append(row)
        candidates = {
            index: _select_channel(matches, utterance)
            for index, utterance in enumerate(key)
            if (matches := rows_by_id.get(identify_utterance(utterance)))
        }
        if len(best := max(best, candidates, key=len)) == len(key):
            break
    if not best:
        example = f" (such as {rows[0].result.utt or rows[0].result.path})" if rows else ""
        raise LidframeError(f"no row of {path}{example} is in {key.name} (such as {key[0].id}).")
    if ambiguous := [key[index].id for index, matches in best.items() if len(matches) > 1]:
        raise LidframeError(
            f"{path} has several rows for {format_list(ambiguous, 3)}. Keep one for each utterance, "
            "or run `lidframe identify` on the key itself."
        )
    return {index: matches[0] for index, matches in best.items()}


def _select_channel(rows: list[ResultRow], utterance: Utterance) -> list[ResultRow]:
    """The rows on the utterance's channel and track, if there are any."""
    location = utterance.channel, utterance.track or 0
    return [row for row in rows if (row.result.channel, row.result.track or 0) == location] or rows


def _locate_segment(audio: object, start: float, end: float | None) -> Hashable:
    return (os.path.realpath(audio), start, end) if isinstance(audio, Path) else None
