"""What the diarizer asks of a model. It knows nothing of stages; `inference/` implements both protocols."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from lidframe.components.fusion import BackendScores, Fusion
from lidframe.diarization.chunking import Chunk


class LanguageDecision(NamedTuple):
    """A duration of speech, its language (None if out of set), and each candidate's probability."""

    language: str | None
    seconds: float
    probabilities: np.ndarray


class IntervalScorer(Protocol):
    def score_chunks(self, chunks: Sequence[Chunk], recent: list[int] | None = None) -> BackendScores:
        """One row for each chunk. A row's `seconds` is 0 if no backend could score it.

        In the list `recent` it may keep the columns of the latest languages, to confirm them at less cost.
        """

    def pool_scores(
        self, scores: BackendScores, groups: np.ndarray, seconds: np.ndarray, weights: np.ndarray | float = 1
    ) -> BackendScores:
        """One row for each group of rows. The groups' intervals last `seconds`."""


class Classifier(Protocol):
    fusion: Fusion

    def compute_log_scores(self, scores: BackendScores) -> np.ndarray:
        """Unnormalised log posteriors, of shape (rows, the model's languages)."""

    def decide_languages(self, scores: BackendScores) -> list[LanguageDecision]:
        """One decision for each row."""

    def compute_confidences(self, scores: BackendScores, languages: Sequence[str | None]) -> list[float]:
        """The probability that each row is in the corresponding one of `languages`."""
