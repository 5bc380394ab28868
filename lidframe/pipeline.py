"""The pipeline: components chained as stages. It fits, identifies, saves and loads."""

import os
import pickle
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Self, Unpack, cast, overload

import numpy as np

from lidframe.audio.chunks import ChunkDecoder
from lidframe.audio.limits import Channel
from lidframe.audio.sources import Samples
from lidframe.components.base import Component, is_trainable
from lidframe.components.registry import Plugin, Registry
from lidframe.corpus.batches import map_in_batches
from lidframe.corpus.corpus import Corpus, CorpusPath
from lidframe.corpus.segment import Segment
from lidframe.corpus.utterance import TARGET, DataKind, Utterance
from lidframe.corpus.values import is_audio_value
from lidframe.diarization.config import DiarizationConfig
from lidframe.engine.graph import DiarizationSettings, Graph, Stage
from lidframe.engine.model_file import read_model, write_model
from lidframe.engine.recipe import Recipe
from lidframe.engine.rows import stack_matrices
from lidframe.errors import AudioError, LidframeError, LidframeWarning
from lidframe.inference.decision import Choices
from lidframe.inference.enrollment import Enrollment, enroll_corpus
from lidframe.inference.identifier import Identifier
from lidframe.inference.inputs import Input, InvalidInput, Selection, parse_selection, select_channels
from lidframe.inference.result import Identification
from lidframe.inference.scoring import Scorer
from lidframe.inference.stream import Stream
from lidframe.runtime.progress import Progress
from lidframe.runtime.workers import ENCODER_WORKER_BYTES, WORKER_BYTES, Workers, resolve_job_count

PathLike = str | os.PathLike[str]
DEFAULT_RECIPE = "pretrained"


