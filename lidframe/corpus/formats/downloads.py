"""Common Voice and FLEURS, as downloaded: one directory per language, and one table per split."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from lidframe.corpus.discovery import SkippedPaths, SkipReason, list_files, warn_about_skipped
from lidframe.corpus.formats.tables import iterate_cells
from lidframe.corpus.utterance import Utterance
from lidframe.errors import LidframeError
from lidframe.storage.text import Table, normalize_label, read_table, read_text

#: Common Voice's Spontaneous Speech has one such table per language, with a column for the split.
_SPONTANEOUS_PREFIX = "ss-corpus-"
_COMMON_VOICE_HEADER = re.compile(rb"^\W*client_id|client_id.*sentence|sentence.*client_id", re.MULTILINE)
#: A table that `audit` derives from Common Voice's has `client_id` too, but is a plain table.
_UTT_COLUMN = re.compile(rb"(.*\t)?utt[\t\r\n]")
_FLEURS_COLUMNS = [
    "id",
    "file_name",
    "raw_transcription",
    "transcription",
    "letters",
    "num_samples",
    "gender",
]
_FLEURS_ROW = re.compile(rb"\W*\d+\t[^\t\n]+\.wav(\t[^\t\n]*){4}")
#: Patterns, so that the millions of clips of a full download need not be collected.
_TABLE_DIRECTORIES = ("", "*/", "*/*/", "*/transcript/*/")


def is_download(path: Path) -> bool:
    return bool(_find_tables(path))


def read_utterances(
    path: Path, split: str = "train", skipped: SkippedPaths | None = None
) -> Iterator[Utterance]:
    """Yield one table, or one split of each language in a directory. `skipped` is as in `discovery`."""
    table_paths = _find_tables(path, split)
    if not table_paths:
        raise LidframeError(f"{path} contains no {split}.tsv of Common Voice or FLEURS with extracted audio.")
    skipped_paths = defaultdict(list) if skipped is None else skipped
    for pattern in _TABLE_DIRECTORIES[1:]:
        unreadable = [d for d in path.glob(pattern) if not os.access(d, os.R_OK | os.X_OK)]
        skipped_paths[SkipReason.UNREADABLE] += unreadable
    if skipped is None:
        warn_about_skipped(skipped_paths)
    for table_path in table_paths:
        if _is_fleurs(table_path):
            yield from _read_fleurs(table_path)
        elif table_path.name.startswith(_SPONTANEOUS_PREFIX):
            yield from _read_spontaneous_speech(table_path, split if path.is_dir() else None)
        else:
            yield from _read_scripted_speech(table_path)


def _find_tables(path: Path, split: str = "train") -> list[Path]:
    if path.is_dir():
        names = [f"{split}.tsv", f"{_SPONTANEOUS_PREFIX}*.tsv"]
        patterns = [directory + name for directory in _TABLE_DIRECTORIES for name in names]
        candidates = sorted({match for pattern in patterns for match in path.glob(pattern)})
    else:
        candidates = [path] if path.suffix == ".tsv" else []
    return [candidate for candidate in candidates if _is_common_voice(candidate) or _is_fleurs(candidate)]


def _read_head(path: Path) -> bytes:
    """Return the first bytes in lower case. Without its NUL bytes, UTF-16 text matches as ASCII."""
    with path.open("rb") as file:
        return file.read(4096).replace(b"\0", b"").lower()


def _is_common_voice(path: Path) -> bool:
    if _find_clip_directory(path) is None:
        return False
    head = _read_head(path)
    return bool(_COMMON_VOICE_HEADER.search(head)) and not _UTT_COLUMN.match(head)


def _is_fleurs(path: Path) -> bool:
    return bool(_FLEURS_ROW.match(_read_head(path)))


def _find_clip_directory(table_path: Path) -> Path | None:
    """Look beside the table; and, as on Hugging Face, in audio/LANGUAGE for transcript/LANGUAGE/SPLIT.tsv."""
    candidates = [table_path.parent / "clips", table_path.parent / "audios"]
    directory = table_path.parent.resolve()
    if directory.parent.name == "transcript":
        root = table_path.parents[2] if len(table_path.parts) > 3 else directory.parents[1]
        candidates += [root / "audio" / directory.name / table_path.stem, root / "audio" / directory.name]
    return next((candidate for candidate in candidates if candidate.is_dir()), None)


def _read_common_voice_table(path: Path, file_column: str) -> Table:
    table = read_table(path, ["client_id"])
    if file_column not in table.columns:
        raise LidframeError(f"{path} lacks Common Voice's column {file_column!r}.")
    return table


def _read_scripted_speech(path: Path) -> Iterator[Utterance]:
    clip_directory, clip_paths = _find_clip_directory(path) or path.parent, {}
    if clip_directory.parent != path.parent:  # each archive is extracted to a subdirectory of its own
        files = list_files(clip_directory, defaultdict(list))  # a clip that isn't found is a missing file
        clip_paths = {file.name: file for file in files if file.suffix != ".tar"}
        if not clip_paths:
            raise LidframeError(f"{clip_directory} contains no clips. Extract its .tar files in place.")
    directory_name = path.parent.resolve().name
    table = _read_common_voice_table(path, "path")
    for (line_number, row), cells in zip(table.rows.items(), iterate_cells(table), strict=True):
        if not row["path"]:
            raise table.build_error(line_number, "the path is blank. Fill it in, or delete the row.")
        name = row["path"] if Path(row["path"]).suffix else row["path"] + ".mp3"
        language = normalize_label(row.get("locale") or directory_name)
        audio = clip_paths.get(name, clip_directory / name)
        yield Utterance(f"{language}/{name}", language, row["client_id"], audio=audio, cells=cells)


def _read_spontaneous_speech(path: Path, split: str | None) -> Iterator[Utterance]:
    """The code is in the table's name, since its `language` column has names. Small tables have no splits."""
    language = normalize_label(path.stem.removeprefix(_SPONTANEOUS_PREFIX))
    clip_directory = _find_clip_directory(path) or path.parent
    table = _read_common_voice_table(path, "audio_file")
    rows = table.rows.values()
    has_splits = any(row["audio_file"] and row.get("split") in ("train", "dev", "test") for row in rows)
    for row, cells in zip(rows, iterate_cells(table), strict=True):
        if (name := row["audio_file"]) and split in (None, row.get("split") if has_splits else "train"):
            audio = clip_directory / name
            yield Utterance(f"{language}/{name}", language, row["client_id"], audio=audio, cells=cells)


def _read_fleurs(path: Path) -> Iterator[Utterance]:
    language = normalize_label(path.parent.resolve().name)
    clip_directory = path.parent / "audio" / path.stem
    if not clip_directory.is_dir():
        raise LidframeError(
            f"{clip_directory} is missing. Extract {path.stem}.tar.gz in {clip_directory.parent}."
        )
    for line in read_text(path).split("\n"):
        if "\t" in line.strip():
            cells = dict(zip(_FLEURS_COLUMNS, line.split("\t"), strict=False))
            name = cells["file_name"]
            yield Utterance(f"{language}/{name}", language, audio=clip_directory / name, cells=cells)
