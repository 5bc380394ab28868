"""Stages, and how they are wired together."""

import copy
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lidframe.components.base import Component, Frontend, Kind, get_default_output
from lidframe.components.contract import check_contract
from lidframe.components.estimator import inspect_arguments
from lidframe.components.fusion import Fusion
from lidframe.components.options import validate_options
from lidframe.diarization.config import DiarizationConfig
from lidframe.errors import AudioError, LidframeError, build_unknown_name_error

#: The input of a stage that reads the data itself.
SOURCE = "source"
DEFAULT_SAMPLE_RATE = 16000
#: A whole configuration, or the fields that differ from the defaults.
DiarizationSettings = DiarizationConfig | Mapping[str, Any] | None


@dataclass(frozen=True)
class Stage:
    """A component in a pipeline, under a `name`. It reads the stage before it, unless it has `inputs`.

    An input is `STAGE` for a stage's default output, or `STAGE.OUTPUT`. Several vectors are joined.
    """

    name: str
    component: Any
    inputs: tuple[str, ...] = ()

    @property
    def outputs(self) -> dict[str, str]:
        """The component's name for each output, by the qualified name that other stages use."""
        others = list(self.component.outputs)[1:]
        return {
            self.name: get_default_output(self.component),
            **{f"{self.name}.{name}": name for name in others},
        }

    @property
    def is_fusion(self) -> bool:
        """Whether it calibrates or fuses other stages' scores."""
        return isinstance(self.component, Fusion)

    def qualify_output(self, name: str) -> str:
        """Return the qualified name of the component's output `name`."""
        if name not in self.component.outputs:
            raise build_unknown_name_error(f"output of {self.name}", name, self.component.outputs)
        return self.name if name == get_default_output(self.component) else f"{self.name}.{name}"


def get_stage_name(output: str) -> str:
    return output.partition(".")[0]


@contextmanager
def add_stage_context(stage_name: str) -> Iterator[None]:
    """Prefix the message of a `LidframeError` with the stage's name."""
    try:
        yield
    except AudioError:
        raise
    except LidframeError as error:
        raise LidframeError(f"stage {stage_name}: {error}") from error


