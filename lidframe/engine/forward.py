"""Passing rows through fitted stages. Training, testing and identifying all go through here."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from time import perf_counter
from typing import Any

import numpy as np

from lidframe.components.base import (
    Backend,
    Frontend,
    get_default_output,
    get_sample_rate,
    get_transform_arguments,
    overrides_method,
)
from lidframe.corpus.utterance import TARGET
from lidframe.engine.graph import SOURCE, Graph, Stage, add_stage_context
from lidframe.engine.rows import CROP, Rows, map_intervals, stack_matrices
from lidframe.errors import LidframeError
from lidframe.runtime.blas import limit_blas_threads
from lidframe.runtime.cancellation import check_cancelled
from lidframe.runtime.settings import settings
from lidframe.storage.archive import compute_digest, is_sparse

#: From inputs to the list of each named output's values.
Compute = Callable[[list[Any]], Mapping[str, Sequence[Any]]]
#: The name under which the intervals from `cut_audio` are cached.
_SPEECH_INTERVALS = "speech_intervals"


@dataclass
class ForwardPass:
    """Runs fitted stages, and times them. Scores come in the order of `languages`."""

    graph: Graph
    languages: Sequence[str] = ()
    #: Each utterance's domain. Without them, all are the target's.
    domains: np.ndarray | None = None
    #: With a seed, components that augment add their copies.
    augment_seed: int | None = None
    #: `output_cache(stage, names, values, compute)` may serve a costly stage's outputs from a cache.
    output_cache: Callable[[Stage, list[str], list[Any], Compute], Mapping[str, Sequence[Any]]] | None = None
    seconds: Counter[str] = field(default_factory=Counter)

    def run(self, inputs: Mapping[str, Rows], targets: Collection[str]) -> dict[str, Rows]:
        """Compute the outputs `targets` from those in `inputs`, running only the stages in between."""
        stages = self.graph.get_ancestors(*targets, available=inputs)
        requested = {*targets, *(name for stage in stages for name in stage.inputs)} - inputs.keys()
        available = dict(inputs)
        for stage in stages:
            outputs = {output: name for output, name in stage.outputs.items() if output in requested}
            rows = Rows.concatenate_columns([available[name] for name in stage.inputs])
            with self.enter_stage(stage):
                results = self._apply_stage(stage, rows, list(outputs.values())) if len(rows) else {}
            available |= {output: results.get(name, rows) for output, name in outputs.items()}
        return {name: available[name] for name in targets}

    @contextmanager
    def enter_stage(self, stage: Stage) -> Iterator[None]:
        """The context of a call to the stage's component: its name in errors, its threads, and its time."""
        check_cancelled()
        start_time = perf_counter()
        with add_stage_context(stage.name), limit_blas_threads() if self.graph.has_encoder else nullcontext():
            yield
        self.seconds.update({stage.name: perf_counter() - start_time})

    def run_windows(
        self, windows: Iterable[Rows], targets: Collection[str], origin: str = SOURCE
    ) -> Iterator[dict[str, Rows]]:
        """`run` on each window of the output `origin`; on several at once if some stage is `batched`."""
        components = [stage.component for stage in self.graph.get_ancestors(*targets, available=[origin])]
        batch_size = (
            settings().batch_size if any(isinstance(c, Frontend) and c.batched for c in components) else 1
        )
        for _, same_rate in groupby(windows, lambda rows: rows.rate):
            while batch := list(islice(same_rate, batch_size)):
                yield self.run({origin: Rows.concatenate(batch)}, targets)

    def _apply_stage(self, stage: Stage, rows: Rows, names: list[str]) -> dict[str, Rows]:
        component = stage.component
        if component.gives == "scores":
            return {names[0]: _compute_scores(component, rows, self.languages)}
        if component.takes == "vectors":
            results = self._call_transform(component, rows.values, rows.utterances, names)
            return {name: replace(rows, values=_validate_matrix(results[name], len(rows))) for name in names}
        rows = rows.resample_audio(get_sample_rate(component))
        results = self._apply_frontend(stage, rows, names)
        if _SPEECH_INTERVALS in results and rows.speech_intervals is not None:
            parts = (np.reshape(spans, (-1, 2)) for spans in results[_SPEECH_INTERVALS])
            rows = replace(
                rows, speech_intervals=list(map(map_intervals, rows.speech_intervals, parts, strict=False))
            )
        outputs = {name: replace(rows, values=results[name]) for name in names}
        if (
            self.augment_seed is not None
            and overrides_method(component, "augment")
            and names[0] == get_default_output(component)
        ):
            outputs[names[0]] = Rows.concatenate([outputs[names[0]], *self._augment_rows(stage, rows)])
        return {
            name: drop_empty_rows(output_rows, component.outputs.get(name, component.gives))
            for name, output_rows in outputs.items()
        }

    def _apply_frontend(self, stage: Stage, rows: Rows, names: list[str]) -> dict[str, list[Any]]:
        component = stage.component
        cuts_audio = overrides_method(component, "cut_audio", "transform_one", "transform")
        batch_size = settings().batch_size if component.batched else 1
        results: dict[str, list[Any]] = {
            name: [] for name in ([*names, _SPEECH_INTERVALS] if cuts_audio else names)
        }
        for start in range(0, len(rows), batch_size):
            check_cancelled()
            values = rows.values[start : start + batch_size]
            utterances = rows.utterances[start : start + batch_size]

            def compute(X: list[Any], utterances: np.ndarray = utterances) -> Mapping[str, Sequence[Any]]:
                if cuts_audio:
                    return dict(zip(results, zip(*map(component.cut_audio, X), strict=True), strict=True))
                return self._call_transform(component, X, utterances, names)

            cache = self.output_cache if component.costly else None
            batch = cache(stage, list(results), values, compute) if cache else compute(values)
            for name in results:
                if len(batch[name]) != len(values):
                    raise LidframeError(f"it gave {len(batch[name])} results for {len(values)} utterances.")
                results[name] += list(batch[name])
        return results

    def _call_transform(
        self, component: Any, X: Any, utterances: np.ndarray, names: list[str]
    ) -> Mapping[str, Any]:
        alternatives = ("transform", "transform_one") if names == [get_default_output(component)] else ()
        if overrides_method(component, "transform_named", *alternatives):
            results: Mapping[str, Any] = component.transform_named(X, names)
            if missing := [name for name in names if name not in results]:
                raise LidframeError(f"transform_named was asked for {missing[0]!r}, and didn't give it.")
            return results
        domains = np.full(len(utterances), TARGET) if self.domains is None else self.domains[utterances]
        return {names[0]: component.transform(X, **get_transform_arguments(component, domains))}

    def _augment_rows(self, stage: Stage, rows: Rows) -> Iterator[Rows]:
        last_variant = {
            (utterance, window): variant for utterance, window, variant in sorted(rows.ids.tolist())
        }
        for (utterance, window, variant), seconds, value in zip(
            rows.ids.tolist(), rows.seconds, rows.values, strict=True
        ):
            if variant == CROP:
                continue
            rng = np.random.default_rng([self.augment_seed or 0, int(compute_digest(stage.name, value), 16)])
            for copy in stage.component.augment(value, rng):
                last_variant[utterance, window] += 1
                yield Rows.from_value(
                    (utterance, window, last_variant[utterance, window]), seconds, copy, rows.rate
                )


