"""Export formats that are corpora: a Kaldi directory, Lhotse manifests, or clips by language."""

import csv
import gzip
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from lidframe.audio.sources import BLOCK_FRAMES, Source
from lidframe.audio.windows import Span, SpanFailure, read_windows
from lidframe.curation.annotations import NamedRecordings
from lidframe.curation.export_directory import ExportDirectory
from lidframe.curation.recordings import ChannelKey, Recording, Supervision
from lidframe.errors import AudioError
from lidframe.evaluation.rttm import sanitize_field
from lidframe.identification.names import assign_unique_names, sanitize_file_name
from lidframe.storage.text import escape_cell, escape_control_characters

#: Other tools get the original file only if libsndfile's duration is within this many seconds of ours.
_DURATION_TOLERANCE = 0.15
_METADATA_COLUMNS = [
    *("file_name", "language", "speaker", "confidence"),
    *("source", "source_start", "source_end", "source_channel", "source_track"),
]


class _ExportedRecording(NamedTuple):
    """A file that other tools can read, libsndfile's `info` on it, and the segments of `channel`."""

    name: str
    path: Path
    info: Any
    #: None is all of them.
    channel: int | None
    segments: list[Supervision]


def write_kaldi(recordings: NamedRecordings, directory: ExportDirectory) -> None:
    exported = list(_export_recordings(recordings, directory, require_mono=True))
    speakers = {segment.speaker for recording in exported for segment in recording.segments} - {""}
    speaker_ids = assign_unique_names({speaker: [speaker] for speaker in sorted(speakers)}, _sanitize_id)
    files: dict[str, dict[str, str]] = defaultdict(dict)
    for recording in exported:
        files["wav.scp"][recording.name] = str(recording.path)
        files["reco2dur"][recording.name] = str(recording.info.duration)
        for segment_id, segment in _number_segments(recording.name, recording.segments):
            # Kaldi needs utterances to sort as their speakers do, and "+" sorts before any id character.
            speaker_id = speaker_ids.get(segment.speaker)
            utt = f"{speaker_id}+{segment_id}" if speaker_id else segment_id
            files["segments"][utt] = f"{recording.name} {segment.start:.3f} {segment.end:.3f}"
            files["utt2lang"][utt] = sanitize_field(segment.language or "")
            files["utt2spk"][utt] = speaker_id or utt
            files["text"][utt] = ""  # Lhotse requires this file
    utts_by_speaker = defaultdict(list)
    for utt, speaker in sorted(files["utt2spk"].items()):
        utts_by_speaker[speaker].append(utt)
    files["spk2utt"] = {speaker: " ".join(utts) for speaker, utts in utts_by_speaker.items()}
    for name, entries in files.items() if exported else ():
        directory.write_lines(name, (f"{key} {value}".rstrip() for key, value in sorted(entries.items())))


def write_lhotse(recordings: NamedRecordings, directory: ExportDirectory) -> None:
    recording_items: dict[Path, dict[str, Any]] = {}
    supervision_items = []
    for name, path, info, channel, segments in _export_recordings(recordings, directory, require_mono=False):
        channel_ids, is_multichannel = list(range(info.channels)), info.channels > 1
        if path not in recording_items:
            recording_items[path] = {
                "id": name,
                "sources": [{"type": "file", "channels": channel_ids, "source": str(path)}],
                "sampling_rate": info.samplerate,
                "num_samples": info.frames,
                "duration": info.duration,
                "channel_ids": channel_ids,
            }
        suffix = ChannelKey(None, channel if is_multichannel else None).suffix
        supervision_items += [
            {
                "id": segment_id,
                "recording_id": recording_items[path]["id"],
                "start": segment.start,
                "duration": round(segment.duration, 3),
                "channel": channel_ids if channel is None and is_multichannel else channel or 0,
                "language": segment.language,
                "custom": {"confidence": segment.confidence},
                **({"speaker": segment.speaker} if segment.speaker else {}),
            }
            for segment_id, segment in _number_segments(name + suffix, segments)
        ]
    for name, items in {"recordings": recording_items.values(), "supervisions": supervision_items}.items():
        if items:
            lines = "".join(json.dumps(item) + "\n" for item in items)
            directory.stage_file(f"{name}.jsonl.gz").write_bytes(gzip.compress(lines.encode(), 6, mtime=0))


