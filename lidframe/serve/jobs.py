"""An upload's identification as a unit of work, for a thread or a worker process."""

import io
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np

from lidframe.audio.sources import OpenFile, Samples
from lidframe.corpus.utterance import Utterance
from lidframe.diarization.chunking import Chunk
from lidframe.inference.identifier import Identifier
from lidframe.inference.result import Identification
from lidframe.inference.scoring import Scorer
from lidframe.runtime.cancellation import cancel_when, check_cancelled

_WARM_UP_SAMPLE_RATE = 16000


class DurationExceededError(Exception):
    """A recording is longer than its job's `max_seconds`."""


@dataclass(frozen=True, eq=False)
class Job:
    """`keywords` are those of `Identifier`. The suffix of `name` identifies a headerless format."""

    file: BinaryIO
    name: str
    keywords: dict[str, Any]
    max_seconds: float
    cancelled: threading.Event = field(default_factory=threading.Event)

    def open_audio(self) -> OpenFile:
        def check_progress(seconds: float) -> None:
            check_cancelled()
            if seconds > self.max_seconds:
                raise DurationExceededError

        return OpenFile(self.file, self.name, check_progress)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process receives a copy of the file."""
        self.file.seek(0)
        return Job, (io.BytesIO(self.file.read()), self.name, self.keywords, self.max_seconds)


def run_jobs(
    scorer: Scorer, jobs: Sequence[Job], is_cancelled: Callable[[], bool]
) -> list[list[Identification]]:
    """The results of each of `jobs`, which have the same `keywords`, from one batch."""
    with cancel_when(is_cancelled):
        check_cancelled()
        utterances = [Utterance(job.name, audio=job.open_audio()) for job in jobs]
        return Identifier(scorer, **jobs[0].keywords).identify(utterances)


def warm_up_scorer(scorer: Scorer) -> None:
    """Load every stage, so that an error is raised now and the first request is as fast as the rest."""
    noise = np.random.default_rng(0).normal(0, 0.1, _WARM_UP_SAMPLE_RATE).astype(np.float32)
    Identifier(scorer).identify([Utterance("noise", audio=Samples.from_array(noise, _WARM_UP_SAMPLE_RATE))])
    scorer.score_chunks([Chunk(noise, _WARM_UP_SAMPLE_RATE)])  # bypasses speech detection, which drops noise
