"""Enrolment from paths: model resolution, workers and the output file."""

import copy
from collections.abc import Iterable
from pathlib import Path

from lidframe.components.registry import Plugin
from lidframe.corpus.corpus import Corpus, CorpusPath
from lidframe.identification.models import Model, resolve_model
from lidframe.identification.workload import choose_job_count
from lidframe.pipeline import PathLike, Pipeline
from lidframe.runtime.progress import Progress
from lidframe.storage.files import check_output, stage_output


def enroll(
    data: Corpus | CorpusPath,
    model: Model = None,
    *,
    output: PathLike | None = None,
    jobs: int | None = None,
    plugins: Iterable[Plugin] = (),
    allow_commands: bool = False,
    progress: Progress | None = None,
) -> Pipeline:
    """Add languages, dialects or accents to a model from a few clips, or adapt those that it has.

    Args:
        data: A labelled `Corpus`, its path, or a list of shards. One language is enough.
        model: A pipeline, which stays unchanged, or a model file. By default, the default model.
        output: A `.lid` file to write.
        jobs: The number of worker processes. By default, as many as the work repays.
        plugins: Files, modules or classes that supply components which aren't installed.
        allow_commands: Whether to run the commands in a Kaldi directory's wav.scp.
        progress: Receives the progress of encoding.

    Returns:
        The new model. Its `enrollment` has each language's cross-validated error.

    Example:
        >>> lidframe.enroll("kabyle.tsv").identify("call.wav").language  # doctest: +SKIP
        'kab'
    """
    if output is not None:
        check_output(Path(output), "enroll")
    corpus = data if isinstance(data, Corpus) else Corpus.read(data, allow_commands=allow_commands)
    pipeline = copy.copy(resolve_model(model, None, plugins))
    job_count = choose_job_count(list(corpus), pipeline.scorer.graph) if jobs is None else jobs
    pipeline.enroll(corpus, jobs=job_count, progress=progress)
    if output is not None:
        with stage_output(Path(output), "enroll") as staged_path:
            pipeline.save(staged_path)
    return pipeline