def write_clips(recordings: NamedRecordings, directory: ExportDirectory) -> None:
    rows: list[Sequence[object]] = []
    subdirectories: dict[str, str] = {}
    for recording, name in recordings:
        if new_languages := sorted(
            {s.language or "" for s in recording.supervisions} - subdirectories.keys()
        ):
            parts = {language: [language] for language in [*subdirectories, *new_languages]}
            subdirectories = assign_unique_names(parts, sanitize_file_name)
        spans, paths, recording_rows = [], [], []
        for key, segments in recording.channels.items():
            # The clips of one channel share a speaker, so that they share a fold.
            default_speaker = name + key.suffix if len(segments) > 1 else ""
            for segment_id, segment in _number_segments(name + key.suffix, segments):
                file_name = f"{subdirectories[segment.language or '']}/{segment_id}.wav"
                spans.append(Span(segment.start, segment.end, key.channel, track=key.track))
                paths.append(directory.stage_file(file_name))
                labels = segment.language, segment.speaker or default_speaker, f"{segment.confidence:.4g}"
                source = recording.display_path, segment.start, segment.end, key.channel, key.track
                recording_rows.append([file_name, *labels, *source])
        with directory.catch_audio_error(recording.display_path):
            _write_wav_files(recording.source, spans, paths)
            rows += recording_rows
    if rows:
        path = directory.stage_file("metadata.csv")
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            csv.writer(file).writerows([_METADATA_COLUMNS, *(map(escape_cell, row) for row in rows)])


def sanitize_recording_id(text: str) -> str:
    return _sanitize_id(sanitize_file_name(text))


def _sanitize_id(text: str) -> str:
    return re.sub(r"[ -,]", "_", sanitize_field(text))


def _number_segments(prefix: str, segments: list[Supervision]) -> list[tuple[str, Supervision]]:
    return [(f"{prefix}-{index:04d}", segment) for index, segment in enumerate(segments)]


def _export_recordings(
    recordings: NamedRecordings, directory: ExportDirectory, require_mono: bool
) -> Iterator[_ExportedRecording]:
    """For each channel, the original file if other tools decode it as we do, and otherwise a mono copy."""
    for recording, name in recordings:
        with directory.catch_audio_error(recording.display_path):
            info, exported = _probe_with_libsndfile(recording), []
            if require_mono and info and (info.channels > 1 or len(recording.channels) > 1):
                info = None
            for key, segments in recording.channels.items():
                if segments and info and recording.path and not key.track:
                    exported.append(_ExportedRecording(name, recording.path, info, key.channel, segments))
                elif segments:
                    file_name = f"audio/{name}{key.suffix}.wav"
                    staged_path = directory.stage_file(file_name)
                    _write_wav_files(
                        recording.source, [Span(channel=key.channel, track=key.track)], [staged_path]
                    )
                    copy_path, copy_info = directory.path / file_name, soundfile.info(staged_path)
                    exported.append(
                        _ExportedRecording(name + key.suffix, copy_path, copy_info, None, segments)
                    )
            yield from map(_clip_segments, exported)


def _clip_segments(recording: _ExportedRecording) -> _ExportedRecording:
    """Kaldi and Lhotse reject a segment that ends after its file."""
    end = 1000 * recording.info.frames // recording.info.samplerate / 1000
    segments = [replace(s, end=end) if s.end > end else s for s in recording.segments if s.start < end]
    return recording._replace(segments=segments)


def _probe_with_libsndfile(recording: Recording) -> Any:
    """`soundfile.info`, or None if libsndfile reads it differently or `wav.scp` can't hold the path."""
    path = str(recording.path)
    if (
        recording.path is None
        or escape_control_characters(path) != path
        or re.search(r"([\s|\]]|:\d+)$", path)
    ):
        return None
    try:
        info = soundfile.info(path)
    except soundfile.SoundFileError, TypeError:
        return None
    if info.format == "OGG" and info.channels > 2:  # libsndfile numbers these in Vorbis's order
        return None
    return info if abs(info.duration - recording.seconds) < _DURATION_TOLERANCE else None


def _write_wav_files(source: Source, spans: Sequence[Span], paths: Sequence[Path]) -> None:
    """Write each span as 16-bit WAV, in one pass and bounded memory. Gaps are filled with silence."""
    unwritten = set(range(len(spans)))
    try:
        for window in read_windows(source, spans):
            if isinstance(window, SpanFailure):
                raise AudioError(window.reason)
            path = os.fsencode(paths[window.span_index]) if os.name == "posix" else paths[window.span_index]
            open_arguments = ("w", window.rate, 1, "PCM_16") if window.span_index in unwritten else ("r+",)
            unwritten.discard(window.span_index)
            with soundfile.SoundFile(path, *open_arguments) as file:
                start_frame = round((window.start - spans[window.span_index].start) * window.rate)
                gap_frames = start_frame - file.seek(0, os.SEEK_END)
                for offset in range(0, gap_frames if gap_frames > 1 else 0, BLOCK_FRAMES):
                    file.write(np.zeros(min(gap_frames - offset, BLOCK_FRAMES), np.int16))
                file.write(np.round(window.samples * 32768).clip(-32768, 32767).astype(np.int16))
        if unwritten:
            raise AudioError("it has no samples at the table's times. Was it edited since?")
    except AudioError:
        for path in paths:
            path.unlink(missing_ok=True)
        raise
    except soundfile.SoundFileError as error:
        raise OSError(f"can't write audio: {error}") from None
