"""Enrolment: adding languages to a fitted model, or adapting it, from a few labelled clips."""

import copy
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from lidframe.components.base import overrides_method
from lidframe.components.fusion import BackendScores, Fusion, log_softmax
from lidframe.corpus.batches import map_in_batches
from lidframe.corpus.corpus import Corpus
from lidframe.corpus.folds import NEVER_HELD_OUT, assign_folds
from lidframe.corpus.languages import find_language, parse_language
from lidframe.corpus.utterance import Utterance, group_by_recording
from lidframe.corpus.validation import require_files, require_labelled
from lidframe.engine.forward import ForwardPass
from lidframe.engine.graph import SOURCE, Graph, add_stage_context
from lidframe.engine.pooling import ScorePool
from lidframe.engine.rows import Rows
from lidframe.engine.source import SpeechDetector, read_recording_rows
from lidframe.errors import LidframeError, format_list
from lidframe.runtime.progress import Progress
from lidframe.runtime.workers import Workers

_FOLD_COUNT = 5
_RECOMMENDED_CLIP_COUNT, _RECOMMENDED_SPEAKER_COUNT = 10, 3


@dataclass(frozen=True)
class EnrolledLanguage:
    """The result of enrolling one label."""

    language: str
    #: False if the model already had it, and was adapted.
    is_new: bool
    clip_count: int
    #: 0 if the corpus has no speaker ids.
    speaker_count: int
    #: The cross-validated fraction of its clips that get another language. None if none could be held out.
    error: float | None
    #: The languages that those clips get, with their clip counts, the most frequent first.
    confusions: dict[str, int]


@dataclass(frozen=True)
class Enrollment:
    """The report of one enrolment."""

    languages: list[EnrolledLanguage]
    #: Too few clips or speakers, and the utterances that were skipped.
    warnings: list[str]


def enroll_corpus(
    graph: Graph, corpus: Corpus, workers: Workers, progress: Progress
) -> tuple[Graph, Enrollment]:
    """A copy of the fitted `graph` that has learnt `corpus`'s languages too, and the report."""
    *_, calibration = graph
    known_languages = calibration.component.languages_
    backends = [graph[name] for name in calibration.inputs]
    if not any(overrides_method(stage.component, "enroll") for stage in backends):
        raise LidframeError(
            f"this model's backends ({', '.join(calibration.inputs)}) can't enrol a language. Enrol into the "
            "default model, or train this one again with the new data included."
        )
    require_labelled(corpus, None)
    require_files(corpus)
    if graph.takes != "audio" or "audio" not in corpus.kinds:
        raise LidframeError(f"enrolment needs audio, both in {corpus.name} and as the model's input.")

    utterances = [corpus[index] for indices in corpus.group_by_recording() for index in indices]
    labels = np.array([_resolve_label(utterance.language, known_languages) for utterance in utterances])
    inputs, failures = _compute_backend_inputs(graph, utterances, workers, progress)
    usable = np.unique(np.concatenate([rows.utterances for rows in inputs.values()]))
    skipped = [
        f"{utterances[index].location} ({failures.get(index, 'no speech').rstrip('.')})"
        for index in np.setdiff1d(np.arange(len(utterances)), usable).tolist()
    ]
    if missing := sorted(set(labels) - set(labels[usable])):
        raise LidframeError(
            f"{corpus.name} has no usable speech in {format_list(missing)}: {format_list(skipped, 3)}."
        )

    speakers = np.array([utterance.speaker for utterance in utterances])
    folds = np.full(len(utterances), NEVER_HELD_OUT)
    recordings = [utterances[index].recording for index in usable]
    folds[usable] = assign_folds(labels[usable], speakers[usable], recordings, n_folds=_FOLD_COUNT).row_folds
    predictions = np.full(len(utterances), "", object)
    for fold in set(folds.tolist()) - {NEVER_HELD_OUT}:
        fold_graph = enroll_rows(graph, inputs, labels, folds != fold)
        posteriors = compute_posteriors(fold_graph, inputs, folds == fold)
        predictions[folds == fold] = np.array(_get_fusion(fold_graph).languages_)[posteriors.argmax(axis=1)]

    results = []
    for label in np.unique(labels).tolist():
        indices = usable[labels[usable] == label]
        results.append(
            _summarise_language(label, label not in known_languages, speakers[indices], predictions[indices])
        )
    warnings = [warning for result in results for warning in _list_warnings(result)]
    if skipped:
        warnings.append(f"Skipped {len(skipped)} of {len(utterances)} utterances: {format_list(skipped, 3)}.")
    is_usable = np.isin(np.arange(len(utterances)), usable)
    return enroll_rows(graph, inputs, labels, is_usable), Enrollment(results, warnings)


def _get_fusion(graph: Graph) -> Fusion:
    return graph[graph.names[-1]].component


def _resolve_label(label: str, known_languages: list[str]) -> str:
    """`English` and `eng` are a model's `en`. `en-IN` is a variety of it, and so a new class."""
    language = parse_language(label)
    is_variety = language is not None and language.to_tag() != language.language
    candidates = [known for known in known_languages if not is_variety or parse_language(known) == language]
    return find_language(label, candidates) or label


