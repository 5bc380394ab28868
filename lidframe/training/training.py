"""One training, from corpora to calibrated systems. `Pipeline.fit`, `run` and `audit` all use it."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from time import perf_counter

import numpy as np

from lidframe.cache.fingerprint import compute_code_fingerprint, compute_component_fingerprint
from lidframe.components.base import Chart, is_supervised
from lidframe.corpus.corpus import Corpus
from lidframe.corpus.folds import format_speaker_overlap_warning
from lidframe.corpus.leakage import find_leakage
from lidframe.corpus.validation import require_files, require_labelled, require_trainable
from lidframe.engine.graph import SOURCE, Graph, Stage, add_stage_context
from lidframe.engine.rows import Rows
from lidframe.engine.source import SpeechDetector
from lidframe.errors import LidframeError, format_list
from lidframe.storage.archive import compute_digest
from lidframe.training import executor
from lidframe.training.calibration import fit_calibration
from lidframe.training.dataset import Dataset
from lidframe.training.labels import HOLDOUT
from lidframe.training.plan import Plan
from lidframe.training.state import list_classes
from lidframe.training.workspace import Workspace

#: Unreadable training recordings are skipped, up to this share or this count, whichever is larger.
_MAX_UNREADABLE_SHARE, _MAX_UNREADABLE_COUNT = 0.1, 2
NO_SPEECH = "no speech"


class Training:
    """The constructor validates the data and plans; `run` executes; the other methods read the results."""

    def __init__(
        self,
        graph: Graph,
        workspace: Workspace,
        train: Corpus,
        dev: Corpus | None = None,
        tests: Sequence[Corpus] = (),
        seed: int = 0,
    ) -> None:
        if seed < 0:
            raise LidframeError(f"the seed is {seed}; it should be 0 or more.")
        require_trainable(train)
        require_files(train)
        if dev is not None:
            require_labelled(dev, train.languages)
            require_files(dev)
        self._log = workspace.log
        #: The caveats that a model stores. They name no file, speaker or utterance.
        self.caveats: list[str] = []
        #: What `dev` shares with `train`, with names.
        self.leakage_warnings = [] if dev is None else find_leakage(train, dev).format_warnings()
        for message in self.leakage_warnings:
            self._add_caveat(
                "The development data overlap the training data, so the probabilities are overconfident.",
                message,
            )

        self.graph, self.languages = graph.prepare_copy(seed), train.languages
        fingerprints = {SOURCE: _compute_core_fingerprint()}
        for stage in self.graph:
            with add_stage_context(stage.name):
                fingerprints[stage.name] = compute_component_fingerprint(stage.component)
        if detector := SpeechDetector.from_graph(self.graph):  # it selects the channels that every stage gets
            fingerprints[SOURCE] = compute_digest(
                [fingerprints[name] for name in (SOURCE, *detector.graph.names)]
            )

        def build_dataset(corpus: Corpus, *, training: bool = False, cropped: bool = False) -> Dataset:
            store, workers = workspace.store, workspace.workers
            return Dataset(corpus, graph.takes, store, workers, training=training, cropped=cropped)

        self.train = build_dataset(train, training=True, cropped=True)
        self.tests = list(map(build_dataset, tests))
        development = None if dev is None else build_dataset(dev, cropped=True)
        self.plan = Plan(self.graph, fingerprints, self.train, development, self.tests, seed)
        self.executor = executor.Executor(self.plan, workspace)
        self._calibrations: dict[str, Stage] = {}

    def run(self) -> Training:
        self.executor.check_serializable()
        self.executor.run(until=self.plan.find_speech_step)
        self._check_skipped_utterances()
        self.executor.run()
        for name, step in self.plan.fits.items():
            for caveat in self.executor.results[step]["caveats"]:
                self._add_caveat(f"{name}: {caveat}")
        for backend in self.plan.held_out:
            self._check_classes(backend)
        if self.graph.systems and self.plan.dev is None and self.executor.folds.speaker_overlap_languages:
            self._add_caveat(format_speaker_overlap_warning(self.executor.folds.speaker_overlap_languages))
        return self

    def build_model(self) -> Graph:
        """The fitted stages of the last system, ending in its calibration."""
        last = self.get_calibration(self.graph.systems[-1])
        fits = [
            self.plan.fits[s.name] for s in self.graph.get_ancestors(*last.inputs) if s.name in self.plan.fits
        ]
        return self.graph.with_stages([*self.executor.build_graph(last.inputs, fits).fitted, last])

    def get_calibration(self, system: str) -> Stage:
        if system not in self._calibrations:
            stage, start_time = self.graph.get_calibration_stage(system), perf_counter()
            fusion = copy.copy(stage.component).initialize_state(self.languages, stage.inputs)
            held_out = {backend: self.get_held_out_scores(backend) for backend in stage.inputs}
            if self.plan.uses_holdout(*stage.inputs):  # weights are learnt on rows that every input scored
                held_out = {
                    backend: rows.take(self.executor.folds.select_held_out_rows(rows.ids, HOLDOUT))
                    for backend, rows in held_out.items()
                }
            if any(map(len, held_out.values())):
                with self._log.progress.step(f"calibrating {', '.join(stage.inputs)}"):
                    fit_calibration(fusion, held_out, (self.plan.dev or self.train).labels)
            else:
                self._add_caveat(
                    "There is too little speech to hold any out, so the probabilities are not calibrated."
                )
            self._log.seconds.update({stage.name: perf_counter() - start_time})
            self._calibrations[system] = replace(stage, component=fusion)
        return self._calibrations[system]

    def get_held_out_scores(self, backend: str) -> Rows:
        """The raw scores of `backend` on the development data, or else cross-validated. With crops."""
        return Rows.concatenate(
            [Rows.from_stored(self.executor.results[s]) for s in self.plan.held_out[backend]]
        )

    def get_test_scores(self, backend: str, test: Dataset) -> Rows:
        """The raw scores of `backend` on each window of `test`, one of `tests`."""
        return Rows.from_stored(self.executor.results[self.plan.scores[backend, test]])

    def get_charts(self, name: str) -> list[Chart]:
        if self.graph[name].is_fusion:
            return list(self.get_calibration(name).component.charts())
        step = self.plan.fits.get(name)
        return [Chart(**chart) for chart in self.executor.results[step]["charts"]] if step else []

    @cached_property
    def skipped(self) -> dict[int, str]:
        """The reason for each training utterance, by index, that produced no rows."""
        indices = np.setdiff1d(np.arange(len(self.train.corpus)), self.executor.speech_ids["utterance"])
        return {index: self.train.failures.get(index, NO_SPEECH) for index in indices.tolist()}

    def _check_skipped_utterances(self) -> None:
        corpus, skipped = self.train.corpus, self.skipped
        examples = format_list(
            (f"{corpus[index].location} ({skipped[index].rstrip('.')})" for index in skipped), 3
        )
        unreadable = {corpus[index].recording for index in skipped if index in self.train.failures}
        if len(unreadable) > max(
            _MAX_UNREADABLE_COUNT, _MAX_UNREADABLE_SHARE * len(corpus.group_by_recording())
        ):
            raise LidframeError(
                f"{corpus.name}: {len(unreadable)} recordings can't be used, too many to skip: "
                f"{examples}. `lidframe check` lists them all."
            )
        speech_labels = self.train.labels["y"][self.executor.speech_ids["utterance"]]
        if missing := sorted(set(self.languages).difference(speech_labels)):
            raise LidframeError(
                f"{corpus.name} has no usable speech in {format_list(missing)}. Skipped: {examples}."
            )
        if skipped:
            summary = f"Skipped {len(skipped)} of {len(corpus)} training utterances"
            self._add_caveat(f"{summary}.", f"{summary}: {examples}.")

    def _check_classes(self, backend: str) -> None:
        """A model has exactly the training labels. Only a pretrained backend is restricted silently."""
        component, step = self.graph[backend].component, self.plan.fits.get(backend)
        classes = set(self.executor.results[step]["classes"] if step else list_classes(component))
        if (extra := sorted(classes.difference(self.languages))) and not component.pretrained:
            self._add_caveat(
                f"{backend}: the model omits its classes {format_list(extra, 12)}, "
                "which have no training data."
            )
        # A supervised backend has seen the labels, and reports those that it can't score itself.
        if (missing := sorted(set(self.languages) - classes)) and not is_supervised(component):
            self._add_caveat(
                f"{backend}: it has no class for {format_list(missing, 12)}, and can't score them."
            )

    def _add_caveat(self, text: str, detailed_text: str = "") -> None:
        """The model stores `text`. The log gets `detailed_text`, which may name files and speakers."""
        self._log.add_caveat(detailed_text or text)
        if text not in self.caveats:
            self.caveats.append(text)


@cache
def _compute_core_fingerprint() -> str:
    """The fingerprint of all the core's code that a stored result depends on."""
    return compute_code_fingerprint(executor.__name__)
