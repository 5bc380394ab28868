"""One row of a corpus."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lidframe.audio.limits import Channel, check_index
from lidframe.audio.shards import ShardSample
from lidframe.audio.sources import Source
from lidframe.audio.windows import Span
from lidframe.errors import LidframeError

#: The domain that the test data come from.
TARGET = "target"
DataKind = Literal["audio", "tokens", "vectors"]


@dataclass(frozen=True, eq=False)
class Utterance:
    """Audio, tokens or a vector, with its labels. A blank label is unknown.

    Attributes:
        id: An identifier that is unique in its corpus.
        language, speaker, domain: Its labels, as text.
        audio: The recording: usually a `Path`, or the bytes of a file.
        start, end: Seconds of playback time. `end` None is the end of the recording.
        channel: A channel's number, from 0, or "mix". None reads the channels that have speech.
        limit: The maximum duration to use, in seconds.
        tokens: A transcript in phones, which can replace the audio.
        vector: An embedding, which can replace the audio.
        track: An audio track's number, from 0. None is the container's default track.
        cells: Its row in the corpus's own table, by the header's names. `audit` writes them back.
        corpus_path: The vector file, Kaldi script or Lhotse manifest that defines it.
    """

    id: str
    language: str = ""
    speaker: str = ""
    domain: str = ""
    audio: Source | None = None
    start: float = 0.0
    end: float | None = None
    channel: Channel = None
    limit: float | None = None
    tokens: Sequence[str] | None = None
    vector: np.ndarray | None = None
    track: int | None = None
    cells: Mapping[str, str] | None = field(default=None, repr=False)
    corpus_path: Path | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not 0 <= self.start < (math.inf if self.end is None else self.end) or self.end == math.inf:
            raise LidframeError(f"a segment can't start at {self.start} s and end at {self.end} s.")
        check_index("channel", self.channel)
        check_index("track", self.track)

    @property
    def span(self) -> Span:
        """The times, channel and track to read from its recording."""
        return Span(self.start, self.end, self.channel, self.limit, self.track)

    @property
    def recording(self) -> object:
        """A key that is equal for the segments of one recording."""
        return self if self.audio is None else self.audio

    @property
    def kinds(self) -> list[DataKind]:
        """The kinds of data that it has, the most processed first."""
        contents: dict[DataKind, object] = {
            "vectors": self.vector,
            "tokens": self.tokens,
            "audio": self.audio,
        }
        return [kind for kind, content in contents.items() if content is not None]

    @property
    def location(self) -> str:
        """Its location, for messages: the audio source, or else the id."""
        if isinstance(self.audio, bytes):
            return "audio bytes"
        return self.id if self.audio is None else str(self.audio)

    def get_shard_fields(self) -> dict[str, Any]:
        """The `shard`, `key` and `row` that join a result back to a shard. None for other audio."""
        sample = self.audio if isinstance(self.audio, ShardSample) else None
        return {
            "shard": sample and str(sample.path),
            "key": sample and sample.key,
            "row": sample and sample.row,
        }


def group_by_recording(utterances: Sequence[Utterance]) -> list[list[int]]:
    """Return the indices of each recording's utterances."""
    groups = defaultdict(list)
    for index, utterance in enumerate(utterances):
        groups[utterance.recording].append(index)
    return list(groups.values())
