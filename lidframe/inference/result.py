"""The result of identification, for Python, the command, the server and streams."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from lidframe.corpus.segment import Segment

#: The key in `shares` of out-of-set speech, which is in none of the candidate languages.
UNKNOWN = "unknown"


@dataclass(frozen=True)
class Identification:
    """The result for one recording, or for one of its tracks or channels."""

    #: The language with most speech. If None, `reason` or `error` says why.
    language: str | None
    #: The probability that an instant of its speech is in each candidate language, in descending order.
    probabilities: dict[str, float] = field(default_factory=dict)
    reason: Literal["no speech", "unknown", "unsure"] | None = None
    speech_seconds: float = 0.0
    #: Why the input couldn't be read.
    error: str | None = None
    #: Each language's fraction of the speech, in descending order. The key "unknown" has out-of-set speech.
    shares: dict[str, float] = field(default_factory=dict)
    #: Which language is spoken when, if a timeline was requested.
    segments: list[Segment] | None = None
    #: The duration of the audio that was read.
    seconds: float = 0.0
    #: The channel and the track that were read, if any were selected, and the track's own language tag.
    channel: int | None = None
    track: int | None = None
    track_language: str | None = None
    #: Set by `lidframe.identify`: the recording as it was named, and its utterance id in a corpus.
    path: str | None = None
    utt: str | None = None
    #: For a sample in a shard: the shard as it was named, and the sample's key and index in it.
    shard: str | None = None
    key: str | None = None
    row: int | None = None
    #: For each channel that the default rule read alone, each language's fraction of all the speech.
    channel_shares: dict[int, dict[str, float]] = field(default_factory=dict)
    #: Whether `track_language` contradicts the speech. None if they can't be compared.
    wrong_tag: bool | None = None

    def as_dict(self, top: int | None = None) -> dict[str, Any]:
        """The result as JSON values, with the `top` highest probabilities, or all of them."""
        entries: dict[str, Any] = {"path": self.path, "utt": self.utt}
        entries |= {"shard": self.shard, "key": self.key, "row": self.row}
        entries |= {"channel": self.channel, "track": self.track, "error": self.error}
        if not self.error:
            shown = list(self.probabilities)[:top]
            # In a mixed recording, the language with most speech may not have the highest probability.
            if self.language and shown and self.language not in shown:
                shown[-1] = self.language
            entries |= {
                "track_language": self.track_language,
                "wrong_tag": self.wrong_tag,
                "language": self.language,
                "probabilities": {language: self.probabilities[language] for language in shown},
                "shares": dict(self.shares),
                "channel_shares": {str(c): dict(shares) for c, shares in self.channel_shares.items()} or None,
                "seconds": round(self.seconds, 3),
                "speech_seconds": round(self.speech_seconds, 3),
                "reason": self.reason,
                "segments": None if self.segments is None else list(map(_format_segment, self.segments)),
            }
        return {name: value for name, value in entries.items() if value is not None or name == "language"}


def _format_segment(segment: Segment) -> dict[str, Any]:
    return {name: value for name, value in asdict(segment).items() if value is not None or name == "language"}
