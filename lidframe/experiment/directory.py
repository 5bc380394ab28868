"""An experiment directory: one run at a time, and a model, scores and a report that all come from one run."""

import json
from contextlib import AbstractContextManager
from pathlib import Path

from lidframe.corpus.corpus import Corpus
from lidframe.errors import LidframeError, format_list
from lidframe.evaluation.score_files import format_scores, read_scored_ids, strip_sphere_extension
from lidframe.experiment.report import REPORT_FILES, render_report_files
from lidframe.experiment.results import Results
from lidframe.runtime.progress import Progress
from lidframe.storage.files import choose_backup_path, lock_path, stage_outputs, write_utf8
from lidframe.storage.text import format_rows

MODEL_FILE, RESULTS_FILE, RECIPE_FILE = "model.lid", "results.json", "resolved-recipe.toml"
_SKIPPED_COLUMNS = ["data", "utt", "path", "reason"]


def lock_experiment(directory: Path, progress: Progress) -> AbstractContextManager[None]:
    """Wait for any other run in `directory`."""
    return lock_path(
        directory / RESULTS_FILE, lambda: progress.step(f"waiting for another run in {directory}")
    )


def write_experiment(directory: Path, results: Results, writer: str, embed_audio: bool) -> None:
    """Replace the previous run's files. Nothing changes until all the new ones are complete."""
    model_path, backup_path = directory / MODEL_FILE, None
    if results.model is None and model_path.exists():
        backup_path = choose_backup_path(model_path)
        results.caveats.append(f"This run made no model. An earlier run's is now {backup_path.name}.")
    previous_scores = list_score_files(directory)
    obsolete = [*previous_scores, *(["skipped.tsv"] if previous_scores else []), *REPORT_FILES, RESULTS_FILE]
    with stage_outputs(directory, writer, obsolete) as staging_directory:
        if results.model is not None:
            results.model.save(staging_directory / MODEL_FILE)
        for system, tests in results.trials.items() if writer == "run" else ():
            for test, trials in tests.items():
                write_utf8(staging_directory / _format_score_name(system, test), format_scores(trials))
        if "recipe" in results.provenance:
            write_utf8(staging_directory / RECIPE_FILE, results.provenance["recipe"])
        if results.skipped:
            write_utf8(staging_directory / "skipped.tsv", format_rows([_SKIPPED_COLUMNS, *results.skipped]))
        for name, text in render_report_files(results, directory, embed_audio).items():
            write_utf8(staging_directory / name, text)
        write_utf8(staging_directory / RESULTS_FILE, results.as_json())
        if backup_path:
            model_path.rename(backup_path)


def write_evaluation(directory: Path, results: Results, embed_audio: bool) -> None:
    """Write the results of `evaluate`, unless they would replace those of a run."""
    with lock_experiment(directory, Progress()):
        if (directory / MODEL_FILE).exists() or list_score_files(directory):
            raise LidframeError(
                f"{directory} holds a run, whose report would be lost. Choose another directory."
            )
        write_experiment(directory, results, "evaluate", embed_audio)


def list_score_files(directory: Path) -> list[str]:
    """The relative names of the previous run's score tables, in its order. Other tables are the user's."""
    try:
        systems = json.loads((directory / RESULTS_FILE).read_bytes())["systems"]
        listed = [_format_score_name(system, test) for system, tests in systems.items() for test in tests]
    except OSError, ValueError, LookupError, TypeError, AttributeError:  # absent, or not a run's
        return []
    existing = {path.relative_to(directory).as_posix() for path in directory.glob("scores/**/*.tsv")}
    return [name for name in listed if name in existing]


def find_model_scores(directory: Path, key: Corpus) -> Path:
    """The last system's score table for the test set that shares most ids with `key`.

    Of several such sets, it is the one that is named as `key` is, or else the first.
    """
    if not (paths := [directory / name for name in list_score_files(directory)]):
        raise LidframeError(
            f"{directory} holds no scores of a run. Name a directory that `lidframe run --exp` wrote."
        )
    ids = {strip_sphere_extension(utterance.id) for utterance in key}
    counts = {path: len(ids & read_scored_ids(path)) for path in paths if path.parent == paths[-1].parent}
    best = max(counts, key=lambda path: (counts[path], path.stem == key.name))
    if not counts[best]:
        raise LidframeError(
            f"{directory} has scores for {format_list(path.stem for path in counts)}, but for no utterance "
            f"of {key.name}. Run it again with --test, or name a table from `lidframe identify --output`."
        )
    return best


def _format_score_name(system: str, test: str) -> str:
    return f"scores/{system}/{test}.tsv"