class Pipeline:
    """Components, `(name, component)` pairs or stages, in order. The last system is the model.

    It prints nothing and writes nothing unless asked. Once fitted, threads may share it, and it can be
    pickled to a worker process.

    Args:
        stages: Each reads the one before it, unless it is a `Stage` with `inputs`.
        diarization: A `DiarizationConfig`, or a dict of its fields like a recipe's `[diarization]` table.
        plugins: Files, modules or classes that supply components which aren't installed.
    """

    def __init__(
        self,
        stages: Iterable[Component | tuple[str, Component] | Stage],
        *,
        diarization: DiarizationSettings = None,
        plugins: Iterable[Plugin] | Registry = (),
    ) -> None:
        self._registry = Registry.from_plugins(plugins)
        self._graph = Graph.from_stages(
            stages if isinstance(stages, Graph) else map(self._make_stage, stages), diarization
        )
        #: The warnings from its training.
        self.caveats: list[str] = []
        #: The report of the latest `enroll`. A model file doesn't hold it.
        self.enrollment: Enrollment | None = None

    @classmethod
    def from_recipe(
        cls, recipe: PathLike, options: Mapping[str, Any] | None = None, *, plugins: Iterable[Plugin] = ()
    ) -> Self:
        """Build a recipe's stages.

        Args:
            recipe: A named recipe, such as "gsv-svm", or a TOML file.
            options: Changes to it, as in `{"svm.C": 10}`.
            plugins: Files, modules or classes that supply components which aren't installed.

        Returns:
            A pipeline to `fit`. One that is pretrained throughout, such as "pretrained", is ready as it is.
        """
        registry = Registry(plugins)
        return cls(Recipe.read(recipe).with_options(options or {}).build(registry), plugins=registry)

    @classmethod
    def from_fitted(cls, stages: Iterable[Stage], caveats: Iterable[str], registry: Registry) -> Self:
        """A model from fitted `stages` that end in a calibration, with their `caveats` and `registry`."""
        pipeline = cls(stages, plugins=registry)
        pipeline.scorer, pipeline.caveats = Scorer(pipeline._graph), list(caveats)
        return pipeline

    def fit(
        self,
        data: Corpus | Iterable[Input],
        languages: Sequence[str] | None = None,
        *,
        sample_rate: int | None = None,
        speakers: Sequence[str] | None = None,
        domains: Sequence[str] | None = None,
        dev: Corpus | None = None,
        cache: PathLike | None = None,
        jobs: int = 1,
        scheduler: str | None = None,
        seed: int = 0,
    ) -> Self:
        """Train and calibrate on a corpus, or on lists of audio and labels.

        Args:
            data: A `Corpus` or its path; or a list of what `identify` takes, with the next four arguments.
            languages: One label for each item.
            sample_rate: In hertz, for arrays.
            speakers: One for each item. Calibration then uses only speakers that a fold wasn't fitted on.
            domains: One for each item. "target" marks those like the data to be identified.
            dev: Speech to calibrate on. By default, folds of the training speakers.
            cache: A directory for frames and finished stages. By default everything stays in memory.
            jobs: The number of worker processes.
            scheduler: The address of a Dask cluster to work on instead.
            seed: Added to every stage's `random_state`.

        Returns:
            This pipeline, fitted.
        """
        from lidframe.training.training import Training
        from lidframe.training.workspace import open_workspace

        if isinstance(data, str | os.PathLike):
            data = Corpus.read(data)
        elif not isinstance(data, Corpus):
            kind = cast(DataKind, self._graph.takes)
            data = Corpus.from_lists(
                data, languages, speakers=speakers, domains=domains, sample_rate=sample_rate, kind=kind
            )
        graph = self._graph.select_system().trim_to_data(data.kinds, (dev or data).kinds)
        data, dev = data.with_target(TARGET), dev and dev.with_target(TARGET)
        with open_workspace(cache, jobs, scheduler, graph=graph) as workspace:
            training = Training(graph, workspace, data, dev, seed=seed).run()
            self.scorer, self.caveats = Scorer(training.build_model()), training.caveats
        for message in training.leakage_warnings:
            warnings.warn(message, LidframeWarning, stacklevel=2)
        return self

    def enroll(self, corpus: Corpus | CorpusPath, *, jobs: int = 1, progress: Progress | None = None) -> Self:
        """Add a corpus's languages to this model, or adapt those that it has, and keep all the others.

        Args:
            corpus: A `Corpus` or its path. One language is enough.
            jobs: The number of worker processes; -1 is one for each core.
            progress: Receives the progress of encoding.

        Returns:
            This pipeline. Its `enrollment` has each language's cross-validated error.
        """
        corpus = corpus if isinstance(corpus, Corpus) else Corpus.read(corpus)
        workers = self._create_workers(jobs)
        graph, self.enrollment = enroll_corpus(self.scorer.graph, corpus, workers, progress or Progress())
        self.scorer = Scorer(graph)
        for message in self.enrollment.warnings:
            warnings.warn(message, LidframeWarning, stacklevel=2)
        return self

    @overload
    def identify(
        self,
        audio: Input,
        sample_rate: int | None = None,
        *,
        channel: Channel = None,
        track: int | None = None,
        timeline: bool = False,
        **choices: Unpack[Choices],
    ) -> Identification: ...

    @overload
    def identify(
        self,
        audio: Input,
        sample_rate: int | None = None,
        *,
        channel: int | Literal["mix", "each"] | None = None,
        track: int | Literal["each"] | None = None,
        timeline: bool = False,
        **choices: Unpack[Choices],
    ) -> list[Identification]: ...

    def identify(
        self,
        audio: Input,
        sample_rate: int | None = None,
        *,
        channel: Selection = None,
        track: Selection = None,
        timeline: bool = False,
        **choices: Unpack[Choices],
    ) -> Identification | list[Identification]:
        """The language of one recording.

        Args:
            audio: A path, an audio file's bytes or file object, an array, a `(samples, rate)` pair, an audio
                value or a row of Hugging Face `datasets`, a WebDataset sample, or a corpus's `Utterance`.
            sample_rate: In hertz, for an array.
            channel: A number from 0, "mix" or "each". By default, the channels that have speech.
            track: A number from 0, or "each". By default, the audio track that a player would choose.
            timeline: Whether to read all the speech, and fill in the result's `segments`.
            choices: `languages`, `priors`, `open_set`, `min_confidence` and `budget`, as in `Choices`.

        Returns:
            The result; with "each", a list of them.

        Raises:
            AudioError: If the recording can't be read.
        """
        identifier = Identifier(self.scorer, channel=channel, track=track, timeline=timeline, **choices)
        utterance = self._read_input(audio, sample_rate)
        (results,) = identifier.identify([utterance])
        for result in results:
            if result.error:
                raise AudioError(f"{utterance.location}: {result.error}")
        return results if "each" in (channel, track) else results[0]

    def identify_many(
        self,
        recordings: Iterable[Input],
        sample_rate: int | None = None,
        *,
        channel: Selection = None,
        track: Selection = None,
        timeline: bool = False,
        jobs: int = 1,
        **choices: Unpack[Choices],
    ) -> Iterator[Identification]:
        """The languages of many recordings.

        Args:
            recordings: A `Corpus`, or any iterable of what `identify` takes. A generator is consumed lazily.
            sample_rate, channel, track, timeline, choices: As for `identify`, the same for all.
            jobs: The number of worker processes; -1 is one for each core.

        Returns:
            One result each, in order; with "each", one for each channel or track. An invalid or unreadable
            item's has `error` set, and the others go on.
        """
        if not isinstance(recordings, Corpus) and is_audio_value(recordings):
            raise LidframeError("identify_many takes a list or a Corpus. For one file, call identify.")
        identifier = Identifier(self.scorer, channel=channel, track=track, timeline=timeline, **choices)

        is_lazy = not isinstance(recordings, list | tuple | Corpus)  # a `Dataset` has a length too

        def read_item(item: Input) -> Utterance:
            try:
                utterance = self._read_input(item, sample_rate)
            except (ValueError, TypeError) as error:
                return InvalidInput("invalid", error=str(error))
            if is_lazy and isinstance(utterance.audio, Samples):  # a generator may refill its array
                return replace(utterance, audio=replace(utterance.audio, data=utterance.audio.data.copy()))
            return utterance

        utterances = map(read_item, recordings)
        # A known length gives larger batches from the start.
        batch_input = utterances if is_lazy else list(utterances)
        groups = map_in_batches(identifier.identify, batch_input, self._create_workers(jobs))
        return chain.from_iterable(groups)

    def timeline(
        self,
        audio: Input,
        sample_rate: int | None = None,
        *,
        channel: Channel = None,
        track: int | None = None,
        **choices: Unpack[Choices],
    ) -> list[Segment]:
        """Which language is spoken when, on one track.

        Args:
            audio, sample_rate, channel, track, choices: As for `identify`, but without "each".

        Returns:
            The segments in order of their starts. Only those of different channels overlap.
        """
        utterance = self._read_one_channel(audio, sample_rate, channel, track)
        return self.identify(utterance, timeline=True, **choices).segments or []

    def stream(
        self,
        sample_rate: int,
        *,
        encoding: Literal["s16le", "mulaw", "alaw"] = "s16le",
        channel: Channel = None,
        **choices: Unpack[Choices],
    ) -> Stream:
        """Start on live audio.

        Args:
            sample_rate: In hertz.
            encoding: That of chunks of bytes, which hold one channel.
            channel: A number from 0, or "mix", for arrays with several. By default, those that have speech.
            choices: As for `identify`, except `budget`: a stream scores all its speech.

        Returns:
            The stream, to be fed the audio as it comes.
        """
        return Stream(self.scorer, ChunkDecoder(sample_rate, encoding, channel), **choices)

    def embed(
        self,
        audio: Input,
        sample_rate: int | None = None,
        *,
        stage: str | None = None,
        channel: Channel = None,
        track: int | None = None,
    ) -> Any:
        """A stage's output for one recording.

        Args:
            audio, sample_rate, channel, track: As for `identify`, but without "each".
            stage: `STAGE` or `STAGE.OUTPUT`. By default, the vectors that feed the last backend.

        Returns:
            Vectors or scores, with one row a window with speech; or audio, frames or tokens, joined in time.
        """
        graph = self.scorer.graph
        outputs = [graph.resolve_output(stage)] if stage else graph.get_embedding_outputs()
        if outputs[0] == graph.names[-1]:
            raise LidframeError("the output of the last stage is what `identify` returns.")
        utterance = self._read_one_channel(audio, sample_rate, channel, track)
        windows = list(self.scorer.compute_outputs(utterance, outputs))
        if not windows:
            return np.empty(0)
        match graph.get_output_kind(outputs[0]):
            case "tokens":
                return [token for window in windows for token in window]
            case "vectors" | "scores":
                return stack_matrices(windows)
            case "audio" | "frames":
                return np.concatenate(windows)
        return windows

    def save(self, path: PathLike, *, bundle: bool = False) -> None:
        """Write the model as one file, replacing any old one only when the new one is complete.

        Args:
            path: The file, by convention ending in `.lid`. `lidframe.load` opens it.
            bundle: Put its encoder's weights in too, so that it needs no network and no cache.
        """
        write_model(Path(path), self.scorer.graph, self.caveats, self._registry, bundle=bundle)

    @property
    def languages(self) -> list[str]:
        """The labels that the model can give."""
        return list(self.scorer.fusion.languages_)

    @property
    def stages(self) -> dict[str, Any]:
        """The components by stage name: the model's fitted ones, once there is a model."""
        graph = self.scorer.graph if "scorer" in vars(self) else self._graph
        return {stage.name: stage.component for stage in graph}

    @property
    def diarization(self) -> DiarizationConfig:
        """The thresholds that its shares, timelines and streams use."""
        return (self.scorer.graph if "scorer" in vars(self) else self._graph.select_system()).diarization

    @cached_property
    def scorer(self) -> Scorer:
        """Set by `fit` and `load`. A pipeline that is pretrained throughout needs neither."""
        for stage in self._graph.select_system():
            if is_trainable(stage.component) and not stage.component.pretrained:
                raise LidframeError(f"stage {stage.name} hasn't been trained. Call fit, or load a model.")
        *stages, last = self._graph.select_system().prepare_copy()
        backends = [stage.component for stage in stages if stage.name in last.inputs]
        last.component.initialize_state(
            sorted({str(name) for backend in backends for name in backend.classes_}), last.inputs
        )
        return Scorer(self._graph.with_stages([*stages, last]))

    def __repr__(self) -> str:
        return f"Pipeline({', '.join(self._graph.names)})"

    def __getstate__(self) -> dict[str, Any] | bytes:
        """Another process can't import the classes of a plugin file, so those are pickled by value."""
        if not any(entry.plugin.endswith(".py") for entry in self._registry.entries):
            return vars(self)
        import cloudpickle

        return bytes(cloudpickle.dumps(vars(self)))

    def __setstate__(self, state: dict[str, Any] | bytes) -> None:
        vars(self).update(pickle.loads(state) if isinstance(state, bytes) else state)

    def _create_workers(self, jobs: int) -> Workers:
        worker_bytes = ENCODER_WORKER_BYTES if self.scorer.graph.has_encoder else WORKER_BYTES
        return Workers(resolve_job_count(jobs, worker_bytes), threads=self.scorer.graph.uses_gpu)

    def _make_stage(self, step: Component | tuple[str, Component] | Stage) -> Stage:
        if isinstance(step, Component):
            return Stage(self._registry.get_entry(step).name, step)
        if not isinstance(step, tuple | Stage):
            raise LidframeError(f"{step!r} is not an instance of a lidframe component.")
        return step if isinstance(step, Stage) else Stage(*step)

    def _read_input(self, audio: Input, sample_rate: int | None) -> Utterance:
        if not isinstance(audio, Utterance):
            audio = Corpus.from_lists(
                [audio], sample_rate=sample_rate, kind=cast(DataKind, self.scorer.graph.takes)
            )[0]
        self.scorer.require_readable(audio)
        return audio

    def _read_one_channel(
        self, audio: Input, sample_rate: int | None, channel: Selection, track: Selection
    ) -> Utterance:
        if "each" in (channel, track):
            raise LidframeError(
                "this reads one channel of one track: give its number. `identify` takes 'each'."
            )
        channel, track = parse_selection("channel", channel, "mix"), parse_selection("track", track)
        return select_channels(self._read_input(audio, sample_rate), channel, track)[0]


def load(path: PathLike | None = None, *, plugins: Iterable[Plugin] = ()) -> Pipeline:
    """Open a model file, or the default model. No code in the file runs.

    Args:
        path: A `.lid` file, from `Pipeline.save`, `lidframe run` or `lidframe bundle`. Without one,
            the recipe "pretrained".
        plugins: Files, modules or classes that supply components which aren't installed.

    Returns:
        The fitted pipeline.

    Example:
        >>> lidframe.load("exp/mine/model.lid").identify("call.wav").language  # doctest: +SKIP
        'en'
    """
    if path is None:
        return Pipeline.from_recipe(DEFAULT_RECIPE, plugins=plugins)
    registry = Registry(plugins)
    stages, caveats = read_model(Path(path), registry)
    return Pipeline.from_fitted(stages, caveats, registry)
