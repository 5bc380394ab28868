"""What gets a result: an input's selected tracks, and their selected channels."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import IO, Any, Protocol

import numpy as np

from lidframe.audio.decode import list_tracks
from lidframe.audio.sources import Command, Track
from lidframe.corpus.utterance import Utterance
from lidframe.errors import AudioError, LidframeError


class AudioDecoder(Protocol):
    """torchcodec's `AudioDecoder`, which Hugging Face `datasets` yields."""

    def get_all_samples(self) -> Any: ...


#: Audio, as `convert_audio_value` takes it; or tokens or a vector, if the model starts from those.
type Input = (
    str
    | os.PathLike[str]
    | bytes
    | IO[bytes]
    | np.ndarray
    | Sequence[Any]
    | Mapping[str, Any]
    | AudioDecoder
    | Utterance
)
#: An index from 0, or "each". For channels, "mix" too. None keeps what the table or the file selects.
Selection = int | str | None


@dataclass(frozen=True, eq=False)
class InvalidInput(Utterance):
    """Keeps the position of an item that the model can't read, so that its `error` is returned in order."""

    error: str = ""


def parse_selection(name: str, selection: Selection, *keywords: str) -> Selection:
    """None, one of `keywords`, or an index, which may be given as text."""
    if selection is None or (isinstance(selection, str) and selection in keywords):
        return selection
    if isinstance(selection, Integral | str) and str(selection).isdecimal() and len(str(selection)) < 10:
        return int(selection)
    alternatives = f", or {' or '.join(keywords)}" if keywords else ""
    raise LidframeError(f"the {name} is {selection!r}; it should be a number from 0{alternatives}.")


def select_channels(utterance: Utterance, channel: Selection, track: Selection) -> list[Utterance]:
    """A copy of `utterance` for each selected channel of each selected track. Both are already parsed."""
    if utterance.audio is None or (channel is None and track is None):
        return [utterance]
    if isinstance(utterance.audio, Command):  # to run it only once
        with suppress(AudioError):
            utterance = replace(utterance, audio=utterance.audio.run())
    if track == "each":
        tracks = [replace(utterance, track=each.index) for each in _list_tracks(utterance)] or [utterance]
    else:
        tracks = [utterance if track is None else replace(utterance, track=int(track))]
    if channel is None:
        return tracks
    if channel != "each":
        return [replace(each, channel="mix" if channel == "mix" else int(channel)) for each in tracks]
    return [replace(each, channel=index) for each in tracks for index in range(_count_channels(each))]


def _count_channels(utterance: Utterance) -> int:
    """At least 1, so that a missing or undecodable track gets its error."""
    for track in _list_tracks(utterance):
        if track.default if utterance.track is None else track.index == utterance.track:
            return max(track.channels, 1)
    return 1


def _list_tracks(utterance: Utterance) -> list[Track]:
    try:
        return [] if utterance.audio is None else list_tracks(utterance.audio)
    except AudioError:
        return []  # decoding it reports the error
