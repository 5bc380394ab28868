"""Whisper's own language classifier."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

import lidframe
from lidframe_plugins.backends.pretrained import ProxyBackend
from lidframe_plugins.frontends.whisper.weights import LANGUAGES

_MIN_LOG_PROBABILITY = -30.0


class WhisperHead(ProxyBackend):
    """Read `whisper`'s language logits. It needs no training.

    With training data it scores their languages, by code or name: `zh-CN` and `English` are zh and en.
    """

    reads: ClassVar = "logits"
    state_version: ClassVar = 2

    def prepare(self, columns: Sequence[str] | None = None) -> None:
        """Columns without names, such as vectors from a file, are taken for the 99 published languages."""
        self.set_codes(columns or LANGUAGES[:-1])

    def fit(self, X: Any, y: Any) -> Self:
        if not hasattr(self, "codes_"):
            self.prepare()
        self.restrict_classes(X, y)
        return self

    def score_codes(self, X: Any) -> np.ndarray:
        logits = np.asarray(X, float)
        if logits.shape[1] != len(self.codes_):
            raise lidframe.LidframeError("it must read the `whisper` stage's logits. Set its `input`.")
        return np.maximum(logits - _log_sum_exp(logits)[:, None], _MIN_LOG_PROBABILITY)

    def scores_and_familiarity(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Log probabilities, and the log odds of `classes_` against Whisper's other languages."""
        scores = self.score_codes(X)
        is_class = np.isin(np.arange(scores.shape[1]), self.columns_)
        if is_class.all() or not is_class.any():
            return self.select_classes(scores), np.zeros(len(scores))
        return self.select_classes(scores), _log_sum_exp(scores[:, is_class]) - _log_sum_exp(
            scores[:, ~is_class]
        )

    def upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return state | {"codes_": LANGUAGES, "n_features_in_": len(LANGUAGES)}


def _log_sum_exp(scores: np.ndarray) -> np.ndarray:
    return np.asarray(np.logaddexp.reduce(scores, axis=1))
