"""The plan of a training: which stages are fitted on which rows, for which folds, under which cache keys.

Planning reads no audio and no cache. A key hashes everything that its result depends on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lidframe.components.base import (
    Component,
    get_fit_arguments,
    get_transform_arguments,
    is_supervised,
    is_trainable,
    overrides_method,
)
from lidframe.engine.graph import SOURCE, Graph, get_stage_name
from lidframe.storage.archive import compute_digest
from lidframe.training.dataset import Dataset
from lidframe.training.labels import FOLD_COUNT, HOLDOUT

#: The fold whose rows a step excludes from fitting, or None for the final model.
Fold = int | None


def describe_fold(fold: int) -> str:
    return "the held-out speakers" if fold == HOLDOUT else f"fold {fold + 1}"


def scores_during_extraction(component: Component) -> bool:
    """Whether it is a pretrained backend on frames, tokens or audio.

    Its `fit` gets only labels. So it runs in the same pass as the frontends, and its input is never stored.
    """
    is_utterance_backend = component.gives == "scores" and component.takes not in ("vectors", "scores")
    return is_utterance_backend and (component.pretrained or not is_trainable(component))


@dataclass(frozen=True, eq=False)
class Subgraph:
    """Computes `outputs` on `data`, from the `stored` outputs or else the data, with the states of `fits`."""

    outputs: tuple[str, ...]
    data: Dataset
    stored: tuple[Extract, ...] = ()
    fits: tuple[Fit, ...] = ()

    @property
    def dependencies(self) -> list[Step]:
        return [*self.stored, *self.fits]


@dataclass(frozen=True, eq=False)
class Step:
    """A unit of work whose result is cached under `key`."""

    stage: str
    fold: Fold
    key: str
    subgraph: Subgraph

    @property
    def dependencies(self) -> list[Step]:
        return self.subgraph.dependencies

    @property
    def fold_suffix(self) -> str:
        return "" if self.fold is None else f" without {describe_fold(self.fold)}"


class Extract(Step):
    """Store one output of a per-utterance stage, as one cache entry for each shard."""

    @property
    def output(self) -> str:
        return self.subgraph.outputs[0]

    def __str__(self) -> str:
        return f"extracting {self.output} from {self.subgraph.data.corpus.name}{self.fold_suffix}"


class FindSpeechRows(Step):
    """Find the training windows that contain speech. The folds partition these."""

    def __str__(self) -> str:
        return f"finding the usable rows of {self.subgraph.data.corpus.name}"


@dataclass(frozen=True, eq=False)
class Fit(Step):
    """Fit a stage. A fold's fit reuses the options that `full_fit`, on all the data, tuned."""

    dev: Subgraph | None = None
    full_fit: Fit | None = None

    @property
    def dependencies(self) -> list[Step]:
        dev_dependencies = self.dev.dependencies if self.dev else []
        return [*self.subgraph.dependencies, *dev_dependencies, *filter(None, [self.full_fit])]

    def __str__(self) -> str:
        return f"fitting {self.stage}{self.fold_suffix}"


@dataclass(frozen=True, eq=False)
class Score(Step):
    """A backend's raw scores on a dataset, or on the training rows that a fold holds out.

    A backend can be as large as its training data, so `fold_fit` runs within this step and is not stored.
    """

    fold_fit: Fit | None = None

    @property
    def dependencies(self) -> list[Step]:
        return [*self.subgraph.dependencies, *(self.fold_fit.dependencies if self.fold_fit else [])]

    def __str__(self) -> str:
        rows = self.subgraph.data.corpus.name if self.fold is None else describe_fold(self.fold)
        return f"{self.fold_fit} and scoring it" if self.fold_fit else f"scoring {rows} with {self.stage}"


