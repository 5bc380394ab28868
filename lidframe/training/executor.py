"""Executing a plan: finding the steps that are not cached, and running them."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from lidframe.cache.store import require_entry
from lidframe.cache.windows import WindowCache
from lidframe.components.base import get_fit_arguments, get_sample_rate, is_supervised
from lidframe.engine.graph import SOURCE, Graph
from lidframe.engine.rows import ORIGINAL, ROW_ID_DTYPE, Rows
from lidframe.engine.source import SpeechDetector
from lidframe.runtime.progress import Progress
from lidframe.runtime.workers import Workers
from lidframe.storage.archive import compute_digest
from lidframe.training.extraction import ExtractionContext, ShardTask, extract_shard
from lidframe.training.jobs import FitJob, ScoreJob, run_job, should_parallelize
from lidframe.training.labels import RowFolds
from lidframe.training.plan import Extract, FindSpeechRows, Fit, Plan, Score, Step, Subgraph
from lidframe.training.state import check_serializable
from lidframe.training.stored import LazyGraph, RowReader, ShardSlice
from lidframe.training.workspace import Workspace


class Executor:
    """The constructor only reads the cache. An entry counts as cached once its checksum has been verified."""

    def __init__(self, plan: Plan, workspace: Workspace) -> None:
        self._plan, self._workspace, self._store = plan, workspace, workspace.store
        self._slices: dict[Step, dict[int, ShardSlice]] = {}
        #: The result of each finished step, without the fitted state, which stays in the store.
        self.results: dict[Step, dict[str, Any]] = {}
        #: The steps that have yet to run, in order.
        self.pending: list[Step] = []
        required = set(plan.goals)
        for step in reversed(plan.steps):
            if step in required and (
                step.stage in workspace.redo or not self._load_result(step, self._store.get)
            ):
                self.pending.insert(0, step)
                required.update(step.dependencies)
        self._vector_step_count = sum(map(self._takes_vectors, self.pending))

    def check_serializable(self) -> None:
        """Raise, before any long work, if a stage's state can't be saved."""
        fits = [
            step for step in self._plan.fits.values() if step in self.pending and self._takes_vectors(step)
        ]
        workers = self._workspace.workers if self._workspace.workers.cluster else Workers()
        list(workers.map(check_serializable, [self._plan.graph[step.stage] for step in fits]))

    def run(self, until: Step | None = None) -> None:
        """Run the pending steps. Ready steps that can share a pass or the workers run as one batch."""
        while self.pending and until not in self.results:
            first, pending = self.pending[0], set(self.pending)
            ready = [step for step in self.pending if pending.isdisjoint(step.dependencies)]
            steps = [step for step in ready if step is first or self._can_batch(first, step)]
            if isinstance(first, Extract):
                self._extract_outputs([step for step in steps if isinstance(step, Extract)])
            elif isinstance(first, FindSpeechRows):
                self._find_speech_rows(first)
            else:
                self._run_jobs(steps)
            for step in steps:
                self._load_result(step, partial(require_entry, self._store))
                self.pending.remove(step)

    @cached_property
    def speech_ids(self) -> np.ndarray:
        """The ids of the training windows that contain speech, after the FindSpeechRows step."""
        ids: np.ndarray = Rows.from_stored(self.results[self._plan.find_speech_step]).ids
        return ids

    @cached_property
    def folds(self) -> RowFolds:
        return RowFolds(self._plan.train.corpus, self.speech_ids, self._plan.seed)

    def build_graph(
        self, outputs: Sequence[str], fits: Sequence[Fit], stored: Sequence[Extract] = ()
    ) -> LazyGraph:
        stages = self._plan.graph.get_ancestors(*outputs, available=[step.output for step in stored])
        tuned = {fit.stage: self._get_tuned_component(fit) for fit in fits}
        graph = Graph(replace(stage, component=tuned.get(stage.name, stage.component)) for stage in stages)
        return LazyGraph(graph, {fit.stage: fit.key for fit in fits}, self._store)

    def _load_result(self, step: Step, get_entry: Callable[[str], Any]) -> bool:
        """Returns whether the store has the complete result."""
        data = step.subgraph.data
        if isinstance(step, Extract):
            slices = self._slices.setdefault(step, {})
            for index, shard in enumerate(data.shards):
                if (
                    index not in slices
                    and (entry := get_entry(key := compute_digest(step.key, shard.key))) is not None
                ):
                    slices[index] = ShardSlice.from_rows(key, shard.indices, Rows.from_stored(entry))
                    for offset, reason in entry["failures"].items():
                        data.failures[int(shard.indices[offset])] = reason
            entry = {} if len(slices) == len(data.shards) else None
        else:
            entry = get_entry(step.key)
        if entry is not None:
            self.results[step] = {name: value for name, value in entry.items() if name != "state"}
            data.failures.update(entry.get("failures", {}))
        return entry is not None

    def _takes_vectors(self, step: Step) -> bool:
        return isinstance(step, Fit | Score) and self._plan.graph[step.stage].component.takes == "vectors"

    def _can_batch(self, first: Step, other: Step) -> bool:
        if isinstance(first, Extract) and isinstance(other, Extract):
            return (
                len({(step.subgraph.data, step.subgraph.stored, step.fold) for step in (first, other)}) == 1
            )
        return self._takes_vectors(first) and self._takes_vectors(other)

    def _extract_outputs(self, steps: list[Extract]) -> None:
        plan, log, subgraph = self._plan, self._workspace.log, steps[0].subgraph
        data, tasks = subgraph.data, []
        for index, shard in enumerate(data.shards):
            missing = [step for step in steps if index not in self._slices.get(step, {})]
            if targets := {step.output: compute_digest(step.key, shard.key) for step in missing}:
                stored = {step.output: self._slices[step][index].key for step in subgraph.stored}
                domains = data.labels["domains"][shard.indices] if data.training else None
                tasks.append(ShardTask(targets, stored, () if stored else shard.recordings, domains))
        fits = [fit for step in steps for fit in step.subgraph.fits]
        graph = self.build_graph([step.output for step in steps], fits, subgraph.stored)
        context = ExtractionContext(
            graph,
            plan.train.corpus.languages,
            plan.graph.takes,
            max(get_sample_rate(stage.component) for stage in plan.graph.get_consumers(SOURCE)),
            plan.seed if data.training else None,
            data.cropped,
            WindowCache(self._store, plan.fingerprints, self._workspace.redo),
            SpeechDetector.from_graph(plan.graph),
        )
        names = graph.unfitted.names
        results = (self._workspace.workers if names else Workers()).map(extract_shard, tasks, context)
        label = f"{', '.join(names) or 'reading'} on {data.corpus.name}"
        for seconds in log.progress.track(results, len(tasks), label):
            log.seconds.update(seconds)

    def _find_speech_rows(self, step: FindSpeechRows) -> None:
        slices = self._slices[step.subgraph.stored[0]].values()
        ids = np.concatenate([np.empty(0, ROW_ID_DTYPE), *(shard_slice.ids for shard_slice in slices)])
        ids = np.sort(ids[ids["variant"] == ORIGINAL])
        rows = Rows(ids, np.zeros(len(ids)), [])
        self._store.put(step.key, {**rows.as_stored(), "failures": step.subgraph.data.failures})

    def _run_jobs(self, steps: list[Any]) -> None:
        jobs = [
            self._build_fit_job(step) if isinstance(step, Fit) else self._build_score_job(step)
            for step in steps
        ]
        tasks = [(step.key, job) for step, job in zip(steps, jobs, strict=True)]
        workers, log = self._workspace.workers, self._workspace.log
        if not self._takes_vectors(steps[0]):  # it runs in this process, and maps its shards over the workers
            results = Workers().map(run_job, tasks, self._store, workers, log.progress)
        else:
            is_parallel = workers.cluster or (
                not workers.threads and should_parallelize(jobs, self._vector_step_count, workers.jobs)
            )
            runner, progress = (workers, Progress()) if is_parallel else (Workers(), log.progress)
            results = runner.map(run_job, tasks, self._store, Workers(), progress)
        for step in steps:
            with log.progress.step(str(step)):
                log.seconds.update(next(results))

    def _build_fit_job(self, step: Fit) -> FitJob:
        component, labels = self._get_tuned_component(step), step.subgraph.data.labels
        stage = replace(self._plan.graph[step.stage], component=component)
        requires_label = is_supervised(component) and not component.uses_unlabelled
        is_eligible = (labels["y"] != "") | (not requires_label)
        requested_labels = {
            name: column for name, column in labels.items() if name in get_fit_arguments(component)
        }

        def select_rows(ids: np.ndarray) -> np.ndarray:
            return self.folds.select_training_rows(ids, step.fold) & is_eligible[ids["utterance"]]

        if not step.subgraph.outputs:
            return FitJob(stage, np.flatnonzero(is_eligible), requested_labels, None)
        dev = None
        if step.dev is not None:
            dev = (
                self._build_reader(step.dev, lambda ids: ids["variant"] == ORIGINAL),
                step.dev.data.labels["y"],
            )
        return FitJob(stage, self._build_reader(step.subgraph, select_rows), requested_labels, dev)

    def _build_score_job(self, step: Score) -> ScoreJob:
        def select_rows(ids: np.ndarray) -> np.ndarray:
            return (
                np.full(len(ids), True)
                if step.fold is None
                else self.folds.select_held_out_rows(ids, step.fold)
            )

        fold_fit = self._build_fit_job(step.fold_fit) if step.fold_fit else None
        return ScoreJob(self._build_reader(step.subgraph, select_rows), fold_fit, step.subgraph.data.failures)

    def _get_tuned_component(self, step: Fit) -> Any:
        component = self._plan.graph[step.stage].component
        return (
            copy(component).set_params(**self.results[step.full_fit]["tuned"]) if step.full_fit else component
        )

    def _build_reader(self, subgraph: Subgraph, select_rows: Callable[[np.ndarray], np.ndarray]) -> RowReader:
        shards = []
        for index in range(len(subgraph.data.shards)):
            slices = {step.output: self._slices[step][index] for step in subgraph.stored}
            shard = {
                name: shard_slice.take(select_rows(shard_slice.ids)) for name, shard_slice in slices.items()
            }
            if all(len(shard_slice.ids) for shard_slice in shard.values()):
                shards.append(shard)
        graph = self.build_graph(subgraph.outputs, subgraph.fits, subgraph.stored)
        domains = subgraph.data.labels["domains"] if subgraph.data.training else None
        return RowReader(subgraph.outputs, shards, graph, self._plan.train.corpus.languages, domains)
