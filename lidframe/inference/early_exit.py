"""Early exits: stopping after the cheaper backends when they already give one language decisive odds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lidframe.components.fusion import BackendScores, Fusion
from lidframe.diarization.chunking import Chunk
from lidframe.diarization.decoding import compute_margins
from lidframe.engine.pooling import pool_scores
from lidframe.engine.rows import Rows
from lidframe.engine.source import create_audio_row
from lidframe.inference.decision import DecisionRule
from lidframe.inference.scoring import Scorer

_WHOLE_WINDOW = np.array([[0.0, 1.0]])
_RECENT_LANGUAGE_COUNT = 2


def list_exits(fusion: Fusion) -> list[tuple[Sequence[float], float]]:
    """Each exit's weights and threshold. Training doesn't calibrate them, so a trained fusion has none."""
    return [] if fusion.is_calibrated else list(zip(fusion.exit_weights, fusion.exit_log_odds, strict=True))


def reweight_scores(fusion: Fusion, scores: BackendScores, weights: Sequence[float]) -> BackendScores:
    """Scores that `fusion` fuses as if it had these `weights`. Rows of any exits can then be pooled."""
    fused = np.tensordot(weights, fusion.centre_scores(scores.language_scores), 1) / fusion.scales_.sum()
    return replace(scores, language_scores=np.tile(fused, (len(weights), 1, 1)))


class CascadeScorer:
    """Scores each input in one shared pass, up to the first exit that is decisive under `rule`."""

    #: With `score_chunks`, this implements the diarizer's `IntervalScorer`.
    pool_scores = staticmethod(pool_scores)

    def __init__(self, scorer: Scorer, rule: DecisionRule) -> None:
        self._scorer, self._rule, self._config = scorer, rule, scorer.graph.diarization
        self._exits = list_exits(scorer.fusion) if scorer.can_share_pass else []
        #: Whether `score_window` can score intervals. An encoder mixes their context, more in each layer.
        self.can_screen = bool(self._exits) or (scorer.can_share_pass and not scorer.graph.has_encoder)

    def score_chunks(self, chunks: Sequence[Chunk], recent: list[int] | None = None) -> BackendScores:
        """As `IntervalScorer.score_chunks`."""
        if not (self._exits and chunks):
            return self._scorer.score_chunks(chunks)
        rows = []
        for chunk in chunks:
            window = create_audio_row(chunk.samples, chunk.sample_rate)
            rows.append(self.score_window(window, recent=recent or ())[0])
            fused = self._scorer.fusion.fuse_scores(rows[-1])
            if recent is not None and compute_margins(fused)[0] >= self._config.rescoring_margin:
                columns = dict.fromkeys([int(fused.argmax()), *recent])
                recent[:] = list(columns)[:_RECENT_LANGUAGE_COUNT]
        return BackendScores.concatenate(rows)

    def score_window(
        self, window: Rows, fractions: np.ndarray = _WHOLE_WINDOW[:0], recent: Sequence[int] = ()
    ) -> tuple[BackendScores, BackendScores]:
        """The window's row, and the first exit's rows for the (n, 2) `fractions` of it."""
        fusion, score_intervals = self._scorer.fusion, self._scorer.start_pass(window)
        first_weights = self._exits[0][0] if self._exits else [1.0] * len(fusion.scales_)
        is_scored = np.greater(first_weights, 0)
        scores = score_intervals(np.vstack([_WHOLE_WINDOW, fractions]), is_scored)
        whole, intervals = scores.take(np.arange(1)), scores.take(np.arange(len(fractions)) + 1)
        if not self._exits:
            return whole, intervals
        for weights, min_log_odds in [*self._exits, (fusion.scales_.tolist(), np.inf)]:
            if (is_new := np.greater(weights, 0) & ~is_scored).any():
                whole.language_scores[is_new] = score_intervals(_WHOLE_WINDOW, is_new).language_scores[is_new]
                is_scored |= is_new
            row = reweight_scores(fusion, whole, weights)
            if self._is_decisive(row, min_log_odds, recent):
                break
        return row, reweight_scores(fusion, intervals, first_weights)

    def _is_decisive(self, row: BackendScores, min_log_odds: float, recent: Sequence[int]) -> bool:
        fused = self._scorer.fusion.fuse_scores(row)
        best = self._scorer.fusion.languages_[fused.argmax()]
        fused[:, list(recent)] += self._config.recent_language_bonus
        # An exit ranks only its best language well, so the request must have no reason to prefer another.
        return (
            bool(compute_margins(fused)[0] >= min_log_odds)
            and self._rule.build_result(self._rule.decide_languages(row)).language == best
        )
