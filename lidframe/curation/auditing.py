"""`audit`: cross-validation of a corpus's labels, and a search for duplicates and unusable rows."""

import copy
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lidframe.cache.windows import WindowCache
from lidframe.components.registry import Plugin, Registry
from lidframe.corpus.batches import map_in_batches
from lidframe.corpus.corpus import Corpus, CorpusPath, read_corpus
from lidframe.corpus.duplicates import find_duplicates
from lidframe.corpus.languages import describe_language
from lidframe.corpus.measurement import measure_utterances
from lidframe.corpus.utterance import TARGET
from lidframe.curation.audit_files import check_audit_output, write_audit
from lidframe.curation.findings import WRONG_LABEL, Audit, Finding
from lidframe.curation.label_noise import estimate_log_posteriors
from lidframe.engine.graph import Graph
from lidframe.engine.pooling import ScorePool
from lidframe.engine.recipe import Recipe
from lidframe.engine.rows import ORIGINAL
from lidframe.errors import LidframeError, format_list
from lidframe.inference.identifier import Identifier
from lidframe.inference.scoring import Scorer
from lidframe.runtime.progress import Progress
from lidframe.training.dataset import Dataset
from lidframe.training.training import NO_SPEECH, Training
from lidframe.training.workspace import RunLog, Workspace, open_workspace

PathLike = str | os.PathLike[str]
#: A label needs this many utterances for some to be trained on while others are held out.
_MIN_LABEL_COUNT = 3


def audit(
    data: Corpus | CorpusPath,
    recipe: PathLike = "neural",
    *,
    output: PathLike | None = None,
    embed_audio: bool = False,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    jobs: int | None = 1,
    cache: PathLike | None = None,
    scheduler: str | None = None,
    plugins: Iterable[Plugin] = (),
    allow_commands: bool = False,
    transcripts: bool = False,
    progress: Progress | None = None,
) -> Audit:
    """What `lidframe audit` does, with the same options. It changes no input.

    Args:
        data: A labelled corpus. Give it speakers if you can.
        recipe: A recipe's name or file. Its last system is trained on `data`, to score held-out speakers.
        output: A `.tsv` file for the findings. A page for listening and correcting goes beside it.
        embed_audio: Put the audio inside the page, instead of links to it.
        options: Changes to the recipe, as in `{"svm.C": 10}`.
        seed: For folds and augmented copies.
        jobs: Worker processes; None for every core.
        cache: A directory for finished stages, which `run` can share. Without it, all stays in memory.
        scheduler: The address of a Dask cluster to use instead.
        plugins: Components that aren't installed.
        allow_commands: Run the commands in a `wav.scp`.
        transcripts: Read a Kaldi directory's `text` as phones.
        progress: Receives progress and warnings.

    Returns:
        A finding for each utterance, in descending order of `confidence`.

    Example:
        >>> for finding in lidframe.audit("train.tsv").findings[:10]:  # doctest: +SKIP
        ...     print(finding.utterance.id, finding.suggested, finding.confidence)
    """
    data_path = Path(data) if isinstance(data, str | os.PathLike) else None
    if output is not None:
        check_audit_output(Path(output), data_path)
    corpus = read_corpus(data, allow_commands=allow_commands, transcripts=transcripts)
    graph = Recipe.read(recipe).with_options(options or {}).build(Registry(plugins)).select_system()
    findings = {utterance.id: Finding(utterance) for utterance in corpus}
    with open_workspace(cache, jobs, scheduler, progress) as workspace:
        auditor = _LabelAuditor(graph.trim_to_data(corpus.kinds, corpus.kinds), workspace, seed, findings)
        auditor.audit_labels(_audit_audio(corpus, findings, workspace).with_target(TARGET))
    ranked = sorted(findings.values(), key=lambda finding: -finding.confidence)
    result = Audit(corpus.name, ranked, workspace.log.caveats)
    if output is not None:
        write_audit(Path(output), result, corpus, data_path, embed_audio)
    return result


