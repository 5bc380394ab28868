"""Running a recipe: fit every system, score every test set, and record the results."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lidframe.components.registry import Plugin, Registry
from lidframe.corpus.corpus import Corpus
from lidframe.corpus.discovery import describe_skipped
from lidframe.corpus.folds import split_train_test
from lidframe.corpus.utterance import TARGET
from lidframe.engine.graph import Graph
from lidframe.engine.pooling import ScorePool
from lidframe.engine.recipe import Recipe
from lidframe.engine.rows import ORIGINAL, Rows
from lidframe.errors import LidframeError
from lidframe.evaluation.metrics import Trials
from lidframe.evaluation.score_files import describe_unscored
from lidframe.experiment.data import Data, Splits
from lidframe.experiment.directory import lock_experiment, write_experiment
from lidframe.experiment.preview import describe_plan
from lidframe.experiment.provenance import describe_run, format_command
from lidframe.experiment.results import Results
from lidframe.inference.decision import validate_fraction
from lidframe.pipeline import Pipeline
from lidframe.runtime.progress import Progress
from lidframe.training.dataset import Dataset
from lidframe.training.extraction import READING
from lidframe.training.training import NO_SPEECH, Training
from lidframe.training.workspace import RunLog, open_workspace

PathLike = str | os.PathLike[str]


def run(
    recipe: PathLike,
    train: Data | None = None,
    test: Data | Sequence[Data] = (),
    *,
    dev: Data | None = None,
    exp: PathLike | None = None,
    options: Mapping[str, Any] | None = None,
    languages: Sequence[str] | None = None,
    durations: Sequence[float] = (),
    open_set: float | None = None,
    target_domain: str = TARGET,
    stage: str | int | None = None,
    stop_stage: str | int | None = None,
    dry_run: bool = False,
    embed_audio: bool = False,
    seed: int = 0,
    jobs: int = 1,
    cache: PathLike | None = None,
    scheduler: str | None = None,
    plugins: Iterable[Plugin] | Registry = (),
    allow_commands: bool = False,
    transcripts: bool = False,
    progress: Progress | None = None,
) -> Results:
    """Train a recipe's systems, evaluate them, and make a model of the last, as `lidframe run` does.

    Args:
        recipe: A named recipe, or a TOML file.
        train: A `Corpus` or its path; by default, the recipe's own data.
        test: One or several. Without any, a fifth of the speakers are held out, and the model is then
            fitted on everything.
        dev: Data to tune and calibrate on, instead of folds of the training speakers.
        exp: The directory for the model, scores and report. Without it or `cache`, nothing is written.
        options: Changes to the recipe, such as `{"svm.C": 10}`.
        languages: Use only these.
        durations: Also test on utterances cut to each of these seconds.
        open_set: Allow test languages that weren't learnt, rejecting this share of those that were.
        target_domain: The value of the `domain` column that the test data come from.
        stage: Redo this stage and later ones, even if they are cached. A name, or a number from 1.
        stop_stage: Stop after this stage.
        dry_run: Only fill in the results' `plan`: what is cached, what would be done, and why.
        embed_audio: Put the worst errors' audio inside the report, rather than link to it.
        seed: For folds, augmented copies and initial values.
        jobs: Cores to use; -1 is all.
        cache: A directory for finished stages; by default, `cache` in `exp`.
        scheduler: The address of a Dask scheduler to work on.
        plugins: Plugin files, modules or component classes that aren't installed.
        allow_commands: Run the commands in a `wav.scp`.
        transcripts: Read a Kaldi directory's `text` as phones.
        progress: Receives progress and warnings.

    Returns:
        The metrics, scores and caveats, and the model.
    """
    plugins = plugins if isinstance(plugins, Registry) else list(plugins)
    keywords = {name: value for name, value in locals().items() if name != "recipe"}
    progress = progress or Progress()
    registry = Registry.from_plugins(plugins)
    parsed_recipe = Recipe.read(recipe).with_options(options or {})
    full_graph, title = parsed_recipe.build(registry), parsed_recipe.path.stem
    full_graph.select_system()  # refuses a recipe without a backend
    if open_set is not None:
        validate_fraction("the open-set rate", open_set)
    inputs = Splits.read(
        parsed_recipe, train, dev, test, allow_commands=allow_commands, transcripts=transcripts
    )
    splits = inputs.select_languages(languages, target_domain, open_set is not None)
    graph, redo = _select_stages(full_graph, splits, durations, stage, stop_stage)
    is_complete = full_graph.systems[-1] in graph
    evaluation_splits = replace(splits, tests=splits.tests if graph.systems else [])
    if graph.systems and not splits.tests:
        remainder, held_out = split_train_test(splits.train)
        evaluation_splits = Splits(remainder, splits.dev, [held_out])

    directory = Path(exp) if exp else None
    cache = cache or (directory and directory / "cache")
    with (
        open_workspace(cache, jobs, scheduler, progress, redo, graph) as workspace,
        lock_experiment(directory, progress) if directory and not dry_run else nullcontext(),
    ):
        log = workspace.log
        # `Corpus.read` has already warned about these.
        log.caveats += [message for corpus in inputs.corpora for message in describe_skipped(corpus.skipped)]
        for caveat in [
            *registry.load_errors,
            *evaluation_splits.describe_test_leakage(),
            *splits.describe_missing_target(),
        ]:
            log.add_caveat(caveat)
        tests = [
            corpus
            for test in evaluation_splits.tests
            for corpus in (test, *map(test.truncate_utterances, durations))
        ]
        # Each is planned only after the previous one has run, so that it reuses those cache entries.
        factories = [partial(Training, graph, workspace, evaluation_splits.train, splits.dev, tests, seed)]
        if is_complete and evaluation_splits.train is not splits.train:
            factories.append(
                partial(Training, graph.select_system(), workspace, splits.train, splits.dev, seed=seed)
            )
        if dry_run:
            plan = [step for factory in factories for step in describe_plan(factory(), redo, directory)]
            return Results(title, caveats=log.caveats, plan=plan)
        trainings = [factory().run() for factory in factories]
        results = _collect_results(title, trainings[0], trainings[-1], open_set, log, registry)
        command = format_command("run", [recipe], keywords)
        results.provenance = describe_run(command, full_graph, registry, seed, _list_datasets(trainings))
        if is_complete:
            results.model = Pipeline.from_fitted(trainings[-1].build_model(), trainings[-1].caveats, registry)
        if directory and results.trials:
            reported_count = len(results.caveats)
            write_experiment(directory, results, "run", embed_audio)
            for caveat in results.caveats[reported_count:]:
                progress.caveat(caveat)
    return results


def _select_stages(
    graph: Graph, splits: Splits, durations: Sequence[float], first: str | int | None, last: str | int | None
) -> tuple[Graph, frozenset[str]]:
    """The stages to run on these data, and the names of those to recompute even if they are cached."""
    start = len(graph.names) if first is None else graph.get_stage_index(first)
    stop = len(graph.names) if last is None else graph.get_stage_index(last) + 1
    if first is not None and start >= stop:
        raise LidframeError(f"--stage {first} comes after --stop-stage {last}.")
    for seconds in durations:
        (splits.tests or [splits.train])[0].truncate_utterances(seconds)  # validates the duration
    data_kinds = [corpus.kinds for corpus in splits.corpora] + ([["audio"]] if durations else [])
    stages = [stage for stage in graph.trim_to_data(*data_kinds) if stage.name in graph.names[:stop]]
    if not stages:
        raise LidframeError(f"these data enter the recipe after stage {last}, so there is nothing to run.")
    return graph.with_stages(stages), frozenset(graph.names[start:])


def _collect_results(
    title: str, evaluated: Training, final: Training, open_set: float | None, log: RunLog, registry: Registry
) -> Results:
    """`final` differs from `evaluated` if test speakers were held out of the training data."""
    trials = {
        system: {
            data.corpus.name: _build_trials(evaluated, system, data, open_set) for data in evaluated.tests
        }
        for system in evaluated.graph.systems
    }
    charts = {
        name: [chart for chart in evaluated.get_charts(name) if len(chart.y)]
        for name in evaluated.graph.names
    }
    skipped = []
    for data in evaluated.tests:
        last_trials = trials[evaluated.graph.systems[-1]][data.corpus.name]
        unscored = np.flatnonzero(last_trials.unscored).tolist()
        reasons = {index: data.failures.get(index, NO_SPEECH) for index in unscored}
        skipped += _list_skipped(data.corpus, reasons)
        for caveat in describe_unscored(last_trials, reasons):
            log.add_caveat(caveat)
    skipped += _list_skipped(final.train.corpus, final.skipped)
    stages: dict[str, dict[str, Any]] = {
        stage.name: {
            "use": registry.get_entry(stage.component).name,
            "input": list(stage.inputs),
            "options": stage.component.get_params(),
            "fingerprint": evaluated.plan.fingerprints[stage.name],
            "seconds": log.seconds.get(stage.name),
        }
        for stage in evaluated.graph
    }
    stages[READING] = {"seconds": log.seconds.get(READING)}
    dev = evaluated.plan.dev
    development = {system: _build_trials(evaluated, system, dev, None) for system in trials} if dev else {}
    return Results(title, trials, log.caveats, None, stages, charts, skipped, development=development)


def _list_datasets(trainings: Sequence[Training]) -> list[tuple[str, Dataset]]:
    """Each dataset with its role. A second training refits the model on all the training data."""
    evaluated, dev = trainings[0], trainings[0].plan.dev
    return [
        ("train", evaluated.train),
        *([("dev", dev)] if dev else []),
        *(("test", data) for data in evaluated.tests),
        *(("final train", training.train) for training in trainings[1:]),
    ]


def _build_trials(training: Training, system: str, data: Dataset, open_set: float | None) -> Trials:
    stage = training.get_calibration(system)
    pool = ScorePool(stage.inputs, len(training.languages), len(data.corpus))
    pool.add({backend: _get_scores(training, backend, data) for backend in stage.inputs})
    fusion, backend_scores = stage.component, pool.compute_scores()
    return Trials(
        data.corpus,
        training.languages,
        fusion.compute_log_likelihoods(backend_scores),
        backend_scores.seconds if training.graph.takes == "audio" else None,
        fusion.compute_in_set_scores(backend_scores),
        -np.inf if open_set is None else fusion.get_rejection_threshold(open_set),
    )


def _get_scores(training: Training, backend: str, data: Dataset) -> Rows:
    if data is not training.plan.dev:
        return training.get_test_scores(backend, data)
    rows = training.get_held_out_scores(backend)
    return rows.take(rows.ids["variant"] == ORIGINAL)


def _list_skipped(corpus: Corpus, reasons: Mapping[int, str]) -> list[tuple[str, str, str, str]]:
    return [
        (corpus.name, corpus[index].id, corpus[index].location, reason) for index, reason in reasons.items()
    ]