class Graph:
    """Stages in topological order, each with explicit inputs, and the settings of diarization."""

    def __init__(self, stages: Iterable[Stage], diarization: DiarizationSettings = None) -> None:
        self._stages = {stage.name: stage for stage in stages}
        if isinstance(diarization, DiarizationConfig):
            diarization = diarization.as_dict()
        #: The fields of `diarization` that were set explicitly.
        self.diarization_settings = dict(diarization or {})

    @classmethod
    def from_stages(cls, stages: Iterable[Stage], diarization: DiarizationSettings = None) -> Graph:
        """Validate options, names and kinds, and fill in inputs and sample rates. Copies the components.

        If `stages` is a graph, `diarization` defaults to its settings.
        """
        if diarization is None and isinstance(stages, Graph):
            diarization = stages.diarization_settings
        graph = cls([], diarization)
        try:
            DiarizationConfig.from_dict(graph.diarization_settings)
        except LidframeError as error:
            raise LidframeError(f"diarization: {error}") from None
        for stage in stages:
            with add_stage_context(stage.name):
                _check_name(stage.name, graph.names)
                component = _copy_validated(stage.component)
                inputs = graph._resolve_inputs(component, stage.inputs or [SOURCE, *graph.names][-1:])
            graph._stages[stage.name] = Stage(stage.name, component, inputs)
        if not graph.names:
            raise LidframeError("a pipeline needs at least one stage.")
        graph._infer_sample_rates()
        return graph

    @property
    def has_encoder(self) -> bool:
        """Whether some stage is `costly`."""
        return any(stage.component.costly for stage in self)

    @property
    def uses_gpu(self) -> bool:
        """Whether workers should be threads, which share one copy of the weights on the device."""
        return any(isinstance(stage.component, Frontend) and stage.component.uses_gpu() for stage in self)

    @cached_property
    def diarization(self) -> DiarizationConfig:
        """Unless it is set, the strategy is "sampled" if a stage is `costly`, and otherwise "exhaustive"."""
        strategy = "sampled" if self.has_encoder else "exhaustive"
        return DiarizationConfig.from_dict({"strategy": strategy} | self.diarization_settings)

    def with_stages(self, stages: Iterable[Stage]) -> Graph:
        """Return a graph of `stages` with this graph's diarization settings."""
        return Graph(stages, self.diarization_settings)

    def prepare_copy(self, seed: int = 0) -> Graph:
        """Return unfitted, prepared copies of the stages, with `seed` added to every `random_state`."""
        copies = (
            replace(stage, component=type(stage.component)(**copy.deepcopy(stage.component.get_params())))
            for stage in self
        )
        graph = Graph.from_stages(copies, self.diarization_settings)
        for stage in graph:
            component = stage.component
            if "random_state" in component.get_params():
                component.random_state = (component.random_state or 0) + seed
            accepts_columns = "columns" in inspect_arguments(type(component).prepare, skip=1)
            with add_stage_context(stage.name):
                component.prepare(
                    **{"columns": graph._get_column_names(stage.inputs)} if accepts_columns else {}
                )
        return graph

    def __iter__(self) -> Iterator[Stage]:
        return iter(self._stages.values())

    def __contains__(self, name: str) -> bool:
        return name in self._stages

    def __getitem__(self, name: str) -> Stage:
        if name not in self._stages:
            raise build_unknown_name_error("stage", name, self._stages)
        return self._stages[name]

    @property
    def names(self) -> list[str]:
        return list(self._stages)

    @property
    def systems(self) -> list[str]:
        """The stages that give scores. The last is the model."""
        return [stage.name for stage in self if stage.component.gives == "scores"]

    @property
    def takes(self) -> Kind:
        kind: Kind = next(iter(self)).component.takes
        return kind

    def get_stage_index(self, name_or_number: str | int) -> int:
        """Return the index of a stage given by name, or by number counted from 1."""
        text = str(name_or_number)
        if text in self or not text.isdecimal():
            return self.names.index(self[text].name)
        if int(text) > len(self.names):
            raise LidframeError(f"there is no stage {text}: they are numbered 1 to {len(self.names)}.")
        return max(int(text) - 1, 0)

    def resolve_output(self, output: str) -> str:
        """Return the canonical name of an output that is written as `STAGE` or `STAGE.OUTPUT`."""
        name, dot, output_name = output.partition(".")
        return self[name].qualify_output(output_name) if dot else self[name].name

    def get_output_kind(self, output: str) -> Kind:
        if output == SOURCE:
            return self.takes
        stage = self[get_stage_name(output)]
        kind: Kind = stage.component.outputs.get(stage.outputs[output], stage.component.gives)
        return kind

    def get_ancestors(self, *outputs: str, available: Collection[str] = ()) -> list[Stage]:
        """Return the stages that compute `outputs` from the data or from those `available`, in order."""
        needed = {get_stage_name(output) for output in outputs if output not in available}
        for stage in reversed(self._stages.values()):
            if stage.name in needed:
                needed.update(get_stage_name(name) for name in stage.inputs if name not in available)
        return [stage for stage in self if stage.name in needed]

    def get_consumers(self, output: str) -> list[Stage]:
        return [stage for stage in self if output in stage.inputs]

    def get_embedding_outputs(self) -> list[str]:
        """Return the outputs that serve as a recording's embedding: the inputs of the last backend.

        A pretrained backend reads logits, so the default outputs of its input stages are used instead.
        """
        backend = self[self.systems[-2]]
        stages = [get_stage_name(name) for name in backend.inputs]
        use_default_outputs = backend.component.pretrained and all(
            self.get_output_kind(name) == "vectors" for name in stages
        )
        return list(dict.fromkeys(stages if use_default_outputs else backend.inputs))

    def get_calibration_stage(self, system: str) -> Stage:
        """Return the stage that computes `system`'s log-likelihoods. Its inputs are backends."""
        stage = self[system]
        if not stage.is_fusion:
            name = "calibration"
            while name in map(str.casefold, self.names):
                name += "_"
            return Stage(name, Fusion(), (system,))
        # In the order of `inputs`, which the fusion's `weights` follow.
        backends = (
            backend
            for name in stage.inputs
            for backend in (self.get_calibration_stage(name).inputs if self[name].is_fusion else [name])
        )
        return replace(stage, inputs=tuple(dict.fromkeys(backends)))

    def select_system(self, system: str | None = None) -> Graph:
        """Return the subgraph of `system`, by default the last, ending in its calibration."""
        if not self.systems:
            raise LidframeError("no stage gives scores. End the pipeline with a backend, such as svm.")
        last = self.get_calibration_stage(system or self.systems[-1])
        return self.with_stages([*self.get_ancestors(*last.inputs), last])

    def trim_to_kind(self, kind: Kind) -> Graph:
        """Return the graph for data of this `kind`: each branch starts at its first stage that takes it."""
        retained: dict[str, Stage] = {}
        for stage in self:
            if all(get_stage_name(name) in retained for name in stage.inputs):
                retained[stage.name] = stage
            elif stage.component.takes == kind:
                retained[stage.name] = replace(stage, inputs=(SOURCE,))
        for name in self.systems or self.names[-1:]:
            if name not in retained:
                required_kind = self.get_ancestors(name)[0].component.takes
                raise LidframeError(
                    f"the data hold {kind}, but the system {name} starts from {required_kind}."
                )
        return self.with_stages(retained.values())

    def trim_to_data(self, *available_kinds: Sequence[Kind]) -> Graph:
        """Trim to the most processed kind that every corpus has and every system can use."""
        first, *others = available_kinds
        last_error = LidframeError("the data sets must all hold audio, or all phones, or all vectors.")
        for kind in first:
            if all(kind in kinds for kinds in others):
                try:
                    return self.trim_to_kind(kind)
                except LidframeError as error:
                    last_error = error
        raise last_error

    def _resolve_inputs(self, component: Component, names: Sequence[str]) -> tuple[str, ...]:
        takes = component.takes
        if len(names) > 1 and takes not in ("vectors", "scores"):
            raise LidframeError("only `fusion`, and stages that take vectors, read several inputs.")
        inputs = []
        for name in names:
            if name == SOURCE:
                gives = "data" if takes == "scores" else self.takes if self.names else takes
            elif get_stage_name(name) not in self:
                raise build_unknown_name_error("earlier stage", get_stage_name(name), [*self.names, SOURCE])
            else:
                has_preferred_output = name in self and component.reads in self[name].component.outputs
                name = self.resolve_output(f"{name}.{component.reads}" if has_preferred_output else name)
                gives = self.get_output_kind(name)
            if gives != takes:
                candidates = self[get_stage_name(name)].outputs if name != SOURCE else {}
                hint = "".join(
                    f" to {output}" for output in candidates if self.get_output_kind(output) == takes
                )
                raise LidframeError(
                    f"it takes {takes}, but {name} gives {gives}. Set its `input`{hint}, or put a stage "
                    "between them: `lidframe plugins` lists what each component takes and gives."
                )
            inputs.append(name)
        return tuple(inputs)

    def _get_column_names(self, inputs: Sequence[str]) -> Sequence[str] | None:
        if len(inputs) > 1 or inputs[0] == SOURCE:
            return None
        stage = self[get_stage_name(inputs[0])]
        names: Sequence[str] | None = stage.component.column_names(stage.outputs[inputs[0]])
        return names

    def _infer_sample_rates(self) -> None:
        for stage in reversed(self._stages.values()):
            if stage.component.takes == "audio" and stage.component.sample_rate is None:
                readers = [reader for output in stage.outputs for reader in self.get_consumers(output)]
                rates = [
                    reader.component.sample_rate for reader in readers if reader.component.takes == "audio"
                ]
                stage.component.sample_rate = max(rates, default=DEFAULT_SAMPLE_RATE)


def _copy_validated(component: Any) -> Component:
    check_contract(component)
    duplicate: Component = copy.copy(component)
    duplicate.__dict__.update(validate_options(type(component), component.get_params()))
    return duplicate


def _check_name(name: str, earlier: Sequence[str]) -> None:
    if name.casefold() in {*map(str.casefold, earlier), SOURCE}:
        raise LidframeError("this name is taken. Give the stage a `name` of its own.")
    if not re.fullmatch(r"\w[\w+-]*", name):
        raise LidframeError("a stage's name may hold only letters, digits, '_', '-' and '+'.")
