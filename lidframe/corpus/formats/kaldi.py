"""Kaldi data directories."""

import re
from collections.abc import Iterator
from pathlib import Path

from lidframe.audio.sources import ArchiveEntry, Command, Source
from lidframe.corpus.formats.kaldi_archives import parse_entry, read_archive_vectors, read_script_vectors
from lidframe.corpus.formats.tables import parse_channel
from lidframe.corpus.utterance import Utterance
from lidframe.errors import LidframeError, format_list
from lidframe.storage.text import normalize_label, read_text

SUFFIXES = (".scp", ".ark")
_LABEL_FILES = ["utt2lang", "utt2spk", "utt2domain"]
_VECTOR_SCRIPTS = ["xvector.scp", "ivector.scp"]


def is_data_directory(path: Path) -> bool:
    return any((path / name).is_file() for name in ["wav.scp", "utt2lang", *_VECTOR_SCRIPTS])


def read_utterances(path: Path, allow_commands: bool, transcripts: bool) -> Iterator[Utterance]:
    """Read a data directory, or a script or an archive in one."""
    directory = path if path.is_dir() else path.parent
    script: Path | None = None
    if transcripts:
        texts = _read_mapping(directory / "text", allow_blank=True)
        contents: dict[str, dict] = {utt: {"tokens": text.split()} for utt, text in texts.items()}
    else:
        script = _select_script(directory) if path.is_dir() else path
        is_audio = script.suffix == ".scp" and "wav" in re.split(r"[\W_]", script.stem)
        contents = _read_audio_script(script, allow_commands) if is_audio else _read_vectors(script)
    columns = [_read_labels(directory / name, contents) for name in _LABEL_FILES]
    for utt, content in contents.items():
        language, speaker, domain = (column.get(utt, "") for column in columns)
        try:
            # In Kaldi, a speaker id equal to the utterance id means that the speaker is unknown.
            speaker = "" if speaker == utt else speaker
            yield Utterance(utt, language, speaker, domain, corpus_path=script, **content)
        except LidframeError as error:
            raise LidframeError(f"{directory / 'segments'}, {utt}: {error}") from None


def build_command(text: str, allowed: bool, file: Path) -> Command:
    if not allowed:
        raise LidframeError(
            f"{file} contains commands, such as {text!r}. If you trust them, pass --allow-commands "
            "(in Python, allow_commands=True) to run them."
        )
    return Command(text)


def _select_script(directory: Path) -> Path:
    """Prefer wav.scp, since every recipe can start from audio."""
    vectors = [directory / name for name in _VECTOR_SCRIPTS if (directory / name).is_file()]
    if (directory / "wav.scp").exists() or not vectors:
        return directory / "wav.scp"
    if len(vectors) > 1:
        raise LidframeError(f"name one of these: {format_list(vectors)}.")
    return vectors[0]


def _read_vectors(path: Path) -> dict[str, dict]:
    is_archive = path.suffix == ".ark"
    vectors = read_archive_vectors(path) if is_archive else read_script_vectors(path, _read_mapping(path))
    contents: dict[str, dict] = {}
    for utt, vector in vectors:
        if utt in contents:
            raise LidframeError(f"{path} has two vectors for {utt}. Remove one.")
        contents[utt] = {"vector": vector}
        if len(vector) != (size := len(next(iter(contents.values()))["vector"])):
            raise LidframeError(
                f"{path}: {utt} has {len(vector)} dimensions, but the first vector has {size}."
            )
    return contents


def _parse_source(entry: str, allow_commands: bool, scp: Path) -> Source:
    if entry.endswith("|"):
        return build_command(entry[:-1].strip(), allow_commands, scp)
    path, offset = parse_entry(entry)
    return path if offset is None else ArchiveEntry(path, offset)


def _read_audio_script(scp: Path, allow_commands: bool) -> dict[str, dict]:
    recordings = {name: _parse_source(text, allow_commands, scp) for name, text in _read_mapping(scp).items()}
    path = scp.with_name("segments")
    if not path.exists():
        return {name: {"audio": source} for name, source in recordings.items()}
    contents = {}
    for utt, entry in _read_mapping(path).items():
        try:
            recording, start, end, *channel = entry.split()
            (channel_text,) = channel or [""]
            contents[utt] = {
                "audio": recordings[recording],
                "start": float(start),
                "end": None if float(end) == -1 else float(end),
                "channel": parse_channel(channel_text),
            }
        except KeyError:
            raise LidframeError(f"{path}: {utt} is in {recording}, which wav.scp doesn't list.") from None
        except ValueError:
            raise LidframeError(
                f"{path}: '{utt} {entry}' should read: utterance recording start end [channel], "
                "with decimal points."
            ) from None
    return contents


def _read_labels(path: Path, utterances: dict[str, dict]) -> dict[str, str]:
    if not path.exists():
        return {}
    column = _read_mapping(path)
    if missing := [utt for utt in utterances if utt not in column]:
        raise LidframeError(f"{path} has no line for {format_list(missing)}. Add one for each utterance.")
    for utt in utterances:
        if len(column[utt].split()) > 1:
            raise LidframeError(
                f"{path}: '{utt} {column[utt]}' should be an id and one label, without spaces."
            )
    return {utt: normalize_label(value) for utt, value in column.items()}


def _read_mapping(path: Path, allow_blank: bool = False) -> dict[str, str]:
    """Read lines of `key value`."""
    mapping = {}
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip() or line.startswith("#"):
            continue
        key, value, *_ = [*re.split(r"\s+", line.strip(), maxsplit=1), ""]
        if key in mapping:
            raise LidframeError(f"{path}, line {line_number}: {key} is listed twice. Remove one.")
        if not value and not allow_blank:
            raise LidframeError(
                f"{path}, line {line_number}: {key!r} should be followed by a space and a value."
            )
        mapping[key] = value
    return mapping