def _compute_backend_inputs(
    graph: Graph, utterances: list[Utterance], workers: Workers, progress: Progress
) -> tuple[dict[str, Rows], dict[int, str]]:
    """The rows of each output that a backend reads, and the errors by utterance index."""
    names = sorted({name for backend in graph[graph.names[-1]].inputs for name in graph[backend].inputs})
    parts: dict[str, list[Rows]] = {name: [] for name in names}
    failures = {}
    results = map_in_batches(_run_frontends, utterances, workers, graph, names)
    for index, windows in enumerate(progress.track(results, len(utterances), "encoding")):
        if isinstance(windows, str):
            failures[index] = windows
            continue
        for outputs in windows:
            for name, rows in outputs.items():
                parts[name].append(
                    rows.reindex_utterances(np.full(rows.utterances.max(initial=0) + 1, index))
                )
    return {name: Rows.concatenate(rows) for name, rows in parts.items()}, failures


def _run_frontends(
    utterances: list[Utterance], graph: Graph, names: list[str]
) -> list[list[dict[str, Rows]] | str]:
    """For each utterance, its windows' outputs, or why it can't be read."""
    results: list[list[dict[str, Rows]]] = [[] for _ in utterances]
    errors: dict[int, str] = {}
    detector = SpeechDetector.from_graph(graph)
    for indices in group_by_recording(utterances):
        recording = [utterances[index] for index in indices]
        for window in read_recording_rows(recording, indices, graph.takes, errors, detector):
            results[window.utterances[0]].append(ForwardPass(graph).run({SOURCE: window}, names))
    return [errors.get(index, windows) for index, windows in enumerate(results)]


def enroll_rows(graph: Graph, inputs: dict[str, Rows], labels: np.ndarray, is_selected: np.ndarray) -> Graph:
    """A copy of `graph` that has enrolled the selected utterances."""
    *stages, calibration = graph
    for index, stage in enumerate(stages):
        if stage.name in calibration.inputs and overrides_method(stage.component, "enroll"):
            rows = Rows.concatenate_columns([inputs[name] for name in stage.inputs])
            rows = rows.take(is_selected[rows.utterances])
            backend = type(stage.component)(**stage.component.get_params())
            backend.set_state(copy.deepcopy(stage.component.get_state()))
            with add_stage_context(stage.name):
                if len(rows):
                    stages[index] = replace(
                        stage, component=backend.enroll(rows.values, labels[rows.utterances])
                    )
    fusion = copy.copy(calibration.component)
    fusion.add_languages(
        {
            label: compute_posteriors(graph, inputs, is_selected & (labels == label)).mean(axis=0)
            for label in set(labels[is_selected].tolist()) - set(fusion.languages_)
        }
    )
    return graph.with_stages([*stages, replace(calibration, component=fusion)])


def compute_posteriors(graph: Graph, inputs: dict[str, Rows], is_selected: np.ndarray) -> np.ndarray:
    """(selected utterances, languages). A row without speech is uniform."""
    scores = compute_backend_scores(graph, inputs, is_selected)
    return np.exp(log_softmax(_get_fusion(graph).compute_log_likelihoods(scores)))


def compute_backend_scores(graph: Graph, inputs: dict[str, Rows], is_selected: np.ndarray) -> BackendScores:
    fusion, backends = _get_fusion(graph), graph[graph.names[-1]].inputs
    selected_inputs = {name: rows.take(is_selected[rows.utterances]) for name, rows in inputs.items()}
    pool = ScorePool(backends, len(fusion.languages_), len(is_selected))
    pool.add(ForwardPass(graph, fusion.languages_).run(selected_inputs, backends))
    return pool.compute_scores().take(is_selected)


def _summarise_language(
    label: str, is_new: bool, speakers: np.ndarray, predictions: np.ndarray
) -> EnrolledLanguage:
    held_out = [prediction for prediction in predictions if prediction]
    confusions = Counter(str(prediction) for prediction in held_out if prediction != label)
    error = confusions.total() / len(held_out) if held_out else None
    speaker_count = len(set(speakers.tolist()) - {""})
    return EnrolledLanguage(
        label, is_new, len(speakers), speaker_count, error, dict(confusions.most_common())
    )


def _list_warnings(result: EnrolledLanguage) -> list[str]:
    warnings = []
    if result.clip_count < _RECOMMENDED_CLIP_COUNT:
        warnings.append(
            f"{result.language} has only {result.clip_count} clip(s). Give {_RECOMMENDED_CLIP_COUNT} or more."
        )
    if result.speaker_count < _RECOMMENDED_SPEAKER_COUNT:
        count = f"only {result.speaker_count} speaker(s)" if result.speaker_count else "no speaker ids"
        warnings.append(
            f"{result.language} has {count}, so expect more errors on new speakers than its cross-validated "
            f"error. Give {_RECOMMENDED_SPEAKER_COUNT} or more, named in a `speaker` column."
        )
    return warnings
