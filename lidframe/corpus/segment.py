"""The interval type of timelines, annotations and exports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Segment:
    """An interval of speech in one language."""

    #: Seconds from the start of the file.
    start: float
    end: float
    #: None if it is out of set: none of the candidate languages.
    language: str | None
    #: The probability of that label, from the scores of this interval alone.
    confidence: float = 1.0
    #: Its channel, from 0, if the default rule read that alone. Segments of different channels may overlap.
    channel: int | None = None

    @property
    def duration(self) -> float:
        """Its length in seconds."""
        return self.end - self.start
