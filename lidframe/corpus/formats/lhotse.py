"""Lhotse manifests: cuts; or recordings, with or without their supervisions."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from lidframe.audio.sources import Source
from lidframe.corpus.formats.kaldi import build_command
from lidframe.corpus.formats.manifests import Item, is_manifest, read_items
from lidframe.corpus.formats.tables import extract_labels
from lidframe.corpus.utterance import Utterance
from lidframe.errors import LidframeError

_TIME_PRESERVING_TRANSFORMS = {"Resample", "Volume"}
#: A shorter intersection of a supervision and its cut is a rounding error.
_MIN_SUPERVISION_SECONDS = 0.002
_SAVE_AUDIO_HINT = "Write its audio to files with Lhotse's save_audios."


def find_manifests(directory: Path) -> list[Path]:
    """Return the manifests of the most informative kind, by Lhotse's names, as in cv_cuts_train.jsonl.gz."""
    paths = sorted(path for path in directory.glob("*.json*") if is_manifest(path) and path.name[0] != ".")
    for kind in ("supervisions", "cuts", "recordings"):
        if matches := [path for path in paths if kind in re.split(r"[\W_]", path.name)]:
            return matches if kind != "recordings" or _is_recording_manifest(matches[0]) else []
    return []


def read_utterances(path: Path, items: Iterable[Item], allow_commands: bool) -> Iterator[Utterance]:
    """A segment whose channels aren't exactly those of one file yields an utterance ID#CHANNEL for each."""
    try:
        for segment, recording in _read_segments(path, list(items)):
            start, end = max(segment["start"], 0), segment["start"] + segment["duration"]
            custom = segment.get("custom") or {}
            segment_labels = extract_labels({"domain": custom.get("domain")} | segment)
            details = custom | {name: segment.get(name) for name in ("text", "gender")}
            cells = {name: str(value) for name, value in details.items() if value is not None}
            try:
                for suffix, source, channel in _select_sources(recording, _to_list(segment.get("channel"))):
                    audio = _resolve_source(source, path, allow_commands)
                    utt = f"{segment['id']}{suffix}"
                    yield Utterance(
                        utt, *segment_labels, audio, start, end, channel, cells=cells, corpus_path=path
                    )
            except LidframeError as error:
                raise LidframeError(f"{path}, {segment['id']}: {error}") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise LidframeError(
            f"{path} is neither a Lhotse manifest of plain cuts, supervisions or recordings, nor a NeMo one "
            f"with `audio_filepath` (at {error})."
        ) from None


def _is_recording_manifest(path: Path) -> bool:
    """Other programs write files called recordings.json too."""
    try:
        return all("sources" in item for item in read_items(path).values())
    except LidframeError:
        return False


def _read_segments(path: Path, items: list[Item]) -> Iterator[tuple[Item, Item]]:
    """Yield each supervision, with times relative to its recording, and that recording."""
    if items and "recording_id" in items[0]:
        expected = path.with_name(path.name.replace("supervisions", "recordings"))
        candidates = [p for p in path.parent.glob("*.json*") if _get_stem(p) == _get_stem(expected)]
        if expected == path or not candidates:
            raise LidframeError(f"{path} contains supervisions, and needs a recordings manifest beside it.")
        recording_items = read_items(expected if expected in candidates else candidates[0]).values()
        recordings = {item["id"]: item for item in recording_items}
        yield from (({"channel": 0} | item, recordings[item["recording_id"]]) for item in items)
        return
    for item in items:
        if "sources" in item:
            yield {"id": item["id"], "start": 0, "duration": item["duration"]}, item
        elif item.get("type") in ("MixedCut", "PaddingCut"):
            raise LidframeError(f"{path}: {item['id']} is a {item['type']}. {_SAVE_AUDIO_HINT}")
        else:
            yield from ((segment, item["recording"]) for segment in _clip_supervisions(item))


def _clip_supervisions(cut: Item) -> list[Item]:
    """Clip the supervisions to the cut's times and channels. A cut without any is one unlabelled segment."""
    cut_channels, segments = _to_list(cut.get("channel")), []
    for supervision in cut.get("supervisions") or []:
        start = max(supervision["start"], 0)
        duration = min(supervision["start"] + supervision["duration"], cut["duration"]) - start
        channels = [c for c in _to_list(supervision.get("channel")) if c in cut_channels or not cut_channels]
        if duration > _MIN_SUPERVISION_SECONDS:
            clipped = {"start": cut["start"] + start, "duration": duration, "channel": channels}
            segments.append(supervision | clipped)
    segments = [s for s in segments if s["channel"]] or [s | {"channel": cut_channels} for s in segments]
    if len(segments) > 1:
        return [segment | {"id": f"{cut['id']}-{segment['id']}"} for segment in segments]
    return [(segments[0] if segments else cut) | {"id": cut["id"]}]


def _select_sources(recording: Item, channels: list[int]) -> Iterator[tuple[str, Item, int | None]]:
    """Yield (id suffix, source, channel index in the source or None for its mix). No `channels` means all."""
    if {transform["name"] for transform in recording.get("transforms") or []} - _TIME_PRESERVING_TRANSFORMS:
        raise LidframeError(f"its recording has a transform that may change its timing. {_SAVE_AUDIO_HINT}")
    sources = {channel: source for source in recording["sources"] for channel in source["channels"]}
    if not (channels := channels or list(sources)) or not sources.keys() >= set(channels):
        raise LidframeError(f"it uses the channels {channels}, but its recording has {list(sources)}.")
    if len(channels) > 1 and set(channels) == set(sources[channels[0]]["channels"]):
        yield "", sources[channels[0]], None
        return
    for channel in channels:
        source = sources[channel]
        yield f"#{channel}" if len(channels) > 1 else "", source, source["channels"].index(channel)


def _resolve_source(source: Item, manifest_path: Path, allow_commands: bool) -> Source:
    text = source["source"]
    if source["type"] == "command":
        return build_command(text, allow_commands, manifest_path)
    if source["type"] != "file":
        raise LidframeError(f"its source has the unsupported type {source['type']!r}. {_SAVE_AUDIO_HINT}")
    relocated = manifest_path.parent / text  # the directory may have been moved with its audio
    return relocated if not Path(text).exists() and relocated.exists() else Path(text)


def _to_list(channel: Any) -> list[int]:
    return [] if channel is None else channel if isinstance(channel, list) else [channel]


def _get_stem(path: Path) -> str:
    return path.name.rpartition(".json")[0]
