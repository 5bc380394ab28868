"""Score tables and keys: in lidframe's format and in NIST LRE's."""

import re
from pathlib import Path

import numpy as np

from lidframe.corpus.corpus import Corpus
from lidframe.corpus.discovery import is_shard
from lidframe.corpus.formats.tables import extract_labels
from lidframe.corpus.languages import language_name
from lidframe.corpus.utterance import Utterance
from lidframe.errors import LidframeError, format_list
from lidframe.evaluation.metrics import Trials
from lidframe.evaluation.spelling import match_labels
from lidframe.storage.text import Table, format_rows, normalize_column_name, normalize_label, read_table

_ID_COLUMNS = ["utt", "segmentid"]
_LANGUAGE_COLUMNS = ["language", "language_code"]
_MIN_SCORE = -1e6
#: Words in the names of numeric columns that are not languages.
_NON_LANGUAGE_PATTERN = re.compile(
    r"(?<![a-z])(dur|duration|len|length|secs?|seconds|time|start|end|offset|frames|samples|channel|speaker|spk|"
    r"age|snr|confidence|entropy|margin|rank|index|unnamed|fold|weight|correct)(?![a-z])"
)


def format_scores(trials: Trials) -> str:
    rows = ([u.id, *scores] for u, scores in zip(trials.corpus, trials.scores.tolist(), strict=True))
    return format_rows([["utt", *trials.languages], *rows])


def read_trials(scores_path: Path, key: Corpus) -> tuple[Trials, list[str]]:
    """The key's utterances with their scores, and caveats. An unscored one gets a constant row."""
    table = read_table(scores_path, _ID_COLUMNS)
    id_column = _require_column(table, _ID_COLUMNS)
    names = [name for name in table.header if normalize_column_name(name) not in (id_column, "")]
    spelling, caveats = match_labels([normalize_label(name) for name in names], key.languages)
    languages = {name: spelling[normalize_label(name)] for name in names}
    columns, ignored = _select_score_columns(
        table, names, [name for name in names if languages[name] in key.languages]
    )
    if len(columns) < 2 or not table.rows:
        raise LidframeError(f"{scores_path} should have a column of scores for each language, and some rows.")
    values = np.array([table.parse_numbers(normalize_column_name(name)) for name in columns], float).T
    by_id: dict[str, np.ndarray] = {}
    for (line, row), scores in zip(table.rows.items(), values, strict=True):
        if by_id.setdefault(strip_sphere_extension(row[id_column]), scores) is not scores:
            raise table.build_error(line, f"{row[id_column]} is scored twice. Remove one row.")
    ids = [strip_sphere_extension(u.id) for u in key]
    if by_id.keys().isdisjoint(ids):
        raise LidframeError(
            f"no id in {scores_path} (such as {next(iter(by_id))}) is in {key.name} (such as {ids[0]})."
        )
    matrix = np.array([by_id.get(utterance_id, np.full(len(columns), np.nan)) for utterance_id in ids])
    matrix = np.clip(matrix, _MIN_SCORE, -_MIN_SCORE)
    matrix[np.isnan(matrix).any(axis=1)] = 0

    trials = Trials(key, [languages[name] for name in columns], matrix)
    caveats += describe_unscored(trials, {})
    if ignored:
        caveats.append(f"These columns don't name languages, and are ignored: {format_list(ignored, 12)}.")
    if extra := by_id.keys() - set(ids):
        caveats.append(
            f"{len(extra)} scored utterances aren't in the key, and are ignored: "
            f"{format_list(sorted(extra), 3)}."
        )
    if (values >= 0).all() and np.allclose(values.sum(axis=1), 1, atol=0.02):
        raise LidframeError(
            f"{scores_path} holds probabilities. The metrics need log-likelihoods: take logarithms."
        )
    return trials, caveats


def read_scored_ids(scores_path: Path) -> set[str]:
    table = read_table(scores_path, _ID_COLUMNS)
    id_column = _require_column(table, _ID_COLUMNS)
    return {strip_sphere_extension(row[id_column]) for row in table.rows.values()}


def read_key(path: Path) -> Corpus:
    """Any corpus, or a table of just ids and languages."""
    from lidframe.corpus.validation import find_case_collisions, require_labelled

    is_other_format = is_shard(path) or path.suffix.lower() in (".npy", ".npz", ".gz", ".json", ".jsonl")
    is_table = path.is_file() and not is_other_format
    table = read_table(path, [*_ID_COLUMNS, "path"]) if is_table else None
    if table is None or "path" in table.columns:
        key = Corpus.read(path, allow_commands=True)  # nothing is decoded, so no command runs
    else:
        ids, languages = _require_column(table, _ID_COLUMNS), _require_column(table, _LANGUAGE_COLUMNS)
        rows = table.rows.values()
        key = Corpus(
            (Utterance(row[ids], *extract_labels({**row, "language": row[languages]})) for row in rows),
            path.stem,
        )
    require_labelled(key, None)
    if clashes := find_case_collisions(set(key.languages)):
        raise LidframeError(f"{path}: these languages differ only in letter case: {format_list(clashes)}.")
    return key


def describe_unscored(trials: Trials, reasons: dict[int, str]) -> list[str]:
    locations = [
        f"{trials.corpus[index].location} ({reasons.get(index, 'no score').rstrip('.')})"
        for index in np.flatnonzero(trials.unscored).tolist()
    ]
    message = f"{len(locations)} utterance(s) of {trials.corpus.name} couldn't be scored, and count as errors"
    return [f"{message}: {format_list(locations, 3)}."] if locations else []


def _select_score_columns(
    table: Table, names: list[str], key_columns: list[str]
) -> tuple[list[str], list[str]]:
    """The columns that hold scores, and the other columns of numbers. The key may lack a language."""
    numeric_columns = [
        name
        for name in names
        if name not in key_columns and _contains_number(table, normalize_column_name(name))
    ]
    ignored = [name for name in numeric_columns if _NON_LANGUAGE_PATTERN.search(normalize_column_name(name))]
    key_scores = np.array([table.parse_numbers(normalize_column_name(name)) for name in key_columns], float)
    for name in numeric_columns:
        if name not in ignored and np.isfinite(key_scores).any():
            values = np.array(table.parse_numbers(normalize_column_name(name)), float)
            is_usually_highest = np.mean(values > np.fmax.reduce(key_scores)) > 0.5
            if is_usually_highest and (
                np.nanmedian(values) > np.nanmax(key_scores) or not language_name(normalize_label(name))
            ):
                raise LidframeError(
                    f"{table.path}: the column {name!r} is no language of the key, and it outscores them in "
                    "most rows. Delete the column if it holds something else, or add its language to the key."
                )
    return [
        name for name in names if name in key_columns or (name in numeric_columns and name not in ignored)
    ], ignored


def _contains_number(table: Table, column: str) -> bool:
    return any(re.fullmatch(r"[-−+\d.,eE]*\d", row[column]) for row in table.rows.values())


def _require_column(table: Table, names: list[str]) -> str:
    for name in names:
        if name in table.columns:
            return name
    raise LidframeError(f"{table.path} needs a column called {' or '.join(names)}.")


def strip_sphere_extension(utterance_id: str) -> str:
    """NIST's keys and submissions differ in whether ids end in `.sph`."""
    return utterance_id.removesuffix(".sph")