def _audit_audio(corpus: Corpus, findings: dict[str, Finding], workspace: Workspace) -> Corpus:
    """Flag unreadable rows and duplicates. Return the readable rows, with duplicates as one speaker."""
    grouped = [corpus[index] for indices in corpus.group_by_recording() for index in indices]
    results = map_in_batches(measure_utterances, grouped, workspace.workers)
    tracked = workspace.log.progress.track(results, len(grouped), "comparing recordings")
    measurements = {utterance: measurement for measurement, utterance in zip(tracked, grouped, strict=True)}
    for utterance, measurement in measurements.items():
        if measurement.error:
            finding = findings[utterance.id]
            finding.confidence, finding.problems = 1.0, {"unreadable": str(measurement.error)}
    readable = [utterance for utterance in corpus if not measurements[utterance].error]
    if not readable:
        raise LidframeError(
            f"none of {corpus.name} can be read. {corpus[0].location}: {measurements[corpus[0]].error}"
        )
    for indices in find_duplicates(readable, [measurements[utterance] for utterance in readable]):
        group = [readable[index] for index in indices]
        problem_type = "duplicate" if len({utterance.language for utterance in group}) > 1 else "copy"
        for utterance in group if problem_type == "duplicate" else group[1:]:
            others = (f"{other.id} [{other.language}]" for other in group if other is not utterance)
            findings[utterance.id].problems[problem_type] = f"the same as {format_list(others, 3)}"
        for index in indices:  # so that no model is tested on its training audio
            readable[index] = replace(readable[index], speaker=group[0].speaker or f"copies of {group[0].id}")
    return Corpus(readable, corpus.name)


class _LabelAuditor:
    """Trains `graph` on variants of a corpus's labels, and records the results in `findings`.

    Only the labels differ between trainings, so the features come from the cache.
    """

    def __init__(self, graph: Graph, workspace: Workspace, seed: int, findings: dict[str, Finding]) -> None:
        self._graph, self._seed, self._findings, self._log = graph, seed, findings, workspace.log
        self._workspace = replace(workspace, log=RunLog(_ProgressWithoutWarnings(self._log.progress)))

    def audit_labels(self, corpus: Corpus) -> None:
        first_pass = self._plan_training(_split_trainable(corpus, set())[0])
        first_pass.executor.run(until=first_pass.plan.find_speech_step)
        train, untrainable = _split_trainable(
            corpus, {first_pass.train.corpus[index].id for index in first_pass.skipped}
        )
        # Wrong labels also degrade the models, so a second round trains on corrected labels.
        corrected = _correct_labels(train, _compute_posteriors(self._plan_training(train).run(), train))
        training = self._plan_training(corrected, [untrainable] if len(untrainable) else []).run()
        self._flag_wrong_labels(training, train)
        for dataset in training.tests:
            self._suggest_labels(training, dataset)
        if self._graph.takes == "audio":
            self._flag_mixed_recordings(training)
        if languages := training.executor.folds.speaker_overlap_languages:
            self._log.add_caveat(
                f"For {format_list(languages, 12)} there is one speaker, or no speaker ids, so a speaker who "
                "always has the wrong label may go unnoticed."
            )

    def _plan_training(self, train: Corpus, tests: Iterable[Corpus] = ()) -> Training:
        return Training(self._graph, self._workspace, train, tests=list(tests), seed=self._seed)

    def _flag_wrong_labels(self, training: Training, corpus: Corpus) -> None:
        posteriors, languages = _compute_posteriors(training, corpus), corpus.languages
        for index, utterance in enumerate(corpus):
            finding = self._findings[utterance.id]
            if index in training.skipped:
                finding.confidence, finding.problems[NO_SPEECH] = 1.0, ""
            elif index not in posteriors:
                finding.problems["unchecked"] = ""
            else:
                finding.suggested = languages[posteriors[index].argmax()]
                label_index = languages.index(utterance.language)
                finding.confidence = float(np.delete(posteriors[index], label_index).sum())
                if finding.suggested != utterance.language:
                    finding.problems = {WRONG_LABEL: "", **finding.problems}

    def _suggest_labels(self, training: Training, dataset: Dataset) -> None:
        """For the utterances whose labels are missing, or too rare to train on."""
        for utterance, scores, seconds in zip(
            dataset.corpus, *_score_held_out(training, dataset), strict=True
        ):
            finding = self._findings[utterance.id]
            finding.suggested = training.languages[scores.argmax()] if seconds else None
            finding.confidence = 0.5 if seconds and utterance.language else 1.0
            finding.problems[
                ("rare label" if utterance.language else "no label") if seconds else NO_SPEECH
            ] = ""

    def _flag_mixed_recordings(self, training: Training) -> None:
        """A model predicts one label throughout a training recording, so each fold is identified held out."""
        corpus, folds, config = training.train.corpus, training.executor.folds, self._graph.diarization
        fold_by_index = dict(zip(folds.utterances.tolist(), folds.window_folds.tolist(), strict=True))
        min_seconds = (
            config.min_sampled_seconds if config.strategy == "sampled" else config.min_exhaustive_seconds
        )
        candidates = np.flatnonzero(_score_held_out(training, training.train)[1] >= min_seconds).tolist()
        for fold in sorted({fold_by_index[index] for index in candidates}):
            masked = Corpus(
                (
                    replace(u, language="") if fold_by_index.get(i) == fold else u
                    for i, u in enumerate(corpus)
                ),
                corpus.name,
            )
            if len(masked.languages) < 2:
                continue
            fold_training = self._plan_training(masked).run()
            cache = WindowCache(self._workspace.store, fold_training.plan.fingerprints)
            identifier = Identifier(Scorer(fold_training.build_model(), cache), open_set=0)
            utterances = [corpus[index] for index in candidates if fold_by_index[index] == fold]
            results = map_in_batches(identifier.identify, utterances, self._workspace.workers)
            tracked = self._log.progress.track(results, len(utterances), "looking for mixed recordings")
            for (result,), utterance in zip(tracked, utterances, strict=True):
                if len(shares := result.shares) > 1:
                    finding = self._findings[utterance.id]
                    parts = (f"{share:.0%} {describe_language(name)}" for name, share in shares.items())
                    finding.problems["mixed"] = ", ".join(parts)
                    finding.confidence = max(finding.confidence, 1 - max(shares.values()))


