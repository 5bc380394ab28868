"""Jobs on stored rows: fitting a stage, and scoring with a backend. Any worker can run either."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from lidframe.cache.store import Store
from lidframe.components.base import get_fit_arguments, get_sample_rate
from lidframe.engine.graph import Graph, Stage, add_stage_context
from lidframe.engine.rows import Rows
from lidframe.errors import LidframeError, format_list
from lidframe.runtime.progress import Progress
from lidframe.runtime.requirements import fits_in_memory
from lidframe.runtime.workers import Workers
from lidframe.storage.archive import compute_digest
from lidframe.training.context import FitContext
from lidframe.training.sharded import Sharded
from lidframe.training.state import fit_and_capture_state, restore_component
from lidframe.training.stored import RowReader

#: Jobs on fewer bytes of vectors finish before worker processes have imported scikit-learn.
_MIN_PARALLEL_BYTES = 1e9


@dataclass(frozen=True)
class FitJob:
    """`labels` are indexed by utterance; `dev` has the development rows and their utterances' languages.

    For a fit on labels alone, `rows` is an array of utterance indices, and every item of `X` is empty.
    """

    stage: Stage
    rows: RowReader | np.ndarray
    labels: dict[str, np.ndarray]
    dev: tuple[RowReader, np.ndarray] | None

    def run(self, workers: Workers, seconds: Counter[str], context: FitContext) -> dict[str, Any]:
        component = copy.deepcopy(self.stage.component)
        X, utterances = self._read_input(self.rows, workers, seconds)
        arguments: dict[str, Any] = {name: column[utterances] for name, column in self.labels.items()}
        arguments |= {"dev": None, "context": replace(context, label=f"training {self.stage.name}")}
        arguments["input_widths"] = self.rows.widths if isinstance(self.rows, RowReader) else []
        if self.dev is not None:
            dev_X, dev_utterances = self._read_input(self.dev[0], workers, seconds)
            arguments["dev"] = dev_X, self.dev[1][dev_utterances]
        start_time = perf_counter()
        with add_stage_context(self.stage.name):
            if not len(utterances):
                raise LidframeError(
                    f"there is nothing to fit on: {format_list(self.stage.inputs)} gave only empty outputs."
                )
            entry = fit_and_capture_state(
                component, X, {name: arguments[name] for name in get_fit_arguments(component)}
            )
        seconds.update({self.stage.name: perf_counter() - start_time})
        return entry

    def _read_input(
        self, rows: RowReader | np.ndarray, workers: Workers, seconds: Counter[str]
    ) -> tuple[Any, np.ndarray]:
        """`X`, and the utterance index of each of its rows."""
        if isinstance(rows, np.ndarray):
            return Sharded.of([np.empty((0, 0), np.float32)] * len(rows)), rows
        component = self.stage.component
        X, ids = (
            rows.read_matrix()
            if component.takes == "vectors"
            else rows.read_sharded(get_sample_rate(component), workers)
        )
        seconds.update(rows.seconds)
        return X, ids["utterance"]


@dataclass(frozen=True)
class ScoreJob:
    """`rows` are the scores; or, with `fold_fit`, the input of the backend that it fits."""

    rows: RowReader
    fold_fit: FitJob | None
    failures: dict[int, str]

    def run(self, workers: Workers, seconds: Counter[str], context: FitContext) -> dict[str, Any]:
        rows = self.rows
        if self.fold_fit is not None and rows.shards:
            stage, state = self.fold_fit.stage, self.fold_fit.run(workers, seconds, context)["state"]
            graph = Graph(
                [*rows.graph.unfitted, replace(stage, component=restore_component(stage.component, state))]
            )
            rows = replace(rows, outputs=[stage.name], graph=replace(rows.graph, unfitted=graph))
        scores = Rows.concatenate(list(rows.read_batches()))
        seconds.update(rows.seconds)
        return {**scores.as_stored(), "failures": self.failures}


def should_parallelize(jobs: Sequence[Any], total_job_count: int, worker_count: int) -> bool:
    """Whether to run these jobs on vectors in local processes, each of which holds its own matrices.

    `total_job_count` covers the whole run, since the workers start only once.
    """
    readers = [(job.fold_fit or job if isinstance(job, ScoreJob) else job).rows for job in jobs]
    sizes = [reader.size for reader in readers if isinstance(reader, RowReader)]
    # A fit may hold a few copies of its vectors, and a few Gram matrices.
    peak_bytes = max(4 * byte_count + 32 * row_count**2 for row_count, byte_count in sizes)
    total_bytes = total_job_count * np.mean([byte_count for _, byte_count in sizes])
    return bool(total_bytes >= _MIN_PARALLEL_BYTES) and fits_in_memory(2 * worker_count * peak_bytes)


def run_job(
    task: tuple[str, FitJob | ScoreJob], store: Store, workers: Workers, progress: Progress
) -> Counter[str]:
    """Store a job's result under its key. Returns the seconds spent in each stage."""
    key, job = task
    seconds: Counter[str] = Counter()
    context = FitContext(store, compute_digest(key, "checkpoint"), progress)
    store.put(key, job.run(workers, seconds, context))
    store.delete(context.key)
    return seconds
