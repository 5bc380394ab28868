"""The audit's page, whose script lists the rows, records decisions, and saves the corrected table."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import xxhash

from lidframe.corpus.languages import describe_language
from lidframe.curation.corpus_table import CorpusTable, get_content_path
from lidframe.curation.findings import Audit, Finding, format_probability
from lidframe.pages.audio import AudioSources, PathScript, describe_location
from lidframe.pages.rendering import render_template
from lidframe.pages.text import find_common_directory, hide_directories, isolate_rtl

#: The number of clips to embed for each problem type, and for the rows without a problem.
_MAX_EMBEDDED_ROWS = 200


def render_audit_page(
    audit: Audit, ranked: dict[int, Finding], table: CorpusTable, data_path: Path | None, audio: AudioSources
) -> str:
    """`ranked` has the findings in the audit's order, by their row indices in `table`."""
    content_paths = [get_content_path(finding.utterance) for finding in audit.findings]
    root = _find_root_directory({path for path in content_paths if path}, data_path)
    labels = sorted({finding.utterance.language for finding in audit.findings} - {""})
    rows, problem_counts = [], Counter[str]()
    for index, finding in sorted(ranked.items(), key=lambda item: not item[1].problems):
        problem_counts.update(problem_types := list(finding.problems) or [""])
        link_only = all(problem_counts[name] > _MAX_EMBEDDED_ROWS for name in problem_types)
        is_playable = finding.utterance.audio is not None and "unreadable" not in finding.problems
        cells = [_encode_cell(table.columns[name][index], root, audio.path_script) for name in table.header]
        audio_key = audio.add_utterance(finding.utterance, link_only) if is_playable else None
        rows.append(_describe_finding(finding) | {"index": index, "cells": cells, "audioKey": audio_key})
    page_data = {
        "name": audit.title,
        "fingerprint": _compute_fingerprint(table),
        "header": list(table.header.values()),
        "languageColumns": [list(table.header).index(name) for name in table.language_columns],
        "labels": [[label, isolate_rtl(describe_language(label))] for label in labels],
        "rootName": root and root.name,
        "pathColumn": list(table.header).index("path") if "path" in table.header else None,
        "rows": rows,
    }
    return render_template(
        Path(__file__).with_name("audit.html.jinja"),
        title=f"Audit of {audit.title}",
        caveats=audit.caveats,
        audit=audit,
        audio=audio,
        page_data=page_data,
        is_in_memory=any(
            path is None and finding.utterance.tokens is None
            for path, finding in zip(content_paths, audit.findings, strict=True)
        ),
    )


def _describe_finding(finding: Finding) -> dict[str, Any]:
    utterance = finding.utterance
    return {
        "id": hide_directories(utterance.id),
        "speaker": hide_directories(utterance.speaker),
        "location": hide_directories(describe_location(utterance)),
        "label": utterance.language,
        "suggested": finding.suggested if finding.suggested != utterance.language else None,
        "probability": format_probability(finding.wrong_label_probability),
        "problems": {name: isolate_rtl(hide_directories(text)) for name, text in finding.problems.items()},
    }


def _find_root_directory(paths: set[Path], data_path: Path | None) -> Path | None:
    """The directory that the page's paths are relative to: the corpus's own, if it contains all `paths`."""
    if data_path and paths:
        data_directory = (data_path if data_path.is_dir() else data_path.parent).absolute()
        if find_common_directory({*paths, data_directory / data_path.name}) == data_directory:
            return data_directory
    return find_common_directory(paths)


def _encode_cell(cell: str, root: Path | None, path_script: PathScript) -> str | list[str]:
    """A cell that names a directory becomes [its text relative to `root`, its key in `path_script`]."""
    public_text = hide_directories(cell.removeprefix(f"{root}{os.sep}") if root else cell)
    return cell if public_text == cell else [public_text, path_script.add_entry(cell)]


def _compute_fingerprint(table: CorpusTable) -> str:
    """The browser stores decisions under this hash, so every audit of one corpus shares them."""
    columns = [table.format_standard_column(name) for name in ("utt", "path", "language")]
    return xxhash.xxh3_64_hexdigest(ascii(columns).encode())
