"""GMM mean supervectors (Campbell, Sturim and Reynolds, 2006)."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

import lidframe
from lidframe_plugins.frontends.gmm.mixture import UbmFrontend


class GmmSupervector(UbmFrontend):
    """Train a UBM, and stack each utterance's MAP-adapted means: block c is √w (m - μ) / σ."""

    relevance: float = lidframe.option(2.0, "r in m = (F + r·μ) / (n + r).", gt=0)
    center: bool = lidframe.option(True, "Subtract the UBM's means. The papers' supervectors don't.")
    variance_weight: float = lidframe.option(
        0.0, "Above 0, append variance offsets with this weight, as in a Fisher vector.", ge=0
    )
    power: float = lidframe.option(
        1.0, "Exponent of each magnitude. Below 1, it compresses large entries.", gt=0, le=1
    )

    def fit(self, X: Sequence[np.ndarray], y: Any = None) -> Self:
        self.fit_ubm(lidframe.Sharded.of(X))
        return self

    def transform_one(self, x: np.ndarray) -> np.ndarray:
        return self._build_supervector(*self.compute_whitened_statistics(x, squares=self.variance_weight > 0))

    def encode_intervals(self, x: np.ndarray) -> Callable[[np.ndarray, Sequence[str]], dict[str, list[Any]]]:
        def transform_intervals(intervals: np.ndarray, names: Sequence[str]) -> dict[str, list[Any]]:
            statistics = self.compute_interval_statistics(x, intervals, squares=self.variance_weight > 0)
            return {names[0]: [self._build_supervector(*each) for each in statistics]}

        return transform_intervals

    def _build_supervector(
        self, counts: np.ndarray, offsets: np.ndarray, squares: np.ndarray | None
    ) -> np.ndarray:
        n = counts[:, None]
        if not self.center:
            offsets += (n + self.relevance) * self.means_ / np.sqrt(self.variances_)
        blocks = [offsets] if squares is None else [offsets, self.variance_weight * (squares - n) / 2**0.5]
        scaled = np.array(blocks, np.float32)
        scaled *= (np.sqrt(self.weights_)[:, None] / (n + self.relevance)).astype(np.float32)
        vector = scaled.ravel()
        return vector if self.power == 1 else np.copysign(np.abs(vector) ** self.power, vector)
