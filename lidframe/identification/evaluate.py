"""`evaluate`: metrics, paired differences and a report for score files, result tables and experiments."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lidframe.corpus.corpus import Corpus
from lidframe.errors import LidframeError
from lidframe.evaluation.metrics import Trials
from lidframe.evaluation.pairing import pair_trials
from lidframe.evaluation.score_files import read_key, read_trials
from lidframe.experiment.directory import find_model_scores, write_evaluation
from lidframe.experiment.provenance import describe_evaluation
from lidframe.experiment.results import Results
from lidframe.identification.names import assign_unique_names, sanitize_file_name
from lidframe.identification.trials import build_result_trials
from lidframe.storage.text import NoHeaderError, read_table

PathLike = str | os.PathLike[str]


def evaluate_scores(
    scores: PathLike | Sequence[PathLike],
    key: PathLike,
    *,
    exp: PathLike | None = None,
    embed_audio: bool = False,
) -> Results:
    """Measure one system, or compare several, as `lidframe evaluate` does.

    Args:
        scores: One or several of: a table of `utt` or `segmentid`, then a column of log-likelihoods for each
            language; a table that `identify` wrote; or an experiment directory, which stands for its model.
        key: Any corpus, or a table of ids and languages.
        exp: A directory for results.json and report.html. Without it, nothing is written.
        embed_audio: Put the worst errors' audio inside the report, instead of links to it.

    Returns:
        The results of each system, named after its path, on one test, named after `key`. Each system but the
        first has its paired `differences` from the first.
    """
    paths = [Path(scores)] if isinstance(scores, str | os.PathLike) else list(map(Path, scores))
    if not paths:
        raise LidframeError("scores is empty. Name at least one system.")
    corpus, names = read_key(Path(key)), name_systems(paths)
    files = [find_model_scores(path, corpus) if path.is_dir() else path for path in paths]
    systems, caveats = {}, []
    for name, file in zip(names, files, strict=True):
        systems[name], messages = _read_system(file, corpus)
        caveats += [f"{name}: {message}" for message in messages] if len(paths) > 1 else messages
    systems, messages = pair_trials(systems)
    results = Results(
        " vs ".join(names) if len(paths) > 1 else paths[0].resolve().name,
        {name: {corpus.name: trials} for name, trials in systems.items()},
        caveats + messages,
        provenance=describe_evaluation([*paths, Path(key)], dict(zip(names, files, strict=True)), corpus),
    )
    if exp is not None:
        write_evaluation(Path(exp), results, embed_audio)
    return results


def name_systems(paths: Sequence[Path]) -> list[str]:
    """Each file's stem or directory's name, with as many parent directories as tell them apart."""
    absolute_paths = (Path(os.path.abspath(path)) for path in paths)  # noqa: PTH100 (keeps links)
    parts = [[*path.parent.parts[1:], path.name if path.is_dir() else path.stem] for path in absolute_paths]
    return list(assign_unique_names(dict(enumerate(parts)), sanitize_file_name).values())


def _read_system(path: Path, key: Corpus) -> tuple[Trials, list[str]]:
    with suppress(NoHeaderError):
        table = read_table(path, ["probability"], notes=True)
        if {"path", "language"} <= set(table.columns):
            return build_result_trials(table, key)
    return read_trials(path, key)
