"""`export`: a result table as annotations, or as a corpus."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lidframe.corpus.languages import find_language
from lidframe.curation import annotations, corpora
from lidframe.curation.export_directory import ExportDirectory, open_export_directory
from lidframe.curation.recordings import Recording, Supervision, read_recordings
from lidframe.errors import LidframeError, build_unknown_name_error, format_list
from lidframe.evaluation.rttm import sanitize_field
from lidframe.identification.names import assign_unique_names, sanitize_file_name
from lidframe.inference.decision import validate_fraction
from lidframe.runtime.progress import Progress


class _Format(NamedTuple):
    write_files: Callable[[annotations.NamedRecordings, ExportDirectory], None]
    sanitize_name: Callable[[str], str]
    is_corpus: bool = False


_FORMATS = {
    "textgrid": _Format(annotations.write_textgrids, sanitize_file_name),
    "eaf": _Format(annotations.write_eafs, sanitize_file_name),
    "audacity": _Format(annotations.write_audacity_labels, sanitize_file_name),
    "rttm": _Format(annotations.write_rttm, sanitize_field),
    "kaldi": _Format(corpora.write_kaldi, corpora.sanitize_recording_id, is_corpus=True),
    "lhotse": _Format(corpora.write_lhotse, corpora.sanitize_recording_id, is_corpus=True),
    "clips": _Format(corpora.write_clips, corpora.sanitize_recording_id, is_corpus=True),
}


@dataclass(frozen=True)
class Export:
    """The result of `export`."""

    #: Every file of the export.
    files: list[Path]
    #: The seconds exported in each language, in descending order.
    seconds: dict[str, float]
    #: The errors of the recordings that couldn't be exported, by their paths.
    failures: dict[str, str]
    caveats: list[str]


def export(
    answers: str | os.PathLike[str],
    to: str,
    output: str | os.PathLike[str],
    *,
    languages: Sequence[str] | None = None,
    min_confidence: float = 0.0,
    min_seconds: float = 0.0,
    max_seconds: float = math.inf,
    allow_commands: bool = False,
    progress: Progress | None = None,
) -> Export:
    """What `lidframe export` does, with the same options.

    Args:
        answers: A table that `identify` wrote. A row without a timeline counts as one segment. An edited
            `language` cell relabels the segments in the row's identified language.
        to: `textgrid`, `eaf`, `audacity` or `rttm` for annotations; `kaldi`, `lhotse` or `clips` for a
            corpus, which gets only the segments that have a language.
        output: A directory. If it holds a different file of the same name as a new one, nothing is written.
        languages: Keep only the segments in these.
        min_confidence: Keep only the segments whose label has at least this probability.
        min_seconds: Keep only the segments that are at least this long.
        max_seconds: Keep only the segments that are at most this long.
        allow_commands: Run the commands that the table has from a `wav.scp`.
        progress: Receives progress.

    Returns:
        The files, the seconds in each language, and what was skipped.

    Example:
        >>> lidframe.export("answers.tsv", "clips", "french", languages=["fr"]).seconds  # doctest: +SKIP
        {'fr': 812.4}
    """
    if to.lower() not in _FORMATS:
        raise build_unknown_name_error("format", to, _FORMATS)
    validate_fraction("the minimum confidence", min_confidence)
    if not 0 <= min_seconds <= max_seconds:
        raise LidframeError(
            f"min_seconds is {min_seconds:g}; it should be from 0 to max_seconds, which is {max_seconds:g}."
        )
    export_format = _FORMATS[to.lower()]
    recordings, failures, caveats = read_recordings(Path(answers), allow_commands)
    names = assign_unique_names({each: each.name_parts for each in recordings}, export_format.sanitize_name)
    selected_labels = _match_labels(languages, recordings, caveats) if languages else None
    mixed_paths = [each.display_path for each in recordings if any(s.is_mixed for s in each.supervisions)]
    if export_format.is_corpus and mixed_paths:
        caveats.append(
            f"{len(mixed_paths)} mixed recording(s) are skipped: {format_list(mixed_paths, 3)}. "
            "Identify them with --timeline."
        )

    def is_selected(segment: Supervision) -> bool:
        if export_format.is_corpus and (segment.language is None or segment.is_mixed):
            return False
        return (
            segment.duration > 0
            and min_seconds <= round(segment.duration, 3) <= max_seconds
            and segment.confidence >= min_confidence
            and (selected_labels is None or segment.language in selected_labels)
        )

    for recording in recordings:
        for segments in recording.channels.values():
            segments[:] = sorted(filter(is_selected, dict.fromkeys(segments)), key=lambda s: (s.start, s.end))
    if export_format.is_corpus or languages or min_confidence or min_seconds or max_seconds < math.inf:
        recordings = [recording for recording in recordings if recording.supervisions]
    if not recordings:
        if failures:
            return Export([], {}, failures, caveats)
        raise LidframeError(" ".join([f"{answers} has no such segments, so nothing was exported.", *caveats]))
    with open_export_directory(Path(output)) as directory:
        named = [(recording, names[recording]) for recording in recordings]
        export_format.write_files((progress or Progress()).track(named, len(named), "exporting"), directory)
    exported = [recording for recording in recordings if recording.display_path not in directory.failures]
    return Export(directory.files, _sum_seconds(exported), failures | directory.failures, caveats)


def _match_labels(names: Sequence[str], recordings: list[Recording], caveats: list[str]) -> set[str]:
    """The table's labels for `names`, which may be codes or English names."""
    labels = sorted({s.language for recording in recordings for s in recording.supervisions if s.language})
    matches = {
        name: find_language(name, labels) for name in (names.split(",") if isinstance(names, str) else names)
    }
    if unmatched := [name for name, label in matches.items() if label is None]:
        caveats.append(
            f"No segment is in {format_list(unmatched)}. The table has {format_list(labels, 20) or 'none'}."
        )
    return {label for label in matches.values() if label}


def _sum_seconds(recordings: list[Recording]) -> dict[str, float]:
    seconds: dict[str, float] = defaultdict(float)
    for recording in recordings:
        for segment in recording.supervisions:
            if segment.language:
                seconds[segment.language] += segment.duration
    return {
        language: round(total, 3) for language, total in sorted(seconds.items(), key=lambda item: -item[1])
    }