def drop_empty_rows(rows: Rows, kind: str) -> Rows:
    """Drop the rows that have no speech left, and stack vectors into one matrix."""
    rows = rows.take(np.array([not _is_empty(value) for value in rows.values]))
    if kind == "audio":
        return replace(rows, seconds=np.array([len(x) / rows.rate for x in rows.values]))
    if kind == "vectors" and len(rows):
        return replace(rows, values=_validate_matrix(stack_matrices(rows.values), len(rows)))
    return rows


def _validate_matrix(values: Any, row_count: int) -> Any:
    matrix = values.tocsr() if is_sparse(values) else np.asarray(values)
    if matrix.ndim != 2 or matrix.shape[0] != row_count:
        raise LidframeError(
            f"it must give one vector for each of {row_count} rows, not shape {matrix.shape}."
        )
    return _require_finite(matrix)


def _compute_scores(backend: Any, rows: Rows, languages: Sequence[str]) -> Rows:
    """Return one column for each of `languages`; NaN where the backend has none."""
    is_combined = overrides_method(backend, "scores_and_familiarity", "language_scores", "score_samples")
    outputs = (type(backend) if is_combined else Backend).scores_and_familiarity(backend, rows.values)
    scores, in_set_scores = (_require_finite(np.asarray(part, float)) for part in outputs)
    expected = len(rows), len(backend.classes_)
    if scores.shape != expected:
        raise LidframeError(f"language_scores must return shape {expected}, not {scores.shape}.")
    if in_set_scores.size != len(rows):
        raise LidframeError(f"score_samples must return shape {expected[:1]}, not {in_set_scores.shape}.")
    column_indices = {language: index for index, language in enumerate(np.asarray(backend.classes_).tolist())}
    ordered = np.full((len(rows), len(languages)), np.nan)
    ordered[:, [name in column_indices for name in languages]] = scores[
        :, [column_indices[name] for name in languages if name in column_indices]
    ]
    return replace(rows, values=ordered, in_set_scores=in_set_scores.ravel())


def _require_finite(matrix: Any) -> Any:
    if not np.isfinite(matrix.data if is_sparse(matrix) else matrix).all():
        raise LidframeError(
            "it gave NaN or infinity. Look for a division by zero in it, or NaN in its input."
        )
    return matrix


def _is_empty(value: Any) -> bool:
    return 0 in value.shape if hasattr(value, "shape") else isinstance(value, Sized) and not len(value)
