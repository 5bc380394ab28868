"""The geometry of the report's plots. The template draws them as SVG, so labels remain text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lidframe.components.fusion import log_softmax
from lidframe.evaluation.metrics import Trials, compute_costs, compute_det_curve

_DET_TICKS = [0.001, 0.01, 0.05, 0.2, 0.4, 0.6]
_GRID_SIZE = 300
_CONFIDENCE_BINS = 8


@dataclass(frozen=True)
class Axis:
    label: str
    ticks: Sequence[float]
    percent: bool = False
    transform: Callable[[Any], Any] = np.asarray

    @classmethod
    def from_values(cls, label: str, values: Sequence[float]) -> Axis:
        """With ticks at round numbers."""
        low, high = min(values), max(values)
        min_step = (high - low or abs(high) or 1) / 5
        step = min(
            size
            for factor in (1, 2, 5, 10)
            if (size := factor * 10 ** np.floor(np.log10(min_step))) >= min_step
        )
        first = np.floor(low / step)
        return cls(label, (step * np.arange(first, max(np.ceil(high / step), first + 1) + 1)).tolist())

    def normalize_values(self, values: Any) -> np.ndarray:
        """From 0 at the first tick to 1 at the last."""
        low, high = self.ticks[0], self.ticks[-1]
        return np.asarray(
            (self.transform(np.clip(values, low, high)) - self.transform(low))
            / (self.transform(high) - self.transform(low))
        )

    def get_tick_labels(self) -> list[tuple[float, str]]:
        return [
            (float(self.normalize_values(tick)), f"{100 * tick:g}%" if self.percent else f"{tick + 0:.6g}")
            for tick in self.ticks
        ]


@dataclass(frozen=True)
class Plot:
    title: str
    x: Axis
    y: Axis
    curves: Mapping[str, tuple[Any, Any]]
    diagonal: bool = False
    description: str = ""

    def get_polylines(self) -> list[tuple[str, list[tuple[float, float]]]]:
        return [
            (name, _simplify_polyline(self.x.normalize_values(x), self.y.normalize_values(y)))
            for name, (x, y) in self.curves.items()
        ]


def build_det_plot(systems: Mapping[str, Trials]) -> Plot:
    from scipy.special import ndtri

    curves = {}
    for name, trials in systems.items():
        miss, false_alarm = compute_det_curve(trials.llrs, trials.is_target)
        is_visible = np.maximum(miss, false_alarm) <= _DET_TICKS[-1]
        is_visible[np.abs(miss - false_alarm).argmin()] = True  # every system gets at least one point
        curves[name] = false_alarm[is_visible], miss[is_visible]
    x, y = (Axis(label, _DET_TICKS, True, ndtri) for label in ("false alarms", "misses"))
    description = "Pooled over every pair of an utterance and a language. The EER is on the diagonal."
    return Plot("Detection error trade-off (DET)", x, y, curves, diagonal=True, description=description)


def build_calibration_plot(systems: Mapping[str, Trials]) -> Plot:
    """Accuracy against confidence, in bins with equal numbers of predictions."""
    curves = {}
    for name, trials in systems.items():
        confidence = np.exp(log_softmax(trials.scores).max(axis=1))
        is_correct = compute_costs(trials)["error"] == 0
        groups = np.array_split(np.argsort(confidence), min(_CONFIDENCE_BINS, -(-len(is_correct) // 10)))
        curves[name] = (
            [confidence[group].mean() for group in groups],
            [is_correct[group].mean() for group in groups],
        )
    x, y = (Axis(label, [0, 0.2, 0.4, 0.6, 0.8, 1], True) for label in ("confidence", "accuracy"))
    description = "The share of correct answers at each stated probability, pooled over utterances."
    return Plot("Calibration", x, y, curves, diagonal=True, description=description)


def _simplify_polyline(x: np.ndarray, y: np.ndarray) -> list[tuple[float, float]]:
    points = np.round(np.column_stack([x, y]) * _GRID_SIZE) / _GRID_SIZE
    is_new_point = np.diff(points, axis=0, prepend=np.nan).any(axis=1)
    return [(a, b) for a, b in points[is_new_point].tolist()]
