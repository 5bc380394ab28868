"""`embed`: one vector per utterance, in the `.npz` format that `run` reads."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from lidframe.cache.fingerprint import compute_component_fingerprint
from lidframe.cache.store import DiskStore
from lidframe.cache.windows import WindowCache
from lidframe.components.registry import Plugin
from lidframe.corpus.batches import map_in_batches
from lidframe.corpus.corpus import Corpus, CorpusPath
from lidframe.corpus.discovery import SkipReason, find_audio_files
from lidframe.corpus.formats.reading import is_corpus
from lidframe.corpus.utterance import Utterance, group_by_recording
from lidframe.engine.forward import ForwardPass
from lidframe.engine.graph import Graph
from lidframe.engine.pooling import WeightedMean
from lidframe.engine.rows import Rows
from lidframe.engine.source import SpeechDetector, read_recording_rows
from lidframe.errors import LidframeError, format_list
from lidframe.identification.models import Model, resolve_model
from lidframe.identification.queries import collect_queries
from lidframe.identification.workload import choose_job_count
from lidframe.runtime.progress import Progress
from lidframe.runtime.workers import open_workers
from lidframe.storage.archive import is_sparse
from lidframe.storage.files import check_output, stage_output

PathLike = str | os.PathLike[str]
#: The `Utterance` field that each array of the file holds.
_LABEL_FIELDS = {"utt": "id", "language": "language", "speaker": "speaker", "domain": "domain"}


@dataclass(frozen=True)
class Embedding:
    """The result of `embed`."""

    #: One row for each utterance of `corpus`.
    vectors: np.ndarray
    #: The utterances that have a vector, with their labels.
    corpus: Corpus
    #: Why the others have none, by their ids: "no speech", or the error.
    skipped: dict[str, str]
    #: The entries of `skipped` that are errors.
    failures: dict[str, str]


def embed(
    data: Corpus | CorpusPath,
    model: Model = None,
    *,
    output: PathLike | None = None,
    stage: str | None = None,
    options: Mapping[str, Any] | None = None,
    jobs: int | None = 1,
    cache: PathLike | None = None,
    scheduler: str | None = None,
    plugins: Iterable[Plugin] = (),
    allow_commands: bool = False,
    transcripts: bool = False,
    progress: Progress | None = None,
) -> Embedding:
    """What `lidframe embed` does, with the same options.

    Args:
        data: Any corpus, or a list of shards; or a directory, a list or a file of unlabelled audio.
        model: A fitted pipeline, a model file, or a recipe that needs no training. None is the default model.
        output: A `.npz` file to write, which `run` takes as data.
        stage: `STAGE` or `STAGE.OUTPUT`, of vectors or scores. By default, the last backend's input.
        options: Changes to a recipe, as in `{"whisper.model": "openai/whisper-base"}`.
        jobs: Worker processes. None chooses by the amount of audio and the available memory.
        cache: A directory that caches an encoder's outputs, and shares them with `run` and `audit`.
        scheduler: The address of a Dask cluster to use instead.
        plugins: Components that aren't installed.
        allow_commands: Run the commands in a `wav.scp`.
        transcripts: Read a Kaldi directory's `text` as phones.
        progress: Receives progress.

    Returns:
        Each utterance's vector: the mean over its windows, weighted by their seconds of speech.

    Example:
        >>> lidframe.embed("calls", output="calls.npz").vectors.shape  # doctest: +SKIP
    """
    if output is not None:
        if Path(output).suffix.lower() != ".npz":
            raise LidframeError(f"{output} should end in .npz, by which `run` recognizes a file of vectors.")
        check_output(Path(output), "embed")
    corpus = _read_corpus(data, allow_commands, transcripts)
    scorer = resolve_model(model, options, plugins).scorer
    graph = scorer.graph
    if graph.takes not in corpus.kinds:
        raise LidframeError(f"this model starts from {graph.takes}, which {corpus.name} doesn't have.")
    forward, outputs = ForwardPass(graph, scorer.fusion.languages_), _select_outputs(graph, stage)
    if cache is not None:
        fingerprints = {
            s.name: compute_component_fingerprint(s.component) for s in graph if s.component.costly
        }
        forward.output_cache = WindowCache(DiskStore(Path(cache)), fingerprints)
    grouped = [corpus[index] for indices in corpus.group_by_recording() for index in indices]
    jobs = choose_job_count(grouped, graph) if jobs is None else jobs
    with open_workers(jobs, scheduler, threads=graph.uses_gpu) as workers:
        results = map_in_batches(_compute_mean_vectors, grouped, workers, forward, outputs)
        tracked = (progress or Progress()).track(results, len(grouped), "embedding")
        means = {utterance.id: mean for mean, utterance in zip(tracked, grouped, strict=True)}
    failures = {str(path): "it can't be read." for path in corpus.skipped.get(SkipReason.UNREADABLE, [])}
    failures |= dict(message.split(": ", 1) for message in corpus.skipped.get(SkipReason.DAMAGED, []))
    failures |= {utt: error for utt, error in means.items() if isinstance(error, str)}
    skipped = {utt: "no speech" for utt, mean in means.items() if mean is None} | failures
    embedded = corpus.filter_utterances(lambda utterance: utterance.id not in skipped)
    if not len(embedded):
        raise LidframeError(
            f"{corpus.name} gave no vectors: {format_list(map(': '.join, skipped.items()), 3)}"
        )
    vectors = np.array([means[utterance.id] for utterance in embedded])
    if output is not None:
        labels: dict[str, Any] = {
            name: np.array([getattr(u, field) for u in embedded], str)
            for name, field in _LABEL_FIELDS.items()
        }
        shard_fields = [utterance.get_shard_fields() for utterance in embedded]
        for name in ("shard", "key") if any(fields["shard"] for fields in shard_fields) else ():
            labels[name] = np.array([fields[name] or "" for fields in shard_fields], str)
        with stage_output(Path(output), "embed") as staged_path, staged_path.open("wb") as file:
            np.savez(file, vectors=vectors, **labels)
    return Embedding(vectors, embedded, skipped, failures)


def _read_corpus(data: Corpus | CorpusPath, allow_commands: bool, transcripts: bool) -> Corpus:
    """Subdirectories are languages, as in `run`, unless some audio file is outside them."""
    if isinstance(data, Corpus):
        return data
    paths = [data] if isinstance(data, str | os.PathLike) else list(data)
    if len(paths) != 1:
        return Corpus.read(paths)
    path = Path(paths[0])
    if is_corpus(path) or (
        path.is_dir() and all(file.parent != path for file in find_audio_files(path, defaultdict(list)))
    ):
        return Corpus.read(path, allow_commands=allow_commands, transcripts=transcripts)
    queries = collect_queries(paths, allow_commands, transcripts)
    return Corpus((replace(query, id=query.path) for query in queries), path.name)  # shards may share keys


def _select_outputs(graph: Graph, stage: str | None) -> list[str]:
    if stage is None:
        return graph.get_embedding_outputs()
    vector_outputs = [
        name
        for candidate in list(graph)[:-1]
        for name in candidate.outputs
        if graph.get_output_kind(name) in ("vectors", "scores")
    ]
    if (output := graph.resolve_output(stage)) not in vector_outputs:
        raise LidframeError(
            f"stage {stage} doesn't give a vector for each window. "
            f"These do: {format_list(vector_outputs, 20)}."
        )
    return [output]


def _compute_mean_vectors(
    utterances: list[Utterance], forward: ForwardPass, outputs: list[str]
) -> list[np.ndarray | str | None]:
    """Each utterance's vector, or its error, or None if it has no speech."""
    mean = WeightedMean(len(utterances))
    errors: dict[int, str] = {}
    kind, detector = forward.graph.takes, SpeechDetector.from_graph(forward.graph)
    windows = chain.from_iterable(
        read_recording_rows([utterances[index] for index in indices], indices, kind, errors, detector)
        for indices in group_by_recording(utterances)
    )
    for window_outputs in forward.run_windows(windows, outputs):
        if len(rows := Rows.concatenate_columns(list(window_outputs.values()))):
            vectors = rows.values.toarray() if is_sparse(rows.values) else rows.values
            mean.add(np.nan_to_num(vectors), rows.seconds, rows.utterances)  # a score may be missing
    means = mean.compute().astype(np.float32)
    return [
        errors.get(index) or (means[index] if weight else None) for index, weight in enumerate(mean.weights)
    ]