class Plan:
    """`steps` are in execution order. `goals` are required; other steps run only for an uncached goal.

    `fingerprints` maps each stage to its fingerprint, and SOURCE to that of the core's code.
    """

    def __init__(
        self,
        graph: Graph,
        fingerprints: Mapping[str, str],
        train: Dataset,
        dev: Dataset | None = None,
        tests: Sequence[Dataset] = (),
        seed: int = 0,
    ) -> None:
        self.graph, self.fingerprints, self.train, self.dev, self.seed = graph, fingerprints, train, dev, seed
        self._steps: dict[tuple[Any, ...], Any] = {}
        self._keys: dict[tuple[str, Fold], str] = {}
        stages = [stage for stage in graph if not stage.is_fusion]
        backends = [stage.name for stage in stages if stage.component.gives == "scores"]
        trainable = [stage.name for stage in stages if is_trainable(stage.component)]
        self._extracted_backends = [
            name for name in backends if scores_during_extraction(graph[name].component)
        ]
        # A supervised stage before one that `fits_once` would pass on what it learnt, so it is fitted alike.
        fitted_once = graph.get_ancestors(*(stage.name for stage in stages if stage.component.fits_once))
        #: The stages whose only fit, which the final model uses, excludes the fold HOLDOUT.
        self._holdout_stages = {
            stage.name
            for stage in fitted_once
            if is_supervised(stage.component) and stage.name not in self._extracted_backends and not dev
        }
        for name in self._extracted_backends:
            if name in trainable:
                self._add_fit(name, None)  # before any extraction, so that all outputs share one pass

        outputs = [SOURCE, *(output for stage in graph for output in stage.outputs)]
        first = self._add_extract(next(filter(self._is_stored, outputs)), train, None)
        key = compute_digest("usable", first.key, train.key)
        self.find_speech_step = self._steps["speech",] = FindSpeechRows(
            first.stage, None, key, Subgraph((), train, (first,))
        )
        self._folds_key = compute_digest(key, train.labels["y"], [u.speaker for u in train.corpus], seed)

        #: The fit of each trainable stage on all the data.
        self.fits = {name: self._add_fit(name, None) for name in trainable}
        leaves = [
            self._add_extract(name, train, None)
            for name in graph.names
            if name not in backends and self._is_leaf(name) and self._is_stored(name)
        ]
        #: Each backend's scores on rows that it was not fitted on, for calibration.
        self.held_out = {
            name: [self._add_score(name, dev or train, fold) for fold in self._list_calibration_folds(name)]
            for name in backends
        }
        self.scores = {(name, data): self._add_score(name, data, None) for data in tests for name in backends}
        held_out = [step for steps in self.held_out.values() for step in steps]
        self.goals: list[Step] = [
            self.find_speech_step,
            *self.fits.values(),
            *leaves,
            *held_out,
            *self.scores.values(),
        ]
        self.steps: list[Step] = list(self._steps.values())

    def uses_holdout(self, *outputs: str) -> bool:
        """Whether one of `outputs` can score only the fold HOLDOUT, having been fitted on all the others."""
        return any(stage.name in self._holdout_stages for stage in self.graph.get_ancestors(*outputs))

    def _list_calibration_folds(self, backend: str) -> Sequence[Fold]:
        if self.dev:
            return [None]
        return [HOLDOUT] if self.uses_holdout(backend) else range(FOLD_COUNT)

    def _is_leaf(self, name: str) -> bool:
        return not any(self.graph.get_consumers(output) for output in self.graph[name].outputs)

    def _is_stored(self, output: str) -> bool:
        """Only a branch's first vectors or scores are stored, and the audio, frames or tokens that a `fit`
        reads. Later vectors are recomputed from them on demand."""
        if output in self._extracted_backends:
            return True
        if output != SOURCE and self.graph[get_stage_name(output)].component.takes in ("vectors", "scores"):
            return False
        if self.graph.get_output_kind(output) == "scores":
            return False
        readers = self.graph.get_consumers(output)
        if not readers:
            return output in self.graph and self._is_leaf(output)
        return self.graph.get_output_kind(output) == "vectors" or any(
            is_trainable(reader.component) and reader.name not in self._extracted_backends
            for reader in readers
        )

    def _resolve_fold(self, output: str, fold: Fold) -> Fold:
        """None if `output` is the same in every fold, because no supervised stage before it is refitted."""
        origin = self.graph[output].inputs[0] if output in self._extracted_backends else output
        is_refitted = fold is not None and any(
            is_supervised(stage.component) and stage.name not in self._holdout_stages
            for stage in self.graph.get_ancestors(origin)
        )
        return fold if is_refitted else None

    def _compute_key(self, output: str, fold: Fold) -> str:
        fold = self._resolve_fold(output, fold)
        if output == SOURCE:
            return self.fingerprints[SOURCE]
        if (output, fold) not in self._keys:
            stage, labels = self.graph[get_stage_name(output)], self.train.labels
            component = stage.component
            input_keys = [self._compute_key(name, fold) for name in stage.inputs]
            parts: list[Any] = [self.fingerprints[stage.name], stage.outputs[output], input_keys]
            if overrides_method(component, "augment"):
                parts += [stage.name, self.seed]
            if output in self._extracted_backends:
                parts += [self.train.corpus.languages]
            arguments = get_fit_arguments(component) | get_transform_arguments(component, ()).keys()
            if arguments or is_trainable(component):
                parts += [self.train.key, [column for name, column in labels.items() if name in arguments]]
            if "dev" in arguments and self.dev:
                parts += [self.dev.key, self.dev.labels["y"]]
            if stage.name in self._holdout_stages:
                parts += [self._folds_key, HOLDOUT]
            if fold is not None and is_trainable(component):
                parts += [self._compute_key(output, None), self._folds_key, fold]
            self._keys[output, fold] = compute_digest(parts)
        return self._keys[output, fold]

    def _find_stored_ancestors(self, outputs: Sequence[str]) -> list[str]:
        ancestors = (name for stage in self.graph.get_ancestors(*outputs) for name in stage.inputs)
        return list(filter(self._is_stored, [*outputs, *ancestors]))

    def _build_subgraph(
        self, outputs: Sequence[str], data: Dataset, fold: Fold, available: Sequence[str] | None = None
    ) -> Subgraph:
        """It starts from the nearest of the `available` outputs: by default, all the stored ones."""
        available = self._find_stored_ancestors(outputs) if available is None else available
        stages = self.graph.get_ancestors(*outputs, available=available)
        inputs = dict.fromkeys([*outputs, *(name for stage in stages for name in stage.inputs)])
        stored = tuple(self._add_extract(name, data, fold) for name in inputs if name in available)
        fits = tuple(self._add_fit(stage.name, fold) for stage in stages if is_trainable(stage.component))
        return Subgraph(tuple(outputs), data, stored, fits)

    def _add_extract(self, output: str, data: Dataset, fold: Fold) -> Extract:
        fold = self._resolve_fold(output, fold)
        if (step_id := ("extract", output, data, fold)) not in self._steps:
            # Only training data have stored frames. Other data go from audio to vectors in one pass.
            ancestors = self._find_stored_ancestors([output]) if data.training else []
            subgraph = self._build_subgraph(
                [output], data, fold, [name for name in ancestors if name != output]
            )
            self._steps[step_id] = Extract(
                get_stage_name(output), fold, self._compute_key(output, fold), subgraph
            )
        step: Extract = self._steps[step_id]
        return step

    def _add_fit(self, name: str, fold: Fold) -> Fit:
        fold = None if name in self._extracted_backends else self._resolve_fold(name, fold)
        if (step_id := ("fit", name, fold)) not in self._steps:
            self._steps[step_id] = self._build_fit(name, fold)
        step: Fit = self._steps[step_id]
        return step

    def _build_fit(self, name: str, fold: Fold) -> Fit:
        stage, key = self.graph[name], self._compute_key(name, fold)
        if name in self._extracted_backends:
            return Fit(name, None, key, Subgraph((), self.train))
        subgraph, dev = self._build_subgraph(stage.inputs, self.train, fold), None
        if self.dev and "dev" in get_fit_arguments(stage.component):
            dev = self._build_subgraph(stage.inputs, self.dev, fold)
        full_fit = None if fold is None else self._add_fit(name, None)
        return Fit(name, HOLDOUT if name in self._holdout_stages else fold, key, subgraph, dev, full_fit)

    def _add_score(self, backend: str, data: Dataset, fold: Fold) -> Score:
        is_refitted = (
            backend not in self._extracted_backends and self._resolve_fold(backend, fold) is not None
        )
        fold_fit = self._build_fit(backend, fold) if is_refitted else None
        subgraph = self._build_subgraph(self.graph[backend].inputs if fold_fit else [backend], data, fold)
        rows = None if fold is None else (self._folds_key, fold)
        key = compute_digest(
            "scores", self._compute_key(backend, fold), data.key, self.train.corpus.languages, rows
        )
        step = self._steps["score", backend, data, fold] = Score(backend, fold, key, subgraph, fold_fit)
        return step
