"""`identify`: results for files, shards, directories, lists and corpora."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any, Unpack

from lidframe.components.registry import Plugin
from lidframe.corpus.batches import map_in_batches
from lidframe.errors import LidframeError, format_list
from lidframe.evaluation.rttm import ChannelTimeline, format_rttm, sanitize_field
from lidframe.identification.models import Model, resolve_model
from lidframe.identification.names import assign_unique_names, split_source
from lidframe.identification.queries import InputSpec, Query, collect_queries
from lidframe.identification.sheet import Line
from lidframe.identification.stamp import fingerprint_settings
from lidframe.identification.table import open_result_table
from lidframe.identification.workload import SAMPLE_SIZE, choose_job_count, estimate_sample_count
from lidframe.inference.decision import Choices
from lidframe.inference.identifier import Identifier
from lidframe.inference.inputs import Selection
from lidframe.inference.result import Identification
from lidframe.runtime.progress import Progress
from lidframe.runtime.workers import open_workers
from lidframe.storage.files import check_output, write_output


def identify(
    paths: InputSpec | Iterable[InputSpec],
    model: Model = None,
    *,
    channel: Selection = None,
    track: Selection = None,
    timeline: bool = False,
    output: str | os.PathLike[str] | None = None,
    top: int | None = None,
    rttm: str | os.PathLike[str] | None = None,
    on_answer: Callable[[Identification], object] | None = None,
    options: Mapping[str, Any] | None = None,
    jobs: int | None = 1,
    scheduler: str | None = None,
    plugins: Iterable[Plugin] = (),
    allow_commands: bool = False,
    transcripts: bool = False,
    progress: Progress | None = None,
    **choices: Unpack[Choices],
) -> list[Identification]:
    """What `lidframe identify` does, with the same options.

    Args:
        paths: One or several of: an audio file, a shard, a directory, a `.txt` list, a corpus, or `"-"`;
            or audio in memory, such as a file object or a `(samples, rate)` pair, named `<audio INDEX>`.
        model: A fitted pipeline, a model file, or a recipe that needs no training. None is the default model.
        channel: A number from 0, `"mix"` or `"each"`.
        track: A number from 0, or `"each"`. By default, the track that a player would choose.
        timeline: Give each result its `segments`.
        output: A table to which each result is appended. If it exists, only what it lacks is identified.
        top: How many of the most probable languages the table lists.
        rttm: A file for the timelines. It is not written if every recording is unreadable.
        on_answer: Called with each new result. The returned list is then empty, so none stays in memory.
        options: Changes to a recipe, as in `{"whisper.model": "openai/whisper-base"}`.
        jobs: Worker processes. None chooses by the amount of audio and the available memory.
        scheduler: The address of a Dask cluster to use instead.
        plugins: Components that aren't installed.
        allow_commands: Run the commands in a `wav.scp`.
        transcripts: Read a Kaldi directory's `text` as phones.
        progress: Receives progress and warnings.
        **choices: `languages`, `priors`, `min_confidence`, `open_set` and `budget`.

    Returns:
        The results, in the order of `paths`. An unreadable file's has `error` set. Those that `output`
        already had are read from it, with the probabilities that it stores: the `top` highest, or one.

    Example:
        >>> for result in lidframe.identify("calls", "exp/mine/model.lid"):  # doctest: +SKIP
        ...     print(result.path, result.language)
    """
    if output and rttm:
        raise LidframeError(
            "--rttm can't resume as --output does. Use --timeline, then `lidframe export --to rttm`."
        )
    if rttm:
        check_output(Path(rttm), "identify")
    inputs = collect_queries(paths, allow_commands, transcripts)
    # Only results that are returned, and RTTM's names, need every query in memory.
    queries = inputs if on_answer and not rttm else list(inputs)
    scorer = resolve_model(model, options, plugins).scorer
    identifier = Identifier(scorer, channel=channel, track=track, timeline=timeline or bool(rttm), **choices)
    progress = progress or Progress()
    results_by_query: dict[Query, list[Identification]] = {}
    saved_rows: dict[Query, list[Line]] = {}
    recording_names = _name_recordings(queries) if rttm else {}
    timelines = []
    with ExitStack() as stack:
        table, unread = None, iter(queries)
        if output:
            settings = fingerprint_settings(identifier, choices, top)
            table = stack.enter_context(open_result_table(Path(output), settings, top))
            unread = table.select_pending(
                unread, identifier.rule.languages, None if on_answer else saved_rows
            )
        head_size = len(inputs.items) - len(inputs.shards) + SAMPLE_SIZE
        head = list(islice(unread, head_size if queries is inputs else None))
        total, is_streaming = len(head), queries is inputs and len(head) == head_size
        if is_streaming:
            total = max(
                estimate_sample_count(inputs.shards, head) - (table.saved_count if table else 0), total
            )
        if table:
            table.flush()
            results_by_query = table.parse_saved_rows(saved_rows)
        if jobs is None:
            jobs = choose_job_count(head, scorer.graph, identifier.max_speech_seconds, total)
        pending, batch_input = tee(chain(head, unread)) if is_streaming else (head, head)
        groups = map_in_batches(
            identifier.identify,
            batch_input,
            stack.enter_context(open_workers(jobs, scheduler, threads=scorer.graph.uses_gpu)),
        )
        for group, query in zip(progress.track(groups, total, "identifying"), pending, strict=True):
            if table:
                table.write_results(query, group)
            for result in group:
                if on_answer:
                    on_answer(_label_result(result, query))
                else:
                    results_by_query.setdefault(query, []).append(result)
                if rttm and not result.error:
                    name = recording_names[query.recording]
                    track_index = result.track if track == "each" else None
                    timelines.append(
                        ChannelTimeline(name, track_index, result.channel, result.segments or [])
                    )
    if table and table.conflicts:
        progress.caveat(
            f"{len(table.conflicts)} edited row(s) of {output} are kept, although their recordings "
            f"have changed: {format_list(query.utt or query.path for query in table.conflicts)}. "
            "Delete a row to identify it again."
        )
    if rttm and timelines:
        write_output(Path(rttm), format_rttm(timelines), "identify")
    if on_answer:
        return []
    return [_label_result(result, query) for query in queries for result in results_by_query.get(query, [])]


def _label_result(result: Identification, query: Query) -> Identification:
    return replace(result, path=query.path, utt=query.utt, **query.get_shard_fields())


def _name_recordings(queries: Iterable[Query]) -> dict[object, str]:
    parts = {query.recording: split_source(query.audio, query.id) for query in queries}
    return assign_unique_names(parts, sanitize_field)
