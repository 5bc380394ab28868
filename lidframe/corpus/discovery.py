"""Finding the audio files below a directory, and reporting the paths that are skipped."""

import os
import warnings
from collections import defaultdict, deque
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Any

from lidframe.audio.decode import HEADERLESS_FORMATS, decode
from lidframe.errors import AudioError, LidframeWarning, RecordingTooLongError, format_list

#: These files are returned unopened, so that one that can't be decoded gets an error of its own.
_AUDIO_SUFFIXES = frozenset(
    ".3gp .aac .ac3 .aif .aifc .aiff .amr .au .avi .awb .caf .flac .flv .m2ts .m4a .m4b .m4v .mka .mkv "  # noqa: SIM905
    ".mov .mp2 .mp3 .mp4 .mpeg .mpg .oga .ogg .opus .shn .sph .spx .w64 .wav .wave .weba .webm "
    ".wma .wmv .wv".split()
).union(HEADERLESS_FORMATS) - {".sln", ".al", ".mu"}  # source code has these suffixes too
#: Annotations, documents, images and models. They are neither opened nor reported.
_NON_AUDIO_SUFFIXES = frozenset(
    ".ark .bmp .csv .ctm .cue .db .doc .docx .eaf .gif .gz .html .jpeg .jpg .json .jsonl "  # noqa: SIM905
    ".lab .lid .lidcache .log .m3u .m3u8 .md .nfo .npy .npz .ods .odt .onnx .parquet .pdf "
    ".phn .pkl .png .pt .py .pyc .rttm .safetensors .scp .srt .textgrid .tif .tiff .toml "
    ".trs .tsv .txt .vtt .webp .wrd .xls .xlsx .xml .yaml".split()
)
_SHARD_SUFFIXES = (".tar", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst", ".tgz", ".parquet")
_ARCHIVE_SUFFIXES = (".zip", ".7z", ".rar", ".arrow", ".tfrecord")
_DOWNLOAD_SUFFIXES = (".part", ".partial", ".crdownload", ".incomplete")


class SkipReason(StrEnum):
    """Why a path was skipped. Each value is a plural noun phrase, for messages."""

    UNREADABLE = "paths that can't be read"
    UNSUPPORTED = "files in no supported audio format"
    ARCHIVE = "archives whose audio must be extracted first"
    SHARD = "shards beside a corpus of audio files, which are read only if named"
    NO_AUDIO = "tar or Parquet files without audio"
    DAMAGED = "damaged shards or samples"
    DOWNLOAD = "incomplete downloads"
    REPEATED_DIRECTORY = "links to directories that are already included"
    UNLISTED = "audio files that the metadata table does not list"
    OTHER_SPLIT = "files outside the training split"


#: The paths for each reason. Those of `DAMAGED` are messages that begin with a location.
type SkippedPaths = defaultdict[SkipReason, list[Any]]


def is_shard(path: Path) -> bool:
    """Return whether `path` is named like a WebDataset tar file or a Parquet file of audio."""
    name = path.name.lower()
    return name.endswith(_SHARD_SUFFIXES) and name != "metadata.parquet" and not path.is_dir()


def is_audio_field(name: str) -> bool:
    """Return whether a shard's field, such as `flac` or `clean.wav`, is named like audio."""
    return (last_part := name.rpartition(".")[2]) == "audio" or f".{last_part}" in _AUDIO_SUFFIXES


def find_audio_files(directory: Path, skipped: SkippedPaths | None = None) -> list[Path]:
    """Return the audio files at any depth, sorted.

    Skipped paths are added to `skipped`. If that is None, each `SkipReason` gets one `LidframeWarning`.
    """
    skipped_paths = defaultdict(list) if skipped is None else skipped
    paths = select_audio_files(list_files(directory, skipped_paths), skipped_paths)
    if skipped is None:
        warn_about_skipped(skipped_paths)
    return paths


def list_files(directory: Path, skipped: SkippedPaths) -> list[Path]:
    """Return the files at any depth, sorted, except hidden ones. Each directory is listed once."""
    paths, visited_inodes, pending = [], set(), deque([os.fspath(directory)])
    while pending:
        current = pending.pop()
        try:
            status = os.stat(current)  # noqa: PTH116 (building a Path takes time linear in its depth)
            if (inode := (status.st_dev, status.st_ino or current)) in visited_inodes:
                skipped[SkipReason.REPEATED_DIRECTORY].append(Path(current))
                continue
            visited_inodes.add(inode)
            with os.scandir(current) as iterator:
                entries = [entry for entry in iterator if not entry.name.startswith(".")]
        except OSError:
            skipped[SkipReason.UNREADABLE].append(Path(current))
            continue
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
            elif entry.is_symlink() and os.path.isdir(entry):  # noqa: PTH112
                pending.appendleft(entry.path)  # last, so that a directory is listed under its own name
            else:
                paths.append(Path(entry))
    return sorted(paths)


def select_audio_files(paths: Iterable[Path], skipped: SkippedPaths) -> list[Path]:
    """Return the audio files among `paths`, and add to `skipped` the others that may contain audio."""
    audio_paths = []
    for path in paths:
        suffix = path.suffix.lower()
        if suffix in _AUDIO_SUFFIXES:
            audio_paths.append(path)
        elif suffix in (".raw", ".pcm"):
            # Decoding fails with instructions to give the sample rate, which a converted file doesn't need.
            if not path.with_suffix(".wav").exists():
                audio_paths.append(path)
        elif is_shard(path):
            skipped[SkipReason.SHARD].append(path)
        elif suffix in _ARCHIVE_SUFFIXES:
            skipped[SkipReason.ARCHIVE].append(path)
        elif suffix in _DOWNLOAD_SUFFIXES:
            skipped[SkipReason.DOWNLOAD].append(path)
        elif suffix not in _NON_AUDIO_SUFFIXES:
            try:
                if _probe_audio(path):
                    audio_paths.append(path)
            except RecordingTooLongError:
                audio_paths.append(path)
            except AudioError:
                skipped[SkipReason.UNSUPPORTED].append(path)
            except OSError:
                skipped[SkipReason.UNREADABLE].append(path)
    return audio_paths


def describe_skipped(skipped: SkippedPaths) -> list[str]:
    """Return one message for each `SkipReason`, with the count and the first paths."""
    return [
        f"skipped {reason} ({len(paths)}): {format_list(str(path).rstrip('.') for path in sorted(paths))}."
        for reason, paths in skipped.items()
        if paths
    ]


def warn_about_skipped(skipped: SkippedPaths) -> None:
    for message in describe_skipped(skipped):
        warnings.warn(message, LidframeWarning, stacklevel=3)


def _probe_audio(path: Path) -> bool:
    """Return True for audio, and False for text or a special file. Other content raises `AudioError`."""
    if not path.stat().st_size or not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(4096).decode(errors="replace")
    is_text = "\0" not in head and "\ufffd" not in head[:-1]
    if is_text and (len(head) < 1024 or "\n" in head):  # headerless silence can be one long valid line
        return False
    return bool(next(decode(path)))