class _ProgressWithoutWarnings(Progress):
    """Training's warnings describe a model, which an audit doesn't return."""

    def __init__(self, progress: Progress) -> None:
        self.track, self.step = progress.track, progress.step  # type: ignore[method-assign]


def _split_trainable(corpus: Corpus, silent_ids: set[str]) -> tuple[Corpus, Corpus]:
    """The utterances whose labels have enough speech to train on, and the others."""
    label_counts = Counter(u.language for u in corpus if u.language and u.id not in silent_ids)
    train = corpus.filter_utterances(lambda u: label_counts[u.language] >= _MIN_LABEL_COUNT)
    if len(train.languages) < 2:
        raise LidframeError(
            f"an audit compares languages, so it needs two with {_MIN_LABEL_COUNT} spoken utterances each, "
            f"and {corpus.name} has {format_list(train.languages) or 'none'}. "
            "For one language, use `identify`."
        )
    return train, corpus.filter_utterances(lambda u: label_counts[u.language] < _MIN_LABEL_COUNT)


def _score_held_out(training: Training, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Each utterance's log-likelihoods from models that weren't trained on it, and its seconds of speech."""
    calibration = training.get_calibration(training.graph.systems[-1])
    pool = ScorePool(calibration.inputs, len(training.languages), len(dataset.corpus))
    for backend in calibration.inputs:
        rows = (
            training.get_held_out_scores(backend)
            if dataset is training.train
            else training.get_test_scores(backend, dataset)
        )
        pool.add({backend: rows.take(rows.ids["variant"] == ORIGINAL)})
    fusion, backend_scores = copy.copy(calibration.component), pool.compute_scores()
    fusion.doubt = 0.0  # smoothing would make the most confident rows tie
    return fusion.compute_log_likelihoods(backend_scores), backend_scores.seconds


def _compute_posteriors(training: Training, corpus: Corpus) -> dict[int, np.ndarray]:
    """The posterior of the true language, given `corpus`'s labels, for each held-out utterance's index."""
    scores, seconds = _score_held_out(training, training.train)
    if not (indices := np.flatnonzero(seconds).tolist()):
        raise LidframeError(f"{corpus.name} has too few speakers to hold any out, so it can't be audited.")
    labels = np.searchsorted(corpus.languages, [corpus[index].language for index in indices])
    _, speakers = np.unique(training.train.labels["speakers"][indices], return_inverse=True)
    return dict(zip(indices, np.exp(estimate_log_posteriors(scores[indices], labels, speakers)), strict=True))


def _correct_labels(corpus: Corpus, posteriors: dict[int, np.ndarray]) -> Corpus:
    """A language that would lose most of its utterances keeps them: it is probably just hard to recognize."""
    languages, utterances = corpus.languages, list(corpus)
    predictions = {index: languages[posterior.argmax()] for index, posterior in posteriors.items()}
    scored_counts = Counter(corpus[index].language for index in predictions)
    confirmed_counts = Counter(name for index, name in predictions.items() if name == corpus[index].language)
    for index, prediction in predictions.items():
        label = corpus[index].language
        if confirmed_counts[label] >= max(scored_counts[label] / 3, _MIN_LABEL_COUNT):
            utterances[index] = replace(corpus[index], language=prediction)
    return Corpus(utterances, corpus.name)
